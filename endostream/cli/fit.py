"""`endostream fit endoqm` and `endostream fit nbi`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from endostream.cli import options
from stages.utils.tables import print_tables

OptionalPath = Path | None


def fit_endoqm(
    data: Annotated[Path, Argument(help="A folder of good videos or stills.")],
    output: options.Output,
    block: Annotated[int, Option(min=8, max=512, help="A block's side, in pixels; even.")] = 80,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit EndoQM's reference model, for `score --endoqm`."""
    from pipeline.tools.fit import fit_endoqm_to_file

    fit_endoqm_to_file(data, output, block, overwrite)
    echo(f"Wrote {output}; use it with `endostream score --endoqm`")


def fit_nbi(
    output: options.Output,
    chart: Annotated[
        OptionalPath,
        Argument(
            help="A photograph of the 24-patch chart, or a CSV of its colours. "
            "Without it, the camera is taken for perfect sRGB."
        ),
    ] = None,
    corners: Annotated[
        str | None,
        Option(metavar="'X,Y X,Y X,Y X,Y'", help="By dark skin, bluish green, black and white."),
    ] = None,
    spectra: Annotated[
        OptionalPath, Option(metavar="CSV", help="The patches' measured spectra.")
    ] = None,
    light: Annotated[
        OptionalPath, Option(metavar="CSV", help="The light's spectrum.  [default: D65]")
    ] = None,
    narrow_chart: Annotated[
        OptionalPath, Option(metavar="FILE", help="The chart under narrow-band light.")
    ] = None,
    narrow_corners: Annotated[str | None, Option(help="Its corners.  [default: --corners]")] = None,
    narrow: options.NarrowBandDirectory = None,
    white: Annotated[
        OptionalPath, Option(metavar="DIR", help="With --narrow: white-light frames.")
    ] = None,
    cube: Annotated[OptionalPath, Option(metavar="FILE", help="Also write a .cube table.")] = None,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a profile for `run --nbi-profile`. Without narrow-band input, the shipped bands stay."""
    from pipeline.tools.fit import fit_profile_to_file
    from stages.training.nbi.fit import PUBLISHED_ERRORS, ProfileInputs

    inputs = ProfileInputs(
        chart=chart,
        corners=corners,
        patch_spectra=spectra,
        light_spectrum=light,
        narrow_band_chart=narrow_chart,
        narrow_band_corners=narrow_corners,
        narrow_band_directory=narrow,
        white_light_directory=white,
    )
    errors = fit_profile_to_file(inputs, output, cube, overwrite)
    print_tables({"errors": errors | {"the paper's fit": PUBLISHED_ERRORS}}, as_json)
    echo(f"Wrote {output}; use it with `endostream run --nbi-profile`", err=True)
