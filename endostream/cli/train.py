"""`endostream train` and `endostream calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from endostream.cli import options
from stages.training.tasks.kind import NetworkKind
from stages.utils.tables import print_tables

DataDirectory = Annotated[Path, Argument(help="A folder of videos or stills.")]


def train(
    network: Annotated[NetworkKind, Argument(help="The network to train.")],
    data: DataDirectory,
    output: options.Output,
    recipe: Annotated[
        str | None,
        Option(help="A preset or a TOML file.  [default: realtime, small or efficientnet-b2]"),
    ] = None,
    steps: Annotated[int | None, Option(help="Override the recipe's number of steps.")] = None,
    minutes: Annotated[
        float | None, Option(min=0, help="Shorten the schedule, if need be, to end in this time.")
    ] = None,
    trust_output: Annotated[
        Path | None,
        Option(metavar="FILE", help="For `sr`: where to write the recipe's error network."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME|FILE", help="For `trust`.  [default: the recipe's size]")
    ] = None,
    start: Annotated[
        str | None, Option("--from", metavar="NAME|FILE", help="Start from these weights.")
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="NAME|FILE", help="A better SR model for `sr` to learn from.")
    ] = None,
    truth: Annotated[
        Path | None,
        Option(metavar="DIR", help="For `enhance`: well-lit twins of DATA's files, named alike."),
    ] = None,
    high: Annotated[
        Path | None, Option(metavar="DIR", help="For `uncapstsr`: unrelated, sharp footage.")
    ] = None,
    negatives: Annotated[
        Path | None, Option(metavar="DIR", help="For `ood`: images that are not endoscopy.")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="For `classifier`: any of timm's.")
    ] = None,
    nbi: Annotated[
        bool, Option("--nbi", help="For `classifier`: learn the simulated view.")
    ] = False,
    nbi_profile: options.NbiProfile = None,
    device: options.Device = None,
    resume: Annotated[bool, Option("--resume", help="Continue interrupted training.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a network on your footage. `trust` learns the errors of the SR model in --model."""
    from pipeline.tools.train import train_to_file
    from stages.training.tasks.factory import TaskOptions

    task_options = TaskOptions(
        kind=network,
        data_directory=data,
        recipe=recipe,
        steps=steps,
        trust_output=trust_output,
        sr_model=model,
        initial_weights=start,
        teacher=teacher,
        ground_truth_directory=truth,
        high_resolution_directory=high,
        negative_directory=negatives,
        backbone=backbone,
        nbi=nbi,
        nbi_profile=nbi_profile,
        device=device,
    )
    train_to_file(task_options, output, minutes=minutes, resume=resume, overwrite=overwrite)
    for path in filter(None, (output, trust_output)):
        echo(f"Wrote {path}")


def calibrate(
    data: DataDirectory,
    output: options.Output,
    truth: Annotated[
        Path | None,
        Option(metavar="DIR", help="High-resolution recordings of the same scenes, named alike."),
    ] = None,
    alpha: options.Alpha = None,
    failure_db: options.FailureDb = None,
    model: options.Model = None,
    trust_model: options.TrustModel = None,
    enhance_model: options.EnhanceModel = None,
    ood_model: Annotated[
        str, Option(metavar="NAME|FILE", help="The out-of-distribution network, from `train ood`.")
    ] = "realtime",
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Plot the miss rate against the masked area.")
    ] = None,
    device: options.Device = None,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Calibrate the mask on procedures that no network trained on."""
    from pipeline.config.settings import load_settings
    from pipeline.tools.calibrate import calibrate_to_file

    settings = load_settings(
        alpha=alpha,
        failure_db=failure_db,
        model=model,
        trust_model=trust_model,
        enhance_model=enhance_model,
        device=device,
    )
    tables = calibrate_to_file(data, output, settings, overwrite, truth, plot, ood_model)
    print_tables(tables, as_json)
    echo(f"Wrote {output}; use it with `endostream run --calibration`", err=as_json)
