"""Standard input: reading it, and detecting that it was truncated."""

import logging
import os
import select
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from stat import S_ISREG

import av
from av.container import InputContainer

from stages.media.readers.container import Packet, get_format_name
from stages.media.readers.truncation import (
    TruncationDetector,
    is_final_multipart_frame,
    may_be_partial,
)
from stages.utils.errors import InputError, get_error_message

PIPE_BUFFER_BYTES = 1 << 20
DURATION_FORMATS = ("matroska", "flv", "mov")  # Others' durations can be guesses or placeholders.
DURATION_TOLERANCE_SECONDS = 0.2  # Stated durations are rounded.

log = logging.getLogger("endostream")


class StandardInput:
    """One pass over standard input. FFmpeg reads a pipe through `read`, and a file directly."""

    def __init__(self) -> None:
        self.is_redirected = is_redirected()
        self.is_truncated = False
        """Set when `read_packets` ends."""
        self._has_reached_end = False
        self._detector = TruncationDetector()
        self._demux_error: av.FFmpegError | None = None
        self._has_video = False
        self._end_seconds = 0.0
        self._last_dts: dict[int, int] = {}
        if sys.platform == "linux" and not self.is_redirected:
            import fcntl

            # Each read takes the GIL, and the default of 64 kB needs 64 reads for a raw HD frame.
            with suppress(OSError):
                fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, PIPE_BUFFER_BYTES)

    def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes as soon as there are any, or none at the end of the pipe."""
        while True:
            try:
                data = os.read(0, min(size, PIPE_BUFFER_BYTES))
                break
            except BlockingIOError:  # The parent process made the pipe non-blocking.
                select.select([0], [], [])
        self._has_reached_end = not data
        self._detector.feed_bytes(data)
        return data

    def read_packets(
        self, container: InputContainer, stream: av.VideoStream, packets: Iterator[Packet]
    ) -> Iterator[Packet]:
        """Yield those of `packets` that belong to `stream`, except one that the end cuts short.

        Errors are left for `check_complete`, so that the decoder can be drained first.
        """
        # A parser passes the flag of a short last packet to the frame before it.
        corrupt_flags: dict[int, deque[bool]] = defaultdict(lambda: deque(maxlen=2))
        last_packet = None
        is_last_packet_pending = False
        try:
            for packet in packets:
                if not packet.size:
                    continue
                self._update_end_time(packet)
                corrupt_flags[packet.stream_index].append(packet.is_corrupt)
                if packet.stream_index != stream.index:
                    continue
                self._has_video = True
                if last_packet is not None and is_last_packet_pending:
                    yield last_packet
                last_packet = packet
                # Until the end of a pipe has been read, each packet is complete and need not wait.
                is_last_packet_pending = self.is_redirected or self._has_reached_end
                if not is_last_packet_pending:
                    yield packet
        except av.FFmpegError as error:
            self._demux_error = error
        format_name = get_format_name(container)
        self.is_truncated = self._detect_truncation(format_name, stream)
        if format_name == "mpegts":
            self.is_truncated |= any(map(any, corrupt_flags.values()))
        if last_packet is None:
            return
        byte_count = self._detector.byte_count
        if is_final_multipart_frame(last_packet, format_name, byte_count):
            self._demux_error = None
        is_partial = self.is_truncated and may_be_partial(last_packet, format_name, byte_count)
        if is_last_packet_pending and not is_partial:
            yield last_packet

    def check_complete(self, container: InputContainer) -> None:
        """Raise InputError if `read_packets` ended before the end of the recording."""
        format_name = get_format_name(container)
        if self.is_truncated:
            raise InputError(
                f"standard input is cut short: its {format_name} container is incomplete after "
                f"{self._detector.byte_count} bytes ({self._end_seconds:.1f} s)"
            )
        if self._demux_error:
            cause = get_error_message(self._demux_error)
            if format_name == "mov" and not (self.is_redirected or self._has_video):
                cause = "an MP4 with its index last cannot be piped; give its name"
            raise InputError(f"cannot read standard input: {cause}")
        stated_seconds = (container.duration or 0) / av.time_base
        is_short = self._end_seconds + DURATION_TOLERANCE_SECONDS < stated_seconds
        if is_short and format_name in DURATION_FORMATS:
            cause = f"it ends at {self._end_seconds:.1f} of its {stated_seconds:.1f} s"
            if self.is_redirected:
                raise InputError(f"standard input is cut short: {cause}")
            # A muxer that writes to a pipe cannot seek back to correct the length in its header.
            log.warning("Standard input may be cut short: %s.", cause)

    def _detect_truncation(self, format_name: str, stream: av.VideoStream) -> bool:
        if self.is_redirected:
            with os.fdopen(0, "rb", closefd=False) as file:
                self._detector.scan_file(file)
            return self._detector.is_truncated(format_name, stream)
        if self._demux_error and not self._has_reached_end:
            return False
        # A demuxer may stop before a trailing index.
        while self._detector.is_truncated(format_name, stream):
            if self._has_reached_end or not self.read(PIPE_BUFFER_BYTES):
                return True
        return False

    def _update_end_time(self, packet: Packet) -> None:
        """Audio counts too, as it may outlast the video."""
        if packet.pts is None or not packet.time_base:
            return
        duration = packet.duration or 0
        if packet.dts is not None:
            # FFmpeg assumes one time base unit where the format states no duration.
            if duration <= 1:
                duration = packet.dts - self._last_dts.get(packet.stream_index, packet.dts)
            self._last_dts[packet.stream_index] = packet.dts
        end_seconds = float((packet.pts + duration) * packet.time_base)
        self._end_seconds = max(self._end_seconds, end_seconds)


def is_redirected() -> bool:
    """Return whether standard input is a regular file."""
    return S_ISREG(os.fstat(0).st_mode)
