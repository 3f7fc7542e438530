"""`endostream review`."""

import html
import signal
import sys
import tempfile
import time
import webbrowser
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from platformdirs import user_cache_path
from typer import Argument, Option, echo

from endostream.cli import options


def review(
    input: Annotated[Path, Argument(help="A video, a DICOM file or a folder of images.")],
    view_at: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve the page here.")] = None,
    browser: Annotated[bool, Option(help="Open the page, when run from a terminal.")] = True,
    bookmarks: Annotated[
        Path | None, Option(metavar="FILE", help="Keep them here, not in your data folder.")
    ] = None,
    scores: Annotated[
        list[Path] | None,
        Option(metavar="CSV", help="Per-frame scores for the timeline; repeatable."),
    ] = None,
    capture_rate: Annotated[
        float | None,
        Option(metavar="FPS", help="The capsule's frame rate, instead of the file's timestamps."),
    ] = None,
    cache: Annotated[bool, Option(help="Keep the timeline between openings.")] = True,
    config: options.Config = None,
    model: options.Model = None,
    scale: options.Scale = None,
    crop: options.Crop = None,
    crop_surround: options.CropSurround = None,
    blank: options.Blank = None,
    pattern: options.Pattern = None,
    deinterlace: options.Deinterlace = None,
    sr: options.SR = None,
    enhance: options.Enhance = None,
    shadow_lift: options.ShadowLift = None,
    sharpen: options.Sharpen = None,
    nbi: options.Nbi = None,
    nbi_profile: options.NbiProfile = None,
    classifier: options.Classifier = None,
    alpha: options.Alpha = None,
    failure_db: options.FailureDb = None,
    calibration: options.Calibration = None,
    trust_model: options.TrustModel = None,
    enhance_model: options.EnhanceModel = None,
    device: options.Device = None,
) -> None:
    """Read a study in a browser, with a timeline, bookmarks and a report. Ctrl-C ends it."""
    from pipeline.config.settings import load_settings
    from pipeline.review.server import Review

    overrides = options.select_setting_overrides(locals())
    settings = load_settings(config, **overrides)
    cache_directory = user_cache_path("endostream", False) / "timelines" if cache else None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        closing(
            Review(
                input,
                settings,
                bookmarks,
                score_paths=scores or [],
                cache_directory=cache_directory,
            )
        ) as review_server,
        tempfile.TemporaryDirectory(prefix="endostream-") as directory,
        suppress(KeyboardInterrupt),
    ):
        echo(
            f"Bookmarks: {review_server.bookmarks.path}\nViewer: {review_server.site.url}", err=True
        )
        if browser and sys.stderr.isatty():
            # Other users could read the token on the browser's command line.
            redirect_path = Path(directory, "review.html")
            redirect_path.write_text(
                f'<meta http-equiv=refresh content="0;url={html.escape(review_server.site.url)}">'
            )
            webbrowser.open(redirect_path.as_uri())
        while True:
            time.sleep(1)
