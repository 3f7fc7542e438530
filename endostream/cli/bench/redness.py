"""`endostream bench redness`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from endostream.cli import options
from stages.utils.tables import print_tables


def benchmark_redness(
    data: Annotated[Path, Argument(help="Stills labelled bleeding or non-bleeding in an index.")],
    as_json: options.Json = False,
) -> None:
    """Measure how well redness ranks bleeding frames over the others."""
    from bench.quality.redness import measure_redness

    print_tables(measure_redness(data), as_json)
