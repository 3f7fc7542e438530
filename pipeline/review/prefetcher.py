"""Processed frames on demand. When idle, it prefetches nearby frames and fills the timeline."""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.view_branch import ViewBranch
from pipeline.config.view_choices import PictureChoices, ViewChoices
from pipeline.review.cursor import Cursor, SeekingReader, get_preroll_start
from pipeline.web.frame_message import EncodedView, FramePayload, encode_message
from stages.backends.devices import set_thread_count
from stages.core.frame import Frame, FrameTensors
from stages.core.view import View
from stages.media.readers.base import Recording
from stages.utils.errors import describe_error

CACHE_BYTES = 600 << 20
MAX_MESSAGES_PER_FRAME = 4
MIN_CACHED_FRAMES = 4
LOOKAHEAD_FRAMES = 6
LOOKBEHIND_FRAMES = 8  # Earlier frames are processed in ranges, since each needs a warm-up.
MAX_PREFETCH_SEEK_FRAMES = 1000  # The most frames that a speculative seek may decode.
TIMELINE_POINTS = 1000

log = logging.getLogger("endostream")
TimelinePoint = dict[tuple[bool, float, float], float]
"""A frame's masked fraction by (enhance, alpha, failure level). Empty if it has no mask."""


@dataclass(frozen=True)
class _CachedFrame:
    frame: Frame | None
    """The input of the viewer's branch, or None for a corrupt frame."""
    messages: dict[PictureChoices, bytes] = field(default_factory=dict)


