"""A live run's outputs. Each has a thread and a bounded queue, so none can delay another."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from array import array
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import av
import numpy as np

from stages.core.image import RgbImage
from stages.core.rendered_frame import RenderedFrame
from stages.encode.stage import Writer, get_encoder_codecs
from stages.media.colorspace import get_image_size
from stages.media.writers.label import draw_label
from stages.media.writers.remux import SourceRemuxer
from stages.media.writers.source_files import SourceRecordings
from stages.utils.errors import describe_error
from stages.utils.urls import PIPE

DISK_QUEUE_BYTES = 256 << 20
IDLE_SECONDS = 0.3
RETRY_SECONDS = 0.5
ESSENTIAL_CLOSE_TIMEOUT_SECONDS = 60
OPTIONAL_CLOSE_TIMEOUT_SECONDS = 1

log = logging.getLogger("endostream")


class AsyncSink[Item](ABC):
    """An output with its own thread. A full queue drops its oldest item, but keeps at least two."""

    def __init__(self, name: str, is_file: bool) -> None:
        self.name = name
        self.is_file = is_file
        self.has_pictures = True
        """False for masks and tables, which are not a recording."""
        self.written = 0
        self.dropped = 0
        self.error: str | None = None
        """The current failure, if any. A stream is retried; a file is not."""
        self._queue: deque[tuple[Item, int]] = deque()
        self._queued_bytes = 0
        self._is_closing = False
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._process_queue, name="outlet", daemon=True)
        self._thread.start()

    @property
    def is_essential(self) -> bool:
        """Whether a failure of this sink fails the run."""
        return self.is_file

    def get_state(self) -> dict[str, Any]:
        """Return what the viewer shows of this sink."""
        return {
            "name": self.name,
            "is_file": self.is_file,
            "has_pictures": self.has_pictures,
            "is_started": self.written > 0,
            "error": self.error,
        }

    def enqueue_item(self, item: Item, size_bytes: int, should_wait: bool = False) -> None:
        """Enqueue `item`. With `should_wait`, block on a full queue instead of dropping."""
        capacity_bytes = DISK_QUEUE_BYTES if self.is_file else 0
        with self._condition:
            while (
                should_wait
                and self._queue
                and self._queued_bytes + size_bytes > capacity_bytes
                and not self._is_closing
            ):
                self._condition.wait()
            self._queue.append((item, size_bytes))
            self._queued_bytes += size_bytes
            while self._queued_bytes > capacity_bytes and len(self._queue) > 2:
                self._queued_bytes -= self._queue.popleft()[1]
                self.dropped += 1
            self._condition.notify_all()

    def close(self) -> None:
        with self._condition:
            self._is_closing = True
            self._condition.notify_all()
        timeout_seconds = (
            ESSENTIAL_CLOSE_TIMEOUT_SECONDS if self.is_essential else OPTIONAL_CLOSE_TIMEOUT_SECONDS
        )
        while True:
            written_count = self.written
            self._thread.join(timeout_seconds)
            if not (self._thread.is_alive() and self.is_essential):
                return
            if self.written == written_count:  # A slow output is waited for, but not a stalled one.
                self.error = f"cannot finish {self.name}: it took nothing for {timeout_seconds} s"
                return

    @abstractmethod
    def _write_item(self, item: Item) -> None: ...

    @abstractmethod
    def _release_output(self) -> None:
        """Release the output's resources. Called after the last item and after a failure."""

    def _handle_idle(self) -> None:  # noqa: B027
        """Handle a period of `IDLE_SECONDS` without an item."""

    def _process_queue(self) -> None:
        retry_deadline = 0.0
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue or self._is_closing, IDLE_SECONDS)
                if self._is_closing and not self._queue:
                    break
                item, size_bytes = self._queue.popleft() if self._queue else (None, 0)
                self._queued_bytes -= size_bytes
                self._condition.notify_all()
            can_attempt = time.monotonic() >= retry_deadline
            operation = self._handle_idle if item is None else partial(self._write_item, item)
            has_succeeded = can_attempt and self._try_call(operation)
            if can_attempt and not has_succeeded:
                retry_deadline = time.monotonic() + (np.inf if self.is_file else RETRY_SECONDS)
                with suppress(Exception):
                    self._release_output()
            if item is None:
                continue
            if has_succeeded:
                self.written += 1
                self.error = None
            else:
                self.dropped += 1
        self._try_call(self._release_output)

    def _try_call(self, function: Callable[[], None]) -> bool:
        try:
            function()
        except Exception as error:
            message = describe_error(error)
            if not self.error:
                log.warning("%s; the other outputs go on.", message[0].upper() + message[1:])
            self.error = self.error or message
            return False
        return True


