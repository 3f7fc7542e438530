"""Turning decoded frames into progressive ones, whether interlace is flagged or only visible."""

from collections import deque
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

import av

from stages.media.readers.decoder import IndexedFrame
from stages.media.readers.deinterlace import DeinterlaceMode, deinterlace_frames
from stages.media.readers.frame_converter import FrameConverter, PreparedFrame
from stages.media.readers.interlace.combing import (
    HISTORY_FRAMES,
    CombingDetector,
    FieldOrder,
    FrameEvidence,
)
from stages.media.readers.interlace.decombing import CombingNotice, SequenceDeinterlacer
from stages.media.readers.interlace.luma import get_luma

# How long a recording's combed frame may wait for the detector to confirm a field order.
LOOK_AHEAD_FRAMES = 12
# This bounds the time of a seek into a long freeze.
MAX_HISTORY_FRAMES = 1800


class HistoryRequiredError(Exception):
    """A frame is combed, and fewer than `HISTORY_FRAMES` unfrozen frames were analyzed."""

    def __init__(self, frame_index: int) -> None:
        super().__init__(frame_index)
        self.frame_index = frame_index


class _QueuedFrame(NamedTuple):
    frame_index: int
    prepared: PreparedFrame
    evidence: FrameEvidence


class ProgressiveReader:
    """Deinterlaces and crops the frames of one decoder.

    A frame's pixels do not depend on where decoding began, within `MAX_HISTORY_FRAMES`.
    """

    def __init__(
        self,
        converter: FrameConverter,
        mode: DeinterlaceMode,
        container_order: FieldOrder | None,
        notice: CombingNotice,
        *,
        start_index: int = 0,
        first_index: int = 0,
        history_frames: int = HISTORY_FRAMES,
        can_look_ahead: bool = True,
    ) -> None:
        """Create a reader.

        Args:
            container_order: The field order that the container states.
            start_index: The index at which decoding begins.
            first_index: The first frame whose pixels are needed. Earlier ones may stay combed.
            history_frames: How many frames before `first_index` to analyze. With
                `MAX_HISTORY_FRAMES`, no `HistoryRequiredError` is raised.
            can_look_ahead: False for live input, which unflagged combing must not delay.
        """
        self._converter = converter
        self._mode = mode
        self._container_order = container_order
        self._first_index = first_index
        self._analysis_index = max(start_index, first_index - history_frames)
        can_restart = self._analysis_index > 0 and history_frames < MAX_HISTORY_FRAMES
        self._min_combed_index = self._analysis_index + HISTORY_FRAMES if can_restart else 0
        self._max_queued = LOOK_AHEAD_FRAMES if can_look_ahead else 0
        self._detector = CombingDetector()
        self._deinterlacer = SequenceDeinterlacer(notice)
        self._queue: deque[_QueuedFrame] = deque()

    def read_frames(self, decoded: Iterator[IndexedFrame]) -> Iterator[tuple[int, PreparedFrame]]:
        """Yield each of `decoded` with its index.

        Raises:
            HistoryRequiredError: Reading must restart further back. Earlier frames were yielded.
        """
        try:
            for index, (frame, is_deinterlaced) in self._deinterlace_runs(decoded):
                prepared = self._converter.prepare_frame(frame)
                evidence = FrameEvidence()
                if self._mode == "auto" and index >= self._analysis_index and not is_deinterlaced:
                    evidence = self._analyze_frame(index, prepared.frame)
                self._queue.append(_QueuedFrame(index, prepared, evidence))
                yield from self._release_frames(self._max_queued)
        except Exception:
            yield from self._release_frames(0)
            raise
        yield from self._release_frames(0)

    def _deinterlace_runs(
        self, decoded: Iterator[IndexedFrame]
    ) -> Iterator[tuple[int, tuple[av.VideoFrame, bool]]]:
        """Filter each run of consecutive frames separately, so that none mixes across a gap."""
        for _, run in groupby(enumerate(decoded), lambda item: item[1][0] - item[0]):
            indexed_frames = (indexed_frame for _, indexed_frame in run)
            start, first_frame = next(indexed_frames)
            frames = chain([first_frame], (frame for _, frame in indexed_frames))
            results = deinterlace_frames(frames, self._mode, self._container_order)
            yield from enumerate(results, start)

    def _analyze_frame(self, index: int, frame: av.VideoFrame) -> FrameEvidence:
        evidence = self._detector.analyze_frame(index, *get_luma(frame))
        has_history = self._detector.active_index >= self._min_combed_index
        if evidence.is_combed and index >= self._first_index and not has_history:
            raise HistoryRequiredError(index)
        return evidence

    def _release_frames(self, max_queued: int) -> Iterator[tuple[int, PreparedFrame]]:
        """Yield queued frames, up to a combed one that can still wait for a field order."""
        field_order = self._detector.field_order
        while self._queue:
            index, prepared, evidence = self._queue[0]
            needs_order = evidence.is_combed and not evidence.is_frozen
            if needs_order and not field_order and len(self._queue) <= max_queued:
                return
            self._queue.popleft()
            frame_order = field_order if evidence.is_combed else None
            self._deinterlacer.add_frame(prepared.frame, evidence, frame_order)
            if index >= self._first_index and (frame := self._deinterlacer.filter_frame()):
                prepared = prepared._replace(frame=frame)
            yield index, prepared