class FramePrefetcher:
    """An LRU frame cache. One thread fills it, so that a requested frame has every core."""

    def __init__(
        self, recording: Recording, plan: PipelinePlan, models: ModelStore, count: int
    ) -> None:
        self.recording = recording
        self.plan = plan
        self.models = models
        self.count = count
        point_count = min(count, TIMELINE_POINTS)
        self.timeline_indices = [
            (2 * frame_index + 1) * count // (2 * point_count) for frame_index in range(point_count)
        ]
        self._timeline: list[TimelinePoint] = []
        self._is_timeline_enabled = True
        self._cache: OrderedDict[int, _CachedFrame] = OrderedDict()
        self._tasks: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._condition = threading.Condition()
        self._is_closed = False
        self._current_index = 0
        self._is_stepping_back = False
        self._capacity = MIN_CACHED_FRAMES
        self._backward_range = range(0)
        self._failed_indices: set[int] = set()
        self._pause_count = 0
        self._peeked_reader: SeekingReader | None = None
        self._initial_picture = PictureChoices.from_settings(plan.settings)
        self._current_picture = self._initial_picture
        branch_plan = plan.with_view_branch()
        self._branch = ViewBranch(branch_plan, models)
        self._forward_cursor = Cursor(recording, branch_plan, models)
        self._backward_cursor = Cursor(recording, branch_plan, models)
        self._timeline_cursor = Cursor(recording, branch_plan, models)
        self._thread = threading.Thread(
            target=self._run_tasks, args=[torch.get_num_threads()], name="player", daemon=True
        )
        self._thread.start()

    def check_first_frame(self) -> None:
        """Process frame 0, so that an invalid setting, such as a crop, raises its error now."""
        self.seek_frame(0, self._initial_picture).result()

    def has_frame(self, index: int) -> bool:
        """Return whether a view of frame `index` needs no network to run."""
        with self._condition:
            return index in self._cache

    def peek_source(self, index: int) -> Frame | None:
        """Decode frame `index` in the caller's thread, and return a copy, or None if it is corrupt.

        Prefetching waits meanwhile. If the frame is requested next, it is not decoded again.
        """
        with self._pause_prefetching():
            reader = SeekingReader(self.recording)
            reader.move_to(get_preroll_start(index))
            frame = reader.peek_frame(index)
            source_frame = replace(frame, tensors=FrameTensors()) if frame else None
            with self._condition:
                self._peeked_reader = reader
                self._current_index = index
                self._is_stepping_back = False
            return source_frame

    def seek_frame(self, index: int, picture: PictureChoices) -> Future[bytes]:
        """Request the page's message for frame `index`, and make it the center of prefetching."""
        with self._condition:
            if index != self._current_index:
                self._is_stepping_back = index == self._current_index - 1
            self._current_index = index
            self._current_picture = picture
            self._condition.notify()
            if not self._has_message(index, picture):
                return self._submit_task(partial(self._get_message, index, picture))
            self._cache.move_to_end(index)
            future: Future[bytes] = Future()
            future.set_result(self._cache[index].messages[picture])
            return future

    def request_view(
        self, index: int, picture: PictureChoices
    ) -> Future[tuple[Frame, View] | None]:
        """Request frame `index` and its lossless view, or None if it is corrupt."""

        def render_view() -> tuple[Frame, View] | None:
            frame = self._process_frame(index).frame
            return (frame, self._branch.render_view(frame, picture)) if frame else None

        return self._submit_task(render_view)

    def get_masked_fractions(self, choices: ViewChoices, start: int = 0) -> list[float | None]:
        """Return the masked fractions at `timeline_indices[start:]` that are known so far.

        They are for the command's `shadow_lift` and `sharpen`, and None where there is no mask.
        """
        key = (choices.enhance, choices.alpha, choices.failure_db)
        return [point.get(key) for point in self._timeline[start:]]

    def set_timeline_enabled(self, is_enabled: bool) -> None:
        """Set whether idle time is used to compute the timeline's masked fractions."""
        with self._condition:
            self._is_timeline_enabled = is_enabled
            self._condition.notify()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join()

    @contextmanager
    def _pause_prefetching(self) -> Iterator[None]:
        with self._condition:
            self._pause_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._pause_count -= 1
                self._condition.notify()

    def _submit_task(self, task: Callable[[], Any]) -> "Future[Any]":
        with self._condition:
            future: Future[Any] = Future()
            self._tasks.append((task, future))
            self._condition.notify()
        return future

    def _run_tasks(self, thread_count: int) -> None:
        set_thread_count(thread_count)
        while True:
            with self._condition:
                self._condition.wait_for(
                    lambda: self._is_closed or self._tasks or self._find_prefetch_task()
                )
                if self._is_closed:
                    return
                prefetch_task = None if self._tasks else self._find_prefetch_task()
            if prefetch_task:
                prefetch_task()
                continue
            task, future = self._tasks[0]
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(task())
            except Exception as error:
                future.set_exception(error)
            with self._condition:
                self._tasks.popleft()

    def _find_prefetch_task(self) -> Callable[[], object] | None:
        if self._pause_count:
            return None
        current_index = self._current_index
        picture = self._current_picture
        lookahead = min(LOOKAHEAD_FRAMES, self._capacity // 4)
        forward_targets = [
            (self._forward_cursor, frame_index)
            for frame_index in range(current_index, min(self.count, current_index + lookahead + 1))
        ]
        backward_targets = [
            (self._backward_cursor, frame_index)
            for frame_index in self._select_backward_range(current_index)
        ]
        urgent_count = 1 if self._is_stepping_back else 3
        targets = [
            *forward_targets[:urgent_count],
            *backward_targets,
            *forward_targets[urgent_count:],
        ]
        for cursor, index in targets:
            if index in self._failed_indices:
                continue
            if index not in self._cache:
                return partial(self._try_call, index, partial(self._advance_cursor, cursor, index))
            if not self._has_message(index, picture):
                return partial(self._try_call, index, partial(self._get_message, index, picture))
        previous_index = current_index - 1
        is_encodable = previous_index in self._cache and previous_index not in self._failed_indices
        if is_encodable and not self._has_message(previous_index, picture):
            encode = partial(self._get_message, previous_index, picture)
            return partial(self._try_call, previous_index, encode)
        is_complete = len(self._timeline) == len(self.timeline_indices)
        return self._extend_timeline if self._is_timeline_enabled and not is_complete else None

    def _has_message(self, index: int, picture: PictureChoices) -> bool:
        return index in self._cache and picture in self._cache[index].messages

    def _select_backward_range(self, current_index: int) -> range:
        """Return the earlier frames to prefetch next. The range is shorter if it is needed soon."""
        missing_indices = [
            frame_index
            for frame_index in range(max(0, current_index - LOOKBEHIND_FRAMES), current_index)
            if frame_index not in self._cache and frame_index not in self._failed_indices
        ]
        if not missing_indices or self._capacity < 3 * LOOKBEHIND_FRAMES:
            return range(0)
        if missing_indices[-1] != self._backward_range.stop - 1:
            length = (
                LOOKBEHIND_FRAMES // 2
                if current_index - missing_indices[-1] < LOOKBEHIND_FRAMES // 2
                else LOOKBEHIND_FRAMES
            )
            self._backward_range = range(
                max(0, missing_indices[-1] + 1 - length), missing_indices[-1] + 1
            )
        is_too_far = (
            self._backward_range.start - self.recording.get_seek_index(self._backward_range.start)
            > MAX_PREFETCH_SEEK_FRAMES
        )
        return range(0) if is_too_far else self._backward_range

    def _try_call(self, index: int, function: Callable[[], object]) -> bool:
        """Return whether `function` succeeded. An error recurs when frame `index` is requested."""
        try:
            function()
        except Exception as error:
            if not self._failed_indices:
                log.warning("Frame %d cannot be shown: %s.", index, describe_error(error))
            self._failed_indices.add(index)
            return False
        return True

    def _get_message(self, index: int, picture: PictureChoices) -> bytes:
        cached_frame = self._process_frame(index)
        messages = cached_frame.messages
        if picture in messages:
            return messages[picture]
        if frame := cached_frame.frame:
            view = self._branch.render_view(frame, picture)
            encoded_view = EncodedView.from_view(view, is_lossless=False)
            payload = FramePayload.from_source(frame, self.plan.source.tags)
            message = payload.with_view(encoded_view, picture).encode_message()
        else:
            message = encode_message({"damaged": index})
        with self._condition:
            if len(messages) == MAX_MESSAGES_PER_FRAME:
                del messages[next(iter(messages))]
            messages[picture] = message
        return message

    def _process_frame(self, index: int) -> _CachedFrame:
        cursor = (
            self._backward_cursor if self._backward_cursor.is_near(index) else self._forward_cursor
        )
        while index not in self._cache:
            self._advance_cursor(cursor, index)
        return self._cache[index]

    def _advance_cursor(self, cursor: Cursor, index: int) -> None:
        with self._condition:
            reader = self._peeked_reader
            if reader and reader.position == get_preroll_start(index) and not cursor.is_near(index):
                cursor.restart_at(reader)
                self._peeked_reader = None
        for frame_index, frame in cursor.advance_toward(index).items():
            if frame_index in self._cache:  # A displayed frame must not change.
                continue
            if frame:
                self._capacity = max(MIN_CACHED_FRAMES, CACHE_BYTES // _estimate_size_bytes(frame))
            with self._condition:
                # The displayed frame stays, so that its snapshot and other views are of this pass.
                if self._current_index in self._cache:
                    self._cache.move_to_end(self._current_index)
                self._cache[frame_index] = _CachedFrame(frame)
                while len(self._cache) > self._capacity:
                    self._cache.popitem(last=False)

    def _extend_timeline(self) -> None:
        def advance_timeline_cursor() -> None:
            frames_by_index = self._timeline_cursor.advance_toward(index)
            if index in frames_by_index:
                self._timeline.append(self._create_timeline_point(frames_by_index[index]))

        index = self.timeline_indices[len(self._timeline)]
        if not self._try_call(index, advance_timeline_cursor):
            self._timeline.append({})

    def _create_timeline_point(self, frame: Frame | None) -> TimelinePoint:
        point: TimelinePoint = {}
        if frame is None:
            return point
        for is_enhanced in (False, True):
            picture = self._initial_picture.model_copy(
                update={"enhance": is_enhanced, "nbi": False}
            )
            fractions = self._branch.compute_masked_fractions(frame, picture)
            point |= {(is_enhanced, *key): fraction for key, fraction in fractions.items()}
        return point


def _estimate_size_bytes(frame: Frame) -> int:
    """Return the size of the cache entry of `frame`. A message is about as large as its source."""
    tensors = frame.tensors.to_dict().values()
    return 3 * frame.source.nbytes + sum(tensor.nbytes for tensor in tensors)