class ImageSink(AsyncSink[tuple[RgbImage, RenderedFrame]]):
    """A `Writer` that enqueues each image and writes it asynchronously."""

    def __init__(
        self,
        name: str,
        is_file: bool,
        writer: Writer,
        is_recording: Callable[[], bool],
        is_signal_lost: Callable[[], bool],
        prepare: Callable[[], None],
    ) -> None:
        """`prepare` is called once, before the first frame is written."""
        self.prepare = prepare
        self.is_signal_lost = is_signal_lost
        self.is_recording = is_recording
        self.writer = writer
        self.is_video = writer.is_video
        self.latency_ms = array("f")
        self._last_output: tuple[tuple[int, int], RenderedFrame] | None = None
        super().__init__(name, is_file)

    @property
    def is_essential(self) -> bool:
        return super().is_essential or (self.name == PIPE and self.is_recording())

    @property
    def codecs(self) -> dict[str, str]:
        """The report's `encoder` entry, if the writer encodes video."""
        return get_encoder_codecs(self.writer)

    def write(self, image: RgbImage, frame: RenderedFrame) -> None:
        # A recording waits for a slow network output, but not for one that is down.
        should_wait = self.is_recording() and (self.is_essential or not self.error)
        self.enqueue_item((image, frame), image.nbytes + frame.source.nbytes, should_wait)

    def _write_item(self, item: tuple[RgbImage, RenderedFrame]) -> None:
        image, frame = item
        if self._last_output is None:
            self.prepare()
        self._last_output = get_image_size(image), frame
        self.writer.write(image, frame)
        self.latency_ms.append((time.perf_counter() - frame.arrival_seconds) * 1000)

    def _handle_idle(self) -> None:
        """Send a "no signal" image, or a receiver would display the last one as if it were live."""
        if self._last_output and self.is_video and not self.is_essential and self.is_signal_lost():
            (width, height), last_frame = self._last_output
            placeholder_image = np.zeros((height, width, 3), np.uint8)
            draw_label(placeholder_image, "no signal")
            seconds = last_frame.pts_seconds + time.perf_counter() - last_frame.arrival_seconds
            for _ in range(2):  # Receivers buffer frames before displaying them.
                self.writer.write(placeholder_image, replace(last_frame, pts_seconds=seconds))

    def _release_output(self) -> None:
        self.writer.close()


class SourceSink(AsyncSink[tuple[SourceRemuxer, av.Packet[Any]]]):
    """Remuxes the source's packets into a file next to the processed recording."""

    def __init__(self, recordings: SourceRecordings, is_lossless: Callable[[], bool]) -> None:
        self.recordings = recordings
        self.is_lossless = is_lossless
        self._active_remuxer: SourceRemuxer | None = None
        self._latest_remuxer: SourceRemuxer | None = None
        super().__init__("the source's recording", is_file=True)

    def begin_stream(self, stream: av.VideoStream) -> None:
        def start_part() -> None:
            base_path, metadata = self.recordings.start_part()
            self._latest_remuxer = SourceRemuxer(base_path, stream, metadata)

        self._latest_remuxer = None
        self._try_call(start_part)

    def add_packet(self, packet: av.Packet[Any]) -> None:
        if self._latest_remuxer:
            self.enqueue_item((self._latest_remuxer, packet), packet.size, self.is_lossless())

    def _write_item(self, item: tuple[SourceRemuxer, av.Packet[Any]]) -> None:
        remuxer, packet = item
        if remuxer is not self._active_remuxer:
            self._release_output()
        self._active_remuxer = remuxer
        remuxer.write(packet)

    def _release_output(self) -> None:
        remuxer = self._active_remuxer
        self._active_remuxer = None
        if remuxer:
            remuxer.close()
