"""Computing a row of numbers for every frame of a recording, in background threads."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np

from pipeline.review.pass_cache import PassCache
from pipeline.review.priority import PASS_NICENESS, set_thread_niceness
from pipeline.review.study import Study
from stages.core.frame import Frame
from stages.media.readers.base import Recording
from stages.utils.errors import InputError, describe_error

# Threads take ranges of about this many frames, each of which starts just after a keyframe.
RANGE_FRAMES = 500

log = logging.getLogger("endostream")
FrameAnalyzer = Callable[[Frame], Sequence[float]]
"""Returns a row for each of consecutive frames, which are blanked and cropped. NaN is unknown."""


class FrameState(IntEnum):
    PENDING = 0
    MEASURED = 1
    UNREADABLE = 2


@dataclass(frozen=True, kw_only=True)
class PassSpec:
    """What a pass computes."""

    name: str
    """Identifies cached results, so it must change whenever they would."""
    column_count: int
    create_analyzer: Callable[[], FrameAnalyzer]
    """Called once for each range of frames."""
    thread_count: int = 1
    preview_indices: Sequence[int] = ()
    """Frames to analyze singly before the others, so that a slow pass soon gives an overview."""
    difference_columns: Sequence[int] = ()
    """Columns that depend on the previous frame, for which each range overlaps the next."""
    is_approximate: bool = False
    """Whether to use `Recording.create_approximate_reader`."""


class FramePass:
    """Fills `values`, float32 of shape (frames, columns), and `states`, one for each frame."""

    def __init__(self, study: Study, spec: PassSpec, cache: PassCache | None = None) -> None:
        self._study = study
        self._spec = spec
        self._cache = cache
        shape = (study.frame_count, spec.column_count)
        cached_entry = cache.load_entry(spec.name, shape) if cache else None
        self.values, self.states = cached_entry or (
            np.full(shape, np.nan, np.float32),
            np.full(study.frame_count, FrameState.PENDING, np.uint8),
        )
        self.revision = 0
        """Changes whenever `values` or `states` does."""
        self.error: str | None = None
        """Why some frames could not be analyzed, unless they are merely damaged."""
        self.finished = threading.Event()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run_pass, name="pass", daemon=True)

    @property
    def progress(self) -> float:
        """The fraction of the frames that are no longer pending."""
        return int(np.count_nonzero(self.states)) / len(self.states)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Stop, and cache what has been computed, so that the next opening continues from there."""
        self._is_closed = True
        if self._thread.ident:
            self._thread.join()

    def _run_pass(self) -> None:
        try:
            recording = self._study.recording
            if self._spec.is_approximate:
                recording = recording.create_approximate_reader()
            ranges = deque(self._list_ranges(recording))
            threads = [
                threading.Thread(target=self._analyze_ranges, args=(recording, ranges), daemon=True)
                for _ in range(min(len(ranges), self._spec.thread_count))
            ]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            if self._cache and self.revision:
                # An unreadable frame is tried again at the next opening, as the cause may pass.
                is_measured = self.states == FrameState.MEASURED
                self._cache.save_entry(self._spec.name, self.values, is_measured.astype(np.uint8))
        finally:
            self.finished.set()

    def _list_ranges(self, recording: Recording) -> list[range]:
        """Return the preview frames and then the ranges of frames, if they have pending frames."""
        count = self._study.frame_count
        starts = set(map(recording.get_range_start, range(0, count, RANGE_FRAMES)))
        # A preview frame that is far from a keyframe would cost more than it saves.
        previews = [
            range(index, index + 1)
            for index in self._spec.preview_indices
            if count > RANGE_FRAMES and index - recording.get_seek_index(index) < RANGE_FRAMES
        ]
        ranges = [*previews, *(range(*pair) for pair in pairwise(sorted({0, *starts, count})))]
        return [frames for frames in ranges if not self.states[frames.start : frames.stop].all()]

    def _analyze_ranges(self, recording: Recording, ranges: deque[range]) -> None:
        set_thread_niceness(PASS_NICENESS)
        while not self._is_closed:
            try:
                frames = ranges.popleft()
            except IndexError:
                return
            try:
                self._analyze_range(recording, frames)
            except Exception as error:
                self._record_error(error)
            if not self._is_closed:
                states = self.states[frames.start : frames.stop]
                states[states == FrameState.PENDING] = FrameState.UNREADABLE
                self.revision += 1

    def _analyze_range(self, recording: Recording, frames: range) -> None:
        spec = self._spec
        analyze_frame = spec.create_analyzer()
        difference_columns = list(spec.difference_columns)
        other_columns = np.delete(np.arange(spec.column_count), difference_columns)
        has_overlap = bool(difference_columns) and frames.stop < self._study.frame_count
        last_index = frames.stop if has_overlap else frames.stop - 1
        for frame in recording.read_frames(frames.start, last_index, damage=[]):
            if self._is_closed:
                return
            try:
                self._study.blank_and_crop(frame)
            except InputError as error:
                self._record_error(error)
                continue
            row = np.array(analyze_frame(frame), np.float32)
            index = frame.index
            if index == frames.stop:
                self.values[index, difference_columns] = row[difference_columns]
                return
            if index == frames.start:
                self.values[index, other_columns] = row[other_columns]
            else:
                self.values[index] = row
            self.states[index] = FrameState.MEASURED
            self.revision += 1

    def _record_error(self, error: Exception) -> None:
        if not self.error:
            self.error = describe_error(error)
            log.warning("The timeline lacks some frames: %s.", self.error)
