"""The health of a live run, measured over a sliding window."""

import logging
import threading
import time
from collections import deque
from dataclasses import dataclass
from statistics import median

from pipeline.config.settings import Settings
from pipeline.messaging.protocol import FrameCompleted

WINDOW_SECONDS = 2
SIGNAL_TIMEOUT_SECONDS = 0.8
# A run is reported as overloaded once it has dropped this fraction of frames for this long.
OVERLOAD_DROP_FRACTION = 0.1
OVERLOAD_SECONDS = 2

log = logging.getLogger("endostream")


@dataclass(frozen=True)
class Health:
    signal: str
    """`waiting`, `live`, `lost`, `frozen` or `damaged`."""
    fps: float
    latency_ms: float
    frames_out: int
    dropped: int
    status: str
    reason: str | None
    """Why the last frame is outside calibration; None for any other status."""
    advice: str
    """Suggested remedies while the run is overloaded, and otherwise empty."""


class Monitor:
    """Computes `Health` from the frames of the last `WINDOW_SECONDS`. It is thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._recent_frames: deque[FrameCompleted] = deque()
        self._frame_count = 0
        self._lock = threading.Lock()
        self._last_realtime_seconds = 0.0
        self._signal = "waiting"
        self._has_warned = False
        remedies = ["--crop X,Y,W,H"]
        if settings.sr:
            remedies.append("--no-sr")
        if settings.device == "cpu" and not settings.remote:
            remedies.append("a GPU")
        self._remedy = f"Try {', or '.join(remedies)}."

    def add_frame(self, frame: FrameCompleted) -> None:
        with self._lock:
            self._frame_count += 1
            self._recent_frames.append(frame)
            while len(self._recent_frames) > 2 and self._get_window_seconds() > WINDOW_SECONDS:
                self._recent_frames.popleft()
            if (
                not self._last_realtime_seconds
                or self._get_drop_fraction() < OVERLOAD_DROP_FRACTION
            ):
                self._last_realtime_seconds = frame.done_seconds

    def get_health(self) -> Health:
        with self._lock:
            if not self._recent_frames:
                return Health("waiting", 0, 0, 0, 0, "", None, "")
            last_frame = self._recent_frames[-1]
            now = time.perf_counter()
            latency = median(
                frame.done_seconds - frame.arrival_seconds for frame in self._recent_frames
            )
            # The timeout scales with latency, so a slow pipeline does not count as signal loss.
            is_lost = now - last_frame.done_seconds > max(SIGNAL_TIMEOUT_SECONDS, 2 * latency)
            fps = (
                0 if is_lost else (len(self._recent_frames) - 1) / (self._get_window_seconds() or 1)
            )
            advice = ""
            if (
                not is_lost
                and last_frame.done_seconds - self._last_realtime_seconds > OVERLOAD_SECONDS
            ):
                drop_summary = f"{self._get_drop_fraction():.0%} of the frames are dropped"
                advice = f"This machine is not keeping up: {drop_summary}. {self._remedy}"
            signal = "lost" if is_lost else last_frame.notice or "live"
            dropped = last_frame.index + 1 - self._frame_count
            return Health(
                signal,
                fps,
                1000 * latency,
                self._frame_count,
                dropped,
                last_frame.status,
                last_frame.reason,
                advice,
            )

    def log_changes(self) -> None:
        """Log a change of signal state, and the first overload warning."""
        health = self.get_health()
        if health.signal != self._signal:
            self._signal = health.signal
            level = logging.INFO if health.signal == "live" else logging.WARNING
            log.log(level, "Signal: %s.", health.signal)
        if health.advice and not self._has_warned:
            self._has_warned = True
            log.warning("%s", health.advice)

    def _get_window_seconds(self) -> float:
        return self._recent_frames[-1].done_seconds - self._recent_frames[0].done_seconds

    def _get_drop_fraction(self) -> float:
        return 1 - len(self._recent_frames) / (
            self._recent_frames[-1].index - self._recent_frames[0].index + 1
        )
