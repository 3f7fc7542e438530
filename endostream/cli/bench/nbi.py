"""`endostream bench nbi`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from endostream.cli import options
from stages.utils.tables import print_tables


def benchmark_nbi(
    data: Annotated[list[Path], Argument(help="White-light stills, with masks in an index.")],
    narrow: options.NarrowBandDirectory = None,
    nbi_profile: options.NbiProfile = None,
    as_json: options.Json = False,
) -> None:
    """Measure the narrow-band view's contrast and colour, and its table's error."""
    from bench.nbi.appearance import measure_appearance

    print_tables(measure_appearance(data, narrow, nbi_profile), as_json)
