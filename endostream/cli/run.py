"""`endostream run` and `endostream demo`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from endostream.cli import options
from endostream.cli.console import format_run_summary, show_progress_bar

OptionalString = str | None


def run(
    input: Annotated[
        str,
        Argument(
            help="A video, DICOM, an image, a folder of them, a URL, camera:N, or - for a pipe."
        ),
    ],
    output: Annotated[
        list[str] | None,
        Option("-o", "--output", help="A video, an image, DIR/ for PNGs, a URL or -; repeatable."),
    ] = None,
    view: Annotated[bool | None, Option("--view", help="Watch a live run in a browser.")] = None,
    view_at: Annotated[
        OptionalString, Option(metavar="HOST:PORT", help="Serve the viewer here.")
    ] = None,
    play: Annotated[bool | None, Option("--play", help="Play a file as a live source.")] = None,
    keep_all: Annotated[
        bool | None, Option("--keep-all", help="Standard input is a recording: drop nothing.")
    ] = None,
    duration: Annotated[float | None, Option(metavar="SECONDS", help="Of a live run.")] = None,
    record_source: Annotated[
        bool | None, Option(help="Keep a live source's own pictures beside its recording.")
    ] = None,
    metrics: Annotated[
        OptionalString, Option(metavar="HOST:PORT", help="Serve /metrics and /health.")
    ] = None,
    capture_size: Annotated[
        OptionalString, Option(metavar="WxH", help="For a capture device.")
    ] = None,
    capture_rate: Annotated[float | None, Option(help="For a capture device.")] = None,
    capture_format: Annotated[
        OptionalString, Option(help="For a capture device, as in mjpeg.")
    ] = None,
    deinterlace: options.Deinterlace = None,
    remote: Annotated[
        OptionalString, Option(metavar="HOST:PORT", help="Use an `endostream worker`.")
    ] = None,
    keys: Annotated[
        OptionalString, Option(metavar="DIR", help="This client's, for --remote.")
    ] = None,
    config: options.Config = None,
    model: options.Model = None,
    scale: options.Scale = None,
    crop: options.Crop = None,
    crop_surround: options.CropSurround = None,
    blank: options.Blank = None,
    pattern: options.Pattern = None,
    first: Annotated[int | None, Option(metavar="N", help="Begin at this frame, from 0.")] = None,
    last: Annotated[int | None, Option(metavar="N", help="End with this frame.")] = None,
    skip_repeats: options.SkipRepeats = None,
    lossless: options.Lossless = None,
    audio: options.Audio = None,
    csv: Annotated[
        OptionalString, Option(metavar="FILE", help="Write a row for each frame.")
    ] = None,
    sr: options.SR = None,
    enhance: options.Enhance = None,
    strength: Annotated[
        float | None, Option(help="Of the enhancement, from 0 (off) to 1.  [default: 1]")
    ] = None,
    shadow_lift: options.ShadowLift = None,
    sharpen: options.Sharpen = None,
    overlay: options.Overlay = None,
    overlay_style: options.OverlayStyle = None,
    overlay_opacity: options.OverlayOpacity = None,
    label_position: options.LabelPosition = None,
    side_by_side: Annotated[bool | None, Option(help="Show the input on the left.")] = None,
    stills: Annotated[bool | None, Option(help="The images are unrelated.")] = None,
    masks: Annotated[
        OptionalString, Option(metavar="DIR", help="Write masks; 255 = do not trust.")
    ] = None,
    nbi: options.Nbi = None,
    nbi_profile: options.NbiProfile = None,
    classifier: options.Classifier = None,
    alpha: options.Alpha = None,
    failure_db: options.FailureDb = None,
    calibration: options.Calibration = None,
    trust_model: options.TrustModel = None,
    enhance_model: options.EnhanceModel = None,
    device: options.Device = None,
    backend: options.Backend = None,
    placement: Annotated[
        OptionalString, Option(metavar="threads|processes", help="For workers.")
    ] = None,
    workers: Annotated[
        OptionalString,
        Option(help="Each worker's stages, as in decode+sr,trust+enhance+draw+encode."),
    ] = None,
    decoder: Annotated[
        OptionalString, Option(metavar="auto|software|nvdec", help="For video.")
    ] = None,
    encoder: Annotated[OptionalString, Option(metavar="auto|x264|nvenc", help="For video.")] = None,
    report: Annotated[
        OptionalString, Option(metavar="FILE", help="Write counts and times as JSON.")
    ] = None,
    overwrite: options.Overwrite = False,
    resume: Annotated[bool, Option("--resume", help="Finish an interrupted run.")] = False,
) -> None:
    """Super-resolve, check and enhance a recording or a live source. Flags override --config."""
    overrides = options.select_setting_overrides(locals())
    _run_and_summarize(
        input,
        output or [],
        masks=masks,
        csv=csv,
        report=report,
        overwrite=overwrite,
        resume=resume,
        config=config,
        **overrides,
    )


def demo(
    output: Annotated[str, Option("-o", "--output", help="The video to write.")] = "demo.mp4",
    frames: Annotated[int, Option(min=1, max=10_000, help="The scene's length.")] = 200,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run the whole chain on a generated scene, and write input and result side by side."""
    from pipeline.tools.demo import create_demo_video

    with create_demo_video(frames) as source:
        _run_and_summarize(source, [output], side_by_side=True, device=device, overwrite=overwrite)


def _run_and_summarize(input: str | Path, outputs: list[str], **arguments: Any) -> None:
    from endostream import api
    from stages.media.readers.connect import is_live
    from stages.utils.urls import PIPE

    with (
        show_progress_bar(hidden=is_live(str(input)) or arguments.get("play", False)) as progress,
        redirect_stdout(sys.stderr),  # A user's stage may print, and video may be going there.
    ):
        report = api.run(input, tuple(outputs), progress=progress, **arguments)
    echo(format_run_summary(report, outputs), err=PIPE in outputs)
