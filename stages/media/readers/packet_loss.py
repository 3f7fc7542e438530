"""Detection of lost packets. Most of FFmpeg's demuxers skip corrupt data without an error."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import cache, partial
from typing import IO, Any

import av

from stages.media.readers.truncation import parse_asf_layout, parse_transport_layout

# The container overhead allowed between two packets, in addition to `OVERHEAD_FRACTION`.
MAX_OVERHEAD_BYTES = {"matroska": 64, "flv": 64, "mpeg": 2048, "asf": 3200}
ASF_FLAGS = b"\x82"
PADDING = 16 * b"\xff"
# These codecs have no long runs of zero bytes, except as stuffing before a start code.
DENSE_CODECS = ("h264", "hevc", "mpeg", "msmpeg", "wmv", "vc1")
OVERHEAD_FRACTION = 0.03
SECTOR_BYTES = 512
BLANK_SECTOR_BYTES = 4096  # Video CDs have shorter runs of zeros by design.
MAX_READ_BYTES = 1 << 22
MARKER_LEAD_PACKETS = 3


class Discontinuity(Enum):
    LOST = auto()
    SUSPECTED = auto()
    """Unexpected bytes, which may be harmless. It is a loss if the timestamps also jump there."""


class PacketLossDetector:
    """Finds discontinuities by examining the file's bytes between consecutive video packets."""

    def __init__(self, file: IO[bytes], format_name: str) -> None:
        self.file = file
        self.format = format_name
        header = file.read(4096)
        self.layout = parse_transport_layout(header) if format_name == "mpegts" else None
        self.asf_packet_size, self.asf_end = parse_asf_layout(header)
        self.last_offset: int | None = None
        self.accounted_bytes = 0

    def add_packet(self, packet: av.Packet[Any]) -> None:
        """Account for the bytes of `packet`. Call this for every packet of every stream."""
        self.accounted_bytes += int(packet.size * (1 + OVERHEAD_FRACTION)) + 32

    def find_discontinuity_before(self, packet: av.Packet[Any]) -> Discontinuity | None:
        """Return any discontinuity before a video `packet`. Call this before `add_packet`."""
        start = self.last_offset
        end = packet.pos
        accounted_bytes = self.accounted_bytes
        if end is not None:
            self.last_offset = end
            self.accounted_bytes = 0
        read_interval = cache(partial(self._read_bytes, start, end))
        if self._has_lost_sync(read_interval):
            return Discontinuity.LOST
        # The demuxer also sets the flag where recordings were concatenated.
        if self.format == "mpegts":
            return Discontinuity.SUSPECTED if packet.is_corrupt else None
        if any(bytes(SECTOR_BYTES) in part for part in self._get_unpadded_ranges(read_interval)):
            return Discontinuity.SUSPECTED
        if start is None or end is None or self.format not in MAX_OVERHEAD_BYTES:
            return None
        unaccounted_bytes = end - start - accounted_bytes - MAX_OVERHEAD_BYTES[self.format]
        is_suspect = unaccounted_bytes > 0 and unaccounted_bytes > read_interval().count(
            PADDING
        ) * len(PADDING)
        return Discontinuity.SUSPECTED if is_suspect else None

    def find_discontinuity_at_end(self) -> Discontinuity | None:
        """Return any loss after the last packet. A demuxer can report corruption as end of file."""
        if self.last_offset is None or self.format not in (*MAX_OVERHEAD_BYTES, "mpegts"):
            return None
        self.file.seek(self.last_offset)
        tail = self.file.read(MAX_READ_BYTES)
        if self.format == "asf":
            first_bytes = tail[: max(0, self.asf_end - self.last_offset) : self.asf_packet_size]
            return (
                Discontinuity.LOST
                if first_bytes.startswith(ASF_FLAGS) and first_bytes.strip(ASF_FLAGS)
                else None
            )
        return (
            Discontinuity.LOST
            if bytes(BLANK_SECTOR_BYTES) in tail[self.accounted_bytes :].rstrip(b"\0")
            else None
        )

    def _read_bytes(self, start: int | None, end: int | None) -> bytes:
        """Return the bytes from offset `start` to `end`, inclusive.

        The byte at `end` is needed because a demuxer can locate a frame in a container packet whose
        start is lost.
        """
        if start is None or end is None or end < start:
            return b""
        self.file.seek(start)
        return self.file.read(min(end - start + 1, MAX_READ_BYTES))

    def _get_unpadded_ranges(self, read_interval: Callable[[], bytes]) -> list[bytes]:
        """Return the byte ranges in which a long run of zeros indicates corruption.

        The zero padding at the end of each ASF packet is excluded.
        """
        if self.format != "asf" or self.asf_packet_size < SECTOR_BYTES:
            return [read_interval()] if self.format == "mpeg" else []
        content = read_interval()
        size = self.asf_packet_size
        return [
            _strip_asf_padding(content[offset : offset + size])
            for offset in range(0, len(content) - size, size)
        ]

    def _has_lost_sync(self, read_interval: Callable[[], bytes]) -> bool:
        """Return whether a fixed-size MPEG-TS or ASF packet lacks its leading sync byte."""
        if self.layout:
            size, prefix_size, _ = self.layout
            content = read_interval()
            return all(content[offset::size].strip(b"G") for offset in {0, prefix_size})
        if (
            self.format == "asf"
            and self.asf_packet_size > 1
            and (content := read_interval()).startswith(ASF_FLAGS)
        ):
            is_aligned = len(content) == MAX_READ_BYTES or len(content) % self.asf_packet_size == 1
            return not is_aligned or bool(content[:: self.asf_packet_size].strip(ASF_FLAGS))
        return False


def _strip_asf_padding(packet: bytes) -> bytes:
    """Return an ASF `packet` without its padding.

    Its fourth byte encodes the widths of the length, sequence and padding fields.
    """
    length_width, sequence_width, padding_width = (
        (0, 1, 2, 4)[packet[3] >> shift & 3] for shift in (5, 1, 3)
    )
    if length_width:  # With a length field, the packet may also be shorter than the fixed size.
        return packet.rstrip(b"\0")
    return packet[
        : len(packet) - int.from_bytes(packet[5 + sequence_width :][:padding_width], "little")
    ]


def has_blank_sector(packet: av.Packet[Any], codec: av.VideoCodecContext) -> bool:
    """Return whether `packet` contains a zero-filled sector, as left by a failed disk or copy.

    Decoders often accept such zeros without an error.
    """
    if codec.name == "mjpeg":  # Padding may follow its end marker.
        content = bytes(packet)
        return content.endswith(bytes(64)) and b"\xff\xd9" not in content
    if not codec.name.startswith(DENSE_CODECS):
        return False
    content = bytes(packet)
    min_zero_count = 256 + codec.width * codec.height // 1024  # Allows for a bit per block.
    start = content.find(bytes(min_zero_count))
    return start >= 0 and content[start:].lstrip(b"\0")[:1] not in (b"", b"\x01")


def advance_loss_markers(
    packets: Iterable[av.Packet[Any] | Discontinuity],
) -> Iterator[av.Packet[Any] | Discontinuity]:
    """Yield `packets` with each `SUSPECTED` marker moved `MARKER_LEAD_PACKETS` earlier.

    Several frames can share one byte offset, so a loss can be detected after the frames that it
    affects.
    """
    queue: deque[av.Packet[Any] | Discontinuity] = deque()
    for packet in packets:
        if packet is Discontinuity.SUSPECTED:
            yield packet
        else:
            queue.append(packet)
        if len(queue) > MARKER_LEAD_PACKETS:
            yield queue.popleft()
    yield from queue
