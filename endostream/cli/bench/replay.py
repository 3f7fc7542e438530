"""`endostream bench replay`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from endostream.cli import options
from endostream.cli.console import show_progress_bar
from stages.utils.tables import print_tables


def replay(
    frames: Annotated[int, Option(min=30, help="The study's length.")] = 57_600,
    side: Annotated[int, Option(min=32, max=2048, help="Of its frames.")] = 336,
    peer: Annotated[
        Path | None, Option(metavar="FILE", help="A model that spandrel loads.")
    ] = None,
    study: Annotated[bool, Option(help="Time the whole study; 11 GB of temporary files.")] = True,
    images: Annotated[int, Option(min=0, max=2000, help="In the export with repeats.")] = 60,
    jumps: Annotated[int, Option(min=0, help="In review; needs Chromium.")] = 30,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Time a generated capsule study, an export with repeats, and review with its first pass."""
    from bench.replay.measure import run_replay_benchmark
    from pipeline.config.settings import load_settings

    settings = load_settings(config)
    with show_progress_bar() as progress:
        tables = run_replay_benchmark(
            settings,
            progress,
            frame_count=frames,
            side=side,
            peer=peer,
            with_study=study,
            image_count=images,
            jump_count=jumps,
        )
    print_tables(tables, as_json)
