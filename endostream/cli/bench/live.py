"""`endostream bench live`."""

from typing import Annotated

from typer import Argument, Option

from endostream.cli import options
from stages.utils.tables import print_tables


def live(
    flags: Annotated[list[str] | None, Argument(help="After --: flags for `run`.")] = None,
    size: Annotated[str, Option(metavar="WxH", help="Of the generated feed.")] = "180x144",
    fps: Annotated[float, Option(min=2, max=500, help="The feed's rate.")] = 30,
    seconds: Annotated[float, Option(min=1, max=86_400, help="For each run.")] = 20,
    browser: Annotated[bool, Option("--browser", help="Time the viewer's paint.")] = False,
    unsized: Annotated[
        bool, Option("--unsized", help="Do not say how long frames are, as ffmpeg by default.")
    ] = False,
    pass_through: Annotated[bool, Option(help="Also time a run that changes nothing.")] = True,
    as_json: options.Json = False,
) -> None:
    """Time a live run from a UDP sender's write to its output's packet."""
    from bench.latency.matrix import parse_size
    from bench.live.measure import run_live_benchmark

    tables = run_live_benchmark(
        flags or [],
        parse_size(size),
        fps,
        seconds,
        sized=not unsized,
        browser=browser,
        pass_through=pass_through,
    )
    print_tables(tables, as_json)
