"""Latency and throughput statistics from per-frame timestamps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import Any

from bench.latency.streams import StreamResult
from bench.latency.targets import TrialResult
from pipeline.runtime.pacing import Pace
from pipeline.runtime.report import compute_percentiles
from stages.core.frame import sum_stage_ms

Row = dict[str, Any]
HOST_STAGES = ("decode", "encode")
PERCENTILES = (50, 95, 99)


def generate_rows(streams: Sequence[StreamResult], pace: Pace) -> Iterator[Row]:
    """Yield a row per frame after the warm-up, in milliseconds since the first row's arrival."""
    measured = [stream.trial_result.frames[pace.warm_up :] for stream in streams]
    origin = min(frames[0].arrival_seconds for frames in measured)
    for stream_index, frames in enumerate(measured):
        for frame in frames:
            queue: dict[str, float] = defaultdict(float)
            previous_end = frame.arrival_seconds
            for name, start, end in frame.spans:
                queue[name] += (start - previous_end) * 1000
                previous_end = end
            yield {
                "stream": stream_index,
                "index": frame.index,
                "arrival_ms": (frame.arrival_seconds - origin) * 1000,
                "latency_ms": (frame.done_seconds - frame.arrival_seconds) * 1000,
                "compute_ms": sum_stage_ms(frame.spans),
                "queue_ms": dict(queue),
                "spans": [
                    (name, (start - origin) * 1000, (end - origin) * 1000)
                    for name, start, end in frame.spans
                ],
            }


def compute_frame_rate(streams: Iterable[TrialResult], pace: Pace) -> float:
    """Return the total frames per second of `streams`, from their start to the last packet."""
    measured = [frame for stream in streams for frame in stream.frames[pace.warm_up :]]
    start = min(frame.arrival_seconds for frame in measured)
    return len(measured) / (max(frame.done_seconds for frame in measured) - start)


def compute_stage_statistics(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    """Return each stage's median compute and queue time in milliseconds.

    Queue time is the wait since the previous stage ended, or since the frame arrived.
    """
    return {
        stage: {
            key: median(row[key].get(stage, 0) for row in rows)
            for key in ("compute_ms", "queue_ms")
        }
        for stage in rows[0]["compute_ms"]
    }


def compute_latency_statistics(streams: Sequence[StreamResult], pace: Pace) -> dict[str, Any]:
    """Return latency percentiles, drops and deadline misses for a run paced at `pace.fps`."""
    assert pace.fps
    rows = list(generate_rows(streams, pace))
    expected_count = sum(
        stream.trial_result.frames[-1].index + 1 - pace.warm_up for stream in streams
    )
    network_ms = [
        sum(
            duration_ms
            for stage, duration_ms in row["compute_ms"].items()
            if stage not in HOST_STAGES
        )
        for row in rows
    ]
    return {
        "fps": pace.fps,
        "frames": len(rows),
        "drops": expected_count - len(rows),
        "deadline_misses": sum(row["latency_ms"] > 1000 / pace.fps for row in rows),
        "ms": compute_percentiles([row["latency_ms"] for row in rows], PERCENTILES),
        "networks_ms": compute_percentiles(network_ms, PERCENTILES),
        "waiting_percent": median(
            100 * sum(row["queue_ms"].values()) / row["latency_ms"] for row in rows
        ),
        "stages": compute_stage_statistics(rows),
        "rows": rows,
    }
