"""A run's report: frame counts, latency, throughput and errors."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.chain.plan import PipelinePlan
from pipeline.messaging.protocol import FrameCompleted
from pipeline.runtime.supervisor import SupervisorResult
from stages.core.frame import sum_stage_ms
from stages.media.readers.base import FrameRange


@dataclass(frozen=True)
class OutputReport:
    name: str
    written: int
    dropped: int
    """Frames that the pipeline completed while this output was too slow or disconnected."""
    error: str | None


@dataclass(frozen=True)
class Report:
    frames_in: int
    frames_out: int
    dropped: int
    fps: float
    """From the start of the first frame's decoding to the last frame's packet."""
    latency_ms: dict[str, float]
    """p50, p99 and max, from the start of a frame's decoding to its packet, queueing included."""
    stage_ms: dict[str, float]
    """Each stage's median."""
    status: dict[str, int]
    """How many frames had each trust status."""
    reasons: dict[str, int]
    """How many frames were outside calibration for each reason, most frequent first."""
    backend: str
    device: str
    precision: dict[str, str]
    """The dtype of each network's convolutions."""
    codecs: dict[str, str]
    """The `decoder` and `encoder` that were actually used, for video."""
    peak_memory_mb: dict[str, float]
    error: str | None
    """Why the run ended early, if it did."""
    repeats: int = 0
    damaged: list[FrameRange] = field(default_factory=list)
    outputs: list[OutputReport] = field(default_factory=list)
    source: dict[str, int] = field(default_factory=dict)
    """Counts `reconnections` and `damaged_packets`. Only live runs fill it and `outputs`."""
    version: int = 1


def compute_percentiles(
    latency_ms: Sequence[float], percentiles: Sequence[int] = (50, 99)
) -> dict[str, float]:
    """Return the `percentiles` and the maximum, keyed `p50` and `max`, or zeros without data."""
    values = np.percentile(latency_ms or [0], [*percentiles, 100]).round(2).tolist()
    keys = [f"p{percentile}" for percentile in percentiles]
    return dict(zip([*keys, "max"], values, strict=True))


class StatsCollector:
    """Accumulates frame timings, at four bytes per frame and stage: megabytes for a long study."""

    def __init__(self) -> None:
        self.latency_ms = array("f")
        self.stage_ms: dict[str, array[float]] = defaultdict(lambda: array("f"))
        self.status_counts: Counter[str] = Counter()
        self.reason_counts: Counter[str] = Counter()
        self.codecs: dict[str, str] = {}
        self.repeat_count = 0
        self.first_seconds = 0.0
        self.last_seconds = 0.0

    def add(self, frame: FrameCompleted) -> None:
        if not self.latency_ms:
            self.first_seconds = frame.arrival_seconds
            self.codecs = frame.codecs
        self.last_seconds = frame.done_seconds
        self.latency_ms.append((frame.done_seconds - frame.arrival_seconds) * 1000)
        self.status_counts[frame.status] += 1
        if frame.reason:
            self.reason_counts[frame.reason] += 1
        if frame.repeat:
            self.repeat_count += 1
        for stage, duration_ms in sum_stage_ms(frame.spans).items():
            self.stage_ms[stage].append(duration_ms)

    def report(
        self, result: SupervisorResult, plan: PipelinePlan, error: BaseException | None
    ) -> Report:
        """Return the report of the frames added so far."""
        frames_out = len(self.latency_ms)
        frames_in = max(result.frames_in, frames_out)  # A killed decoder sends no count.
        return Report(
            frames_in=frames_in,
            frames_out=frames_out,
            dropped=frames_in - frames_out,
            fps=round(frames_out / (self.last_seconds - self.first_seconds or 1), 2),
            latency_ms=compute_percentiles(self.latency_ms),
            stage_ms={name: round(float(np.median(ms)), 2) for name, ms in self.stage_ms.items()},
            status=dict(self.status_counts),
            reasons=dict(self.reason_counts.most_common()),
            backend="remote" if plan.settings.remote else plan.backend.name,
            device=str(plan.backend.device),
            precision=dict(plan.precision),
            codecs=self.codecs,
            peak_memory_mb=dict(result.peak_memory_mb),
            error=str(error) if error else None,
            damaged=[(first, last) for first, last in result.corrupt_ranges],
            repeats=self.repeat_count,
        )
