"""`endostream batch`."""

import signal
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from endostream.cli import options
from stages.utils.errors import EndostreamError, InputError


def batch(
    inputs: Annotated[list[Path], Argument(help="Recordings, or folders to search for them.")],
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="For all outputs.")],
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask cluster's.")] = None,
    jobs: Annotated[
        int | None, Option(min=1, help="Studies at once.  [default: one a GPU, or two cores]")
    ] = None,
    masks: Annotated[bool, Option("--masks", help="Write each study's masks too.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Redo studies whose input or settings have changed.")
    ] = False,
    config: options.Config = None,
    model: options.Model = None,
    scale: options.Scale = None,
    crop: options.Crop = None,
    crop_surround: options.CropSurround = None,
    blank: options.Blank = None,
    pattern: options.Pattern = None,
    skip_repeats: options.SkipRepeats = None,
    lossless: options.Lossless = None,
    audio: options.Audio = None,
    sr: options.SR = None,
    enhance: options.Enhance = None,
    shadow_lift: options.ShadowLift = None,
    sharpen: options.Sharpen = None,
    overlay: options.Overlay = None,
    overlay_style: options.OverlayStyle = None,
    overlay_opacity: options.OverlayOpacity = None,
    label_position: options.LabelPosition = None,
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
    """Process an archive. Run it again to finish what is left."""
    from pipeline.batch.runner import run_batch
    from pipeline.batch.studies import Study, StudyResult
    from pipeline.config.settings import load_settings

    overrides = options.select_setting_overrides(locals())
    counter = count(1)

    def print_outcome(study: Study, outcome: StudyResult, total: int) -> None:
        detail = outcome.message or f"{outcome.frames} frames"
        line = f"{next(counter)}/{total} {outcome.state}: {study.input}: {detail}"
        echo(line.encode(errors="replace").decode())

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    outcomes = run_batch(
        inputs,
        output,
        load_settings(config, **overrides),
        scheduler=scheduler,
        jobs=jobs,
        masks=masks,
        overwrite=overwrite,
        on_outcome=print_outcome,
    )
    states = Counter(outcome.state for outcome in outcomes)
    totals = ", ".join(f"{study_count} {state}" for state, study_count in states.items())
    line = f"{totals}; see {output / 'summary.csv'}"
    if states.keys() - {"done", "skipped"}:
        raise (EndostreamError if "failed" in states else InputError)(line)
    echo(line)
