"""Telling a truncated input from one that simply ends. FFmpeg reports both as the end."""

import io
from struct import unpack_from
from typing import IO, Any

import av

from stages.media.readers import framing
from stages.media.readers.framing import ASF_DATA_HEADER_SIZE, ASF_FILE_PROPERTIES, Parser, Read
from stages.media.readers.nut import NUT_SIGNATURE, parse_nut

HEADER_BYTES = 4096
TRANSPORT_SYNC = 0x47
# A program stream can be parsed from any pack, and two of its largest packets fit in this.
PROGRAM_STREAM_TAIL_BYTES = 1 << 17
DV_FRAME_BYTES_60_HZ = 120_000
DV_FRAME_BYTES_50_HZ = 144_000
# These demuxers return the start of a truncated frame without flagging it.
UNFLAGGED_FORMATS = ("mpegts", "mpeg", "asf", "dv")
MAX_MULTIPART_BOUNDARY_BYTES = 80


class TruncationDetector:
    """Follows the sizes that a container states. Frame counts and durations are too often wrong.

    Give it a pipe's bytes with `feed_bytes`, or a seekable file with `scan_file`.
    """

    def __init__(self) -> None:
        self.byte_count = 0
        self._header = b""
        self._is_started = False
        self._parser: Parser | None = None
        self._request = Read(0)
        self._offset = 0
        """Of the bytes that `_request` asks for."""
        self._buffer = b""
        """The bytes from `_offset` to `byte_count`."""

    def feed_bytes(self, data: bytes) -> None:
        """Parse the next bytes of the input."""
        self.byte_count += len(data)
        self._buffer += data
        if self._is_started or self.byte_count >= HEADER_BYTES:
            self._parse_buffer()

    def scan_file(self, file: IO[bytes]) -> None:
        """Parse all of `file`, seeking over the payloads."""
        self.byte_count = file.seek(0, io.SEEK_END)
        file.seek(0)
        self._start(file.read(HEADER_BYTES))
        if self._header.startswith(framing.MPEG_PACK_START):
            tail_offset = file.seek(max(0, self.byte_count - PROGRAM_STREAM_TAIL_BYTES))
            self._offset = tail_offset + max(0, file.read().find(framing.MPEG_PACK_START))
        while self._parser and self._offset + self._request.size <= self.byte_count:
            file.seek(self._offset)
            self._advance_parser(file.read(self._request.size))

    def is_truncated(self, format_name: str, stream: av.VideoStream, padding: int = 0) -> bool:
        """Return whether the input cannot validly end here, or up to `padding` bytes earlier."""
        if not self._is_started:
            self._parse_buffer()
        if entry_count := len(stream.index_entries):
            last_entry = stream.index_entries[entry_count - 1]
            if last_entry.pos + last_entry.size > self.byte_count:
                return True
        if format_name == "mpegts" and (layout := parse_transport_layout(self._header)):
            packet_size, _, first_offset = layout
            return (self.byte_count - first_offset) % packet_size > padding
        if format_name == "dv":
            is_50_hz = self._header[3] & 0x80
            return (
                self.byte_count % (DV_FRAME_BYTES_50_HZ if is_50_hz else DV_FRAME_BYTES_60_HZ) > 0
            )
        if self._parser is None:
            return False
        return not (self._request.is_boundary and 0 <= self.byte_count - self._offset <= padding)

    def _start(self, header: bytes) -> None:
        self._is_started = True
        self._header = header
        self._parser = _create_parser(header)
        self._advance_parser(None)

    def _parse_buffer(self) -> None:
        if not self._is_started:
            self._start(self._buffer[:HEADER_BYTES])
        buffer_offset = self.byte_count - len(self._buffer)
        while self._parser and self._offset + self._request.size <= self.byte_count:
            start = self._offset - buffer_offset
            self._advance_parser(self._buffer[start : start + self._request.size])
        self._buffer = self._buffer[self._offset - buffer_offset :] if self._parser else b""

    def _advance_parser(self, data: bytes | None) -> None:
        """Send `data`, which answers the current request, and take the parser's next request."""
        if self._parser is None:
            return
        self._offset += self._request.size
        try:
            self._request = next(self._parser) if data is None else self._parser.send(data)
        except StopIteration:
            self._parser = None
        else:
            self._offset += self._request.skip


def may_be_partial(last_packet: av.Packet[Any], format_name: str, byte_count: int) -> bool:
    """Return whether truncation at `byte_count` may have cut a stream's last packet."""
    if format_name == "nut":
        return (last_packet.pos or 0) + last_packet.size >= byte_count
    return last_packet.is_corrupt or format_name in UNFLAGGED_FORMATS


def is_final_multipart_frame(packet: av.Packet[Any], format_name: str, byte_count: int) -> bool:
    """Return whether only a boundary follows `packet`, which FFmpeg reports as invalid data."""
    if format_name != "mpjpeg" or packet.is_corrupt:
        return False
    return byte_count - (packet.pos or 0) - packet.size <= MAX_MULTIPART_BOUNDARY_BYTES


def _create_parser(header: bytes) -> Parser | None:
    """Select by signature, because a pipe's first bytes pass before FFmpeg has named the format."""
    if header[4:8] in framing.MP4_BOX_TYPES:
        return framing.parse_mp4()
    parsers = {
        framing.EBML_HEADER_ID: framing.parse_matroska(),
        b"RIFF": framing.parse_avi(),
        b"FLV\x01": framing.parse_flv(header),
        framing.ASF_HEADER: framing.parse_asf(header),
        b"YUV4MPEG2": framing.parse_y4m(header),
        b"DKIF": framing.parse_ivf(),
        b"OggS": framing.parse_ogg(),
        framing.MPEG_PACK_START: framing.parse_program_stream(),
        framing.MXF_KEY_PREFIX: framing.parse_mxf(),
        NUT_SIGNATURE: parse_nut(),
    }
    return next((parsers[signature] for signature in parsers if header.startswith(signature)), None)


def parse_transport_layout(header: bytes) -> tuple[int, int, int] | None:
    """Return a transport stream's `(packet_size, prefix_size, first_offset)`, or None.

    `prefix_size` is the number of bytes before each sync byte, and `first_offset` is where the
    first complete packet begins.
    """
    for packet_size, prefix_size in ((188, 0), (192, 4), (204, 0)):
        for offset in range(packet_size):
            if set(header[offset + prefix_size :: packet_size]) == {TRANSPORT_SYNC}:
                return packet_size, prefix_size, offset
    return None


def parse_asf_layout(header: bytes) -> tuple[int, int]:
    """Return an ASF file's `(packet_size, data_end_offset)`, or (1, 0) if `header` lacks them."""
    if (start := header.find(ASF_FILE_PROPERTIES)) < 0 or len(header) < start + 100:
        return 1, 0
    (header_size,) = unpack_from("<Q", header, 16)
    packet_count, packet_size = unpack_from("<Q32xI", header, start + 56)
    return packet_size or 1, header_size + ASF_DATA_HEADER_SIZE + packet_count * packet_size
