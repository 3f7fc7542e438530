"""`endostream bench sweep`."""

from functools import partial
from typing import Annotated

from typer import Option, echo

from endostream.cli import options
from stages.utils.tables import print_tables


def sweep(
    frames: Annotated[int, Option(min=4, max=1000, help="In the usual input.")] = 40,
    only: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Rows that hold it; repeatable.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Time every feature through each interface, on three lengths of input."""
    from endostream.sweep import run_sweep

    rows = run_sweep(frames, only or [], partial(echo, err=True))
    print_tables({"seconds": rows}, as_json)
