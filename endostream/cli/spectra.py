"""`endostream spectra`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from endostream.cli import options


def write_spectra(
    input: Annotated[Path, Argument(help="A recording or an image.")],
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="For the cubes.")],
    frame: Annotated[
        list[int] | None, Option(min=0, help="From 0; repeatable.  [default: 0]")
    ] = None,
    envi: Annotated[bool, Option("--envi", help="Write ENVI instead of NumPy.")] = False,
    pattern: options.Pattern = None,
    nbi_profile: options.NbiProfile = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write chosen frames' estimated spectra, from 380 to 780 nm in steps of 5."""
    from pipeline.tools.spectra import export_spectra

    export_spectra(
        input,
        output,
        frame or [0],
        envi=envi,
        pattern=pattern,
        nbi_profile=nbi_profile,
        overwrite=overwrite,
        on_written=lambda path: echo(f"Wrote {path}"),
    )
