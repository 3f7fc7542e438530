"""`endostream bench classify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from endostream.cli import options
from endostream.cli.console import show_progress_bar
from stages.utils.tables import print_tables


def classify(
    data: Annotated[Path, Argument(help="Labelled stills: class folders, or an index.")],
    recipe: Annotated[
        list[str] | None, Option(help="A classifier's; repeatable.  [default: efficientnet-b2]")
    ] = None,
    folds: Annotated[int, Option(min=2, help="Of the cross-validation.")] = 5,
    nbi_profile: options.NbiProfile = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Compare classifiers on white light and on the narrow-band view, by procedure."""
    from bench.nbi.cross_validation import compare_classifiers

    with show_progress_bar(unit="folds") as progress:
        tables = compare_classifiers(
            data, recipe or ["efficientnet-b2"], folds, nbi_profile, device or "auto", progress
        )
    print_tables(tables, as_json)
