"""The input of a live run. One thread decodes every frame, and the pipeline takes the latest."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from stages.analysis.freeze import FreezeDetector
from stages.core.frame import Frame, SignalWarning
from stages.media.readers.connect import READ_SECONDS
from stages.media.readers.deinterlace import Deinterlace
from stages.media.readers.factory import read_frames
from stages.media.readers.live import PendingFrame
from stages.preprocess.stage import PreprocessStage

POLL_SECONDS = 0.05
MAX_GAP_SECONDS = 0.7  # A longer pts gap invalidates the networks' recurrent state.

PendingFrameSource = Callable[[threading.Event], Iterator[PendingFrame]]


def play_file(
    path: Path, interlace: Deinterlace, pattern: str | None, stop_event: threading.Event
) -> Iterator[PendingFrame]:
    """Yield a file's frames at the times of their pts, to simulate a live source."""
    start = None
    for frame in read_frames(path, interlace=interlace, pattern=pattern):
        start = start or time.perf_counter()
        deadline = start + frame.pts_seconds
        if stop_event.wait(max(0, deadline - time.perf_counter())):
            return
        frame.telemetry.spans.clear()
        yield PendingFrame(partial(lambda decoded_frame: decoded_frame, frame), deadline)


class LatestFrameBuffer:
    """A one-frame buffer. A new frame replaces an unread one, unless that `is_recorded`."""

    def __init__(self, read_source: PendingFrameSource, duration: float | None) -> None:
        self.read_source = read_source
        self.duration = duration
        self.frame_count = 0
        self._latest: PendingFrame | None = None
        self._error: Exception | None = None
        self._has_ended = False
        self._condition = threading.Condition()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._receive_frames, name="feed", daemon=True)

    def read_frames(self, is_stop_requested: Callable[[], object]) -> Iterator[Frame]:
        """Yield the latest frame until the source ends, `duration` elapses or the run stops."""
        self._thread.start()
        deadline = time.perf_counter() + (self.duration or float("inf"))
        last_pts_seconds = 0.0
        freeze_detector = FreezeDetector()
        while time.perf_counter() < deadline and not is_stop_requested():
            with self._condition:
                self._condition.wait_for(lambda: self._latest or self._has_ended, POLL_SECONDS)
                pending_frame = self._latest
                self._latest = None
                index = self.frame_count - 1
                has_ended = self._has_ended
                self._condition.notify_all()
            if pending_frame is None and has_ended:
                if self._error:
                    raise self._error
                return
            if pending_frame:
                start = time.perf_counter()
                frame = pending_frame.create_frame()
                frame.index = index
                frame.arrival_seconds = pending_frame.seconds
                if (
                    not pending_frame.is_recorded
                ):  # Signal loss and freezes do not apply to a recording.
                    frame.reset |= frame.pts_seconds - last_pts_seconds > MAX_GAP_SECONDS
                    if (
                        freeze_detector.is_frozen(frame.source, frame.pts_seconds)
                        and not frame.notice
                    ):
                        frame.notice = SignalWarning.FROZEN
                last_pts_seconds = frame.pts_seconds
                frame.telemetry.spans.append((PreprocessStage.name, start, time.perf_counter()))
                yield frame

    def close(self) -> None:
        """Stop receiving. A blocking read cannot be interrupted, so the thread may outlive this."""
        self._stop_event.set()
        if self._thread.is_alive():
            self._thread.join(READ_SECONDS / 4)

    def _receive_frames(self) -> None:
        try:
            for pending_frame in self.read_source(self._stop_event):
                with self._condition:
                    while (
                        pending_frame.is_recorded and self._latest and not self._stop_event.is_set()
                    ):
                        self._condition.wait(POLL_SECONDS)
                    self._latest = pending_frame
                    self.frame_count += 1
                    self._condition.notify_all()
        except Exception as error:
            self._error = error
        with self._condition:
            self._has_ended = True
            self._condition.notify_all()
