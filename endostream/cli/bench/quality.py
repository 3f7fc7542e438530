"""`endostream bench quality`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from endostream.cli import options
from endostream.cli.console import track_scoring
from stages.utils.tables import print_tables


def quality(
    data: Annotated[list[Path], Argument(help="Folders of true, well-lit videos or stills.")],
    peer: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A model that spandrel loads; repeatable.")
    ] = None,
    crops: Annotated[Path | None, Option(metavar="PNG", help="Draw crops side by side.")] = None,
    plot: Annotated[Path | None, Option(metavar="PNG", help="Plot misses against area.")] = None,
    tracks: Annotated[
        list[str] | None,
        Option("--track", help="clean, noisy, compressed or camera; repeatable. Default: all."),
    ] = None,
    low_light: Annotated[
        bool, Option("--low-light", help="Score the enhancer instead of SR and the mask.")
    ] = False,
    native: Annotated[
        bool, Option("--native", help="Enlarge the footage as it is, and score without truth.")
    ] = False,
    ladder: Annotated[
        bool, Option("--ladder", help="Test EndoQM and NIQE themselves, on degraded stills.")
    ] = False,
    validity: Annotated[
        bool, Option("--validity", help="Score the mask alone, on many more degradations.")
    ] = False,
    lpips: Annotated[
        Path | None,
        Option(metavar="FILE", help="With --low-light: LPIPS's vgg.pth. VGG16 is downloaded."),
    ] = None,
    config: options.Config = None,
    scale: Annotated[str | None, Option(metavar="4|2|1", help="The output scale.")] = None,
    model: options.Model = None,
    trust_model: options.TrustModel = None,
    enhance_model: options.EnhanceModel = None,
    calibration: options.Calibration = None,
    device: options.Device = None,
    backend: options.Backend = None,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Degrade the footage's test split, and score what the chain makes of it."""
    from bench.quality.runner import QualityOptions, run_quality_benchmark
    from pipeline.config.settings import load_settings

    settings = load_settings(config, **options.select_setting_overrides(locals()))
    quality_options = QualityOptions(
        directories=data,
        peers=peer or [],
        degradations=tracks or [],
        low_light=low_light,
        native=native,
        ladder=ladder,
        validity=validity,
        lpips=lpips,
        crops=crops,
        plot=plot,
        config=config,
        overwrite=overwrite,
    )
    on_tables = partial(print_tables, as_json=as_json)
    run_quality_benchmark(quality_options, settings, track_scoring, on_tables)
