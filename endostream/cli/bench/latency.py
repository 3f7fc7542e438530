"""`endostream bench latency`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from endostream.cli import options
from endostream.cli.console import show_status_line

OptionValues = list[str] | None


def latency(
    input: Annotated[
        Path | None, Argument(help="Your own video or folder of images.  [default: generated]")
    ] = None,
    pattern: options.Pattern = None,
    size: Annotated[
        OptionValues, Option(metavar="WxH,...", help="Input sizes.  [default: INPUT's, or 180x144]")
    ] = None,
    config: Annotated[OptionValues, Option(metavar="FILE|PRESET", help="May be repeated.")] = None,
    backend: Annotated[OptionValues, Option(metavar="NAME,...", help="As for `run`.")] = None,
    placement: Annotated[OptionValues, Option(metavar="NAME,...", help="As for `run`.")] = None,
    workers: Annotated[OptionValues, Option(help="As for `run`; may be repeated.")] = None,
    streams: Annotated[
        str, Option(metavar="N|N,...", help="From 1 to N concurrent streams, or just these counts.")
    ] = "1",
    sr: Annotated[bool | None, Option(help="Super-resolution, and with it the mask.")] = None,
    scale: Annotated[str | None, Option(metavar="auto|4|2|1", help="As for `run`.")] = None,
    device: options.Device = None,
    peer: Annotated[
        list[Path] | None, Option(help="A model that spandrel loads; may be repeated.")
    ] = None,
    peer_float32: Annotated[
        bool, Option("--peer-float32", help="Run peers without reduced precision.")
    ] = False,
    dark: Annotated[
        bool, Option("--dark", help="Darken the footage, so that the enhancer has work.")
    ] = False,
    fps: Annotated[float, Option(min=0.1, max=1000, help="The paced rate.")] = 30,
    frames: Annotated[int, Option(min=2, max=100_000, help="At most, in each run.")] = 300,
    seconds: Annotated[float, Option(min=0, max=3600, help="At most, in each run.")] = 10,
    rounds: Annotated[int, Option(min=1, max=100, help="Unpaced runs of each contender.")] = 3,
    warm_up: Annotated[int, Option(min=1, max=1000, help="Frames that are not counted.")] = 3,
    as_json: options.Json = False,
    report: Annotated[Path | None, Option(help="Write the JSON, with every frame's times.")] = None,
    plot: Annotated[Path | None, Option(help="Write a plot, as PNG, SVG or PDF.")] = None,
    trace: Annotated[Path | None, Option(help="Write a trace for Perfetto.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Paced latency and unpaced throughput of the whole chain, in turns with peers."""
    from bench.latency.files import LatencyFiles
    from bench.latency.matrix import BenchmarkMatrix
    from bench.latency.measure import TimingProtocol, measure_latency
    from bench.latency.table import format_tables

    matrix = BenchmarkMatrix.from_flags(
        sizes=size or [],
        configs=config or [],
        backends=backend or [],
        placements=placement or [],
        workers=workers or [],
        streams=streams,
        peers=peer or [],
        peers_in_float32=peer_float32,
        shared_overrides={"sr": sr, "scale": scale, "device": device},
    )
    protocol = TimingProtocol(frames, seconds, rounds, warm_up, fps, dark)
    files = LatencyFiles(input, pattern, report, plot, trace)
    with files.reserve_outputs(matrix, overwrite):
        with show_status_line() as set_status:
            results = measure_latency(
                input, matrix, protocol, set_status, files.get_pattern(matrix)
            )
        echo(json.dumps(results) if as_json else format_tables(results))
        files.write_results(results)
