"""Measurement of every benchmark target at every input size."""

import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from statistics import median
from typing import Any

from bench.common.machine import describe_machine
from bench.latency.inputs import Size, prepare_input
from bench.latency.matrix import BenchmarkMatrix
from bench.latency.random_weights import substitute_random_weights
from bench.latency.statistics import (
    compute_frame_rate,
    compute_latency_statistics,
    compute_stage_statistics,
    generate_rows,
)
from bench.latency.streams import StreamResult, run_streams
from bench.latency.targets import BaselineTarget, BenchmarkTarget, PipelineTarget
from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import create_plan
from pipeline.chain.resolver import validate_plan
from pipeline.runtime.pacing import Pace
from stages.media.readers.factory import open_recording, read_frames
from stages.utils.errors import InputError

FORMAT_VERSION = 1
Results = dict[str, Any]


@dataclass(frozen=True)
class TimingProtocol:
    """The length and pacing of each trial. The field names are keys of the JSON report."""

    frames: int
    seconds: float
    rounds: int
    warm_up: int
    fps: float
    dark: bool


def measure_latency(
    input_path: Path | None,
    matrix: BenchmarkMatrix,
    protocol: TimingProtocol,
    log_status: Callable[[str], None],
    pattern: str | None = None,
) -> Results:
    """Time every target in `matrix` at each of its sizes, and return the JSON report.

    `pattern` selects files in `input_path`.
    """
    if input_path:
        open_recording(input_path, pattern=pattern)
    results: list[dict[str, Any]] = []
    with (
        _interrupt_on_sigterm(),
        tempfile.TemporaryDirectory(prefix="endostream-") as directory_name,
    ):
        directory = Path(directory_name)
        targets = list(_create_targets(matrix, directory))
        requested_sizes: Sequence[Size | None] = matrix.sizes or [None]
        for size in requested_sizes:
            length = protocol.warm_up + protocol.frames
            log_status("Making the footage")
            source, size = prepare_input(
                input_path, size, length, protocol.dark, directory, pattern
            )
            source_pattern = pattern if source == input_path else None
            source_frames = read_frames(source, pattern=source_pattern)
            frame_count = sum(1 for _ in islice(source_frames, protocol.warm_up, length))
            if frame_count < 2:
                raise InputError(
                    f"the footage is too short: it needs {protocol.warm_up + 2} frames"
                )
            sized_targets = [_crop_padding(target, size) for target in targets]
            sized_targets = [
                _replace_settings(item, pattern=source_pattern) for item in sized_targets
            ]
            results += _compare_targets(
                sized_targets,
                source,
                size,
                directory,
                replace(protocol, frames=frame_count),
                log_status,
            )
    # The file name is omitted, because it could identify a patient.
    input_kind = {"footage": "own" if input_path else "generated"}
    return {
        "version": FORMAT_VERSION,
        "machine": describe_machine(),
        "protocol": vars(protocol) | input_kind,
        "results": results,
    }


@contextmanager
def _interrupt_on_sigterm() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM, so that child processes and input copies are removed."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _create_targets(matrix: BenchmarkMatrix, directory: Path) -> Iterator[BenchmarkTarget]:
    """Yield the targets, loading each once so that errors are raised before the first round."""
    for name, requested_settings in matrix.settings.items():
        settings, untrained = substitute_random_weights(requested_settings, directory)
        models = ModelStore()
        validate_plan(create_plan(settings, models), models)
        for streams in matrix.streams:
            yield PipelineTarget(name, settings, streams, untrained)
    for path in matrix.peers:
        peer = BaselineTarget(path.stem, matrix.first_settings, path, matrix.peers_in_float32)
        peer.load()
        yield peer


def _crop_padding(target: BenchmarkTarget, size: Size) -> BenchmarkTarget:
    """Crop away the padding that H.264 adds to a clip of an odd `size`."""
    if target.settings.crop or not any(side % 2 for side in size):
        return target
    return _replace_settings(target, crop=(0, 0, *size))


def _replace_settings(target: BenchmarkTarget, **values: object) -> BenchmarkTarget:
    return replace(target, settings=target.settings.model_copy(update=values))


def _compare_targets(
    targets: list[BenchmarkTarget],
    source: Path,
    size: Size,
    directory: Path,
    protocol: TimingProtocol,
    log_status: Callable[[str], None],
) -> list[dict[str, Any]]:
    """Return a result per target. Rounds are interleaved, to spread variation in machine load."""
    label = "{}x{}".format(*size)
    unpaced = Pace(warm_up=protocol.warm_up, seconds=protocol.seconds, frames=protocol.frames)
    real_time = unpaced.model_copy(update={"fps": protocol.fps})

    rounds: list[list[list[StreamResult]]] = [[] for _ in targets]
    for round_index, (target_index, target) in product(range(protocol.rounds), enumerate(targets)):
        log_status(f"{label}, {target.name}: unpaced, round {round_index + 1} of {protocol.rounds}")
        rounds[target_index].append(run_streams(target, source, directory, unpaced))
    results: list[dict[str, Any]] = []
    for target, target_rounds in zip(targets, rounds, strict=True):
        log_status(f"{label}, {target.name}: paced")
        paced = run_streams(target, source, directory, real_time)
        runtime_info = paced[0].trial_result.runtime_info
        results.append(
            {"name": target.name, "size": label, "streams": target.streams}
            | runtime_info
            | target.describe_configuration(runtime_info, size)
            | _summarize_unpaced_rounds(target_rounds, unpaced)
            | {"latency": compute_latency_statistics(paced, real_time)}
        )
    add_speed_ups(results)
    return results


def add_speed_ups(results: list[dict[str, Any]]) -> None:
    """Give each pipeline result its throughput ratio to peers of equal scale and stream count."""
    peers = [result for result in results if result.get("peer")]
    for result in results:
        if result.get("peer"):
            continue
        result["speed_up"] = {
            peer["name"]: result["throughput"]["fps"] / peer["throughput"]["fps"]
            for peer in peers
            if all(peer[key] == result[key] for key in ("scale", "streams"))
        }


def _summarize_unpaced_rounds(rounds: list[list[StreamResult]], pace: Pace) -> dict[str, Any]:
    rates = [
        compute_frame_rate((stream.trial_result for stream in streams), pace) for streams in rounds
    ]
    rows = [
        row | {"round": round_index}
        for round_index, streams in enumerate(rounds)
        for row in generate_rows(streams, pace)
    ]
    peaks = [[stream.trial_result.peak_memory_mb for stream in streams] for streams in rounds]
    return {
        "start_up_seconds": median(
            stream.start_up_seconds for streams in rounds for stream in streams
        ),
        "peak_memory_mb": {
            kind: max(sum(peak[kind] for peak in round_peaks) for round_peaks in peaks)
            for kind in peaks[0][0]
        },
        "throughput": {
            "fps": median(rates),
            "rounds_fps": rates,
            "stages": compute_stage_statistics(rows),
            "rows": rows,
        },
    }
