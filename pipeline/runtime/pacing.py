"""Delivering a file's frames at a camera's rate, or unthrottled for a limited time."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

from stages.core.frame import Frame
from stages.utils.config import Config


class Pace(Config):
    """The schedule on which a benchmark delivers frames."""

    fps: float | None = None
    """If None, each frame is delivered as soon as the consumer requests it."""
    warm_up: int
    """The number of frames delivered before the schedule starts."""
    frames: int
    seconds: float
    """`frames` and `seconds` are limits after the warm-up. `seconds` always allows two frames."""


def pace_frames(
    frames: Iterator[Frame], pace: Pace, pause: Callable[[], object]
) -> Iterator[Frame]:
    """Yield `frames` on schedule. The clock starts when `pause`, called after warm-up, returns."""
    yield from islice(frames, pace.warm_up)
    pause()
    start_time = time.perf_counter()
    if pace.fps:
        frame_count = min(pace.frames, max(2, round(pace.seconds * pace.fps)))
        yield from _deliver_at_fixed_rate(frames, start_time, pace.fps, frame_count)
        return
    for delivered_count, frame in enumerate(islice(frames, pace.frames), start=1):
        yield frame
        if delivered_count >= 2 and time.perf_counter() > start_time + pace.seconds:
            return


def _deliver_at_fixed_rate(
    frames: Iterator[Frame], start_time: float, fps: float, frame_count: int
) -> Iterator[Frame]:
    """Yield each frame at its arrival time, or drop it if requested after the next one's."""
    for index in range(frame_count):
        arrival_time = start_time + index / fps
        now = time.perf_counter()
        time.sleep(max(0, arrival_time - now))
        frame = next(frames, None)
        if frame is None:
            return
        if now < arrival_time + 1 / fps or index == frame_count - 1:
            frame.arrival_seconds = arrival_time
            yield frame
