"""`endostream score`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from endostream.cli import options
from endostream.cli.console import show_progress_bar
from stages.utils.tables import print_tables


def score(
    inputs: Annotated[
        list[Path], Argument(help="Images, folders or videos; several are compared.")
    ],
    reference: Annotated[
        Path | None, Option(metavar="REF", help="The true frames, for PSNR and SSIM.")
    ] = None,
    metric: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this score; repeatable.")
    ] = None,
    endoqm: Annotated[Path | None, Option(metavar="FILE", help="From `fit endoqm`.")] = None,
    groups: Annotated[
        Path | None,
        Option(metavar="DIR", help="The images that the inputs came from: compare by procedure."),
    ] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write each frame's scores.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw a box plot.")] = None,
    pattern: options.Pattern = None,
    as_json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Score pictures without a truth: EndoQM, NIQE, PIQE and BRISQUE. Lower is better."""
    from pipeline.tools.score import report
    from pipeline.tools.score.study import score_inputs

    with show_progress_bar() as progress:
        result = score_inputs(
            inputs,
            reference=reference,
            metrics=metric or [],
            endoqm_model=endoqm,
            groups_directory=groups,
            csv_output=csv,
            plot_output=plot,
            pattern=pattern,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        echo(json.dumps(report.build_json_report(result), indent=2))
    else:
        echo(report.format_summary(result))
        if result.comparisons:
            echo(report.format_comparison_heading(result))
            print_tables(result.comparisons, as_json=False)
    result.raise_if_damaged()
