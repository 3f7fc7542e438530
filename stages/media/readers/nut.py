"""A framing parser for NUT, whose frame sizes are coded through a table in the main header."""

from collections.abc import Generator
from enum import IntFlag
from typing import NamedTuple

from stages.media.readers.framing import Parser, Read

NUT_SIGNATURE = b"nut/multimedia container\0"
STARTCODE_PREFIX = ord("N")
MAIN_STARTCODE = bytes.fromhex("4d7a561f5f04ad")  # After the prefix.
# Larger packets have a header checksum, and larger frames have no elided header.
SMALL_SIZE = 4096
FRAME_CODE_COUNT = 256
MAX_VARINT_BYTES = 10
MAX_FIELD_COUNT = 256


class _Flag(IntFlag):
    CODED_PTS = 8
    STREAM_ID = 16
    SIZE_MSB = 32
    CHECKSUM = 64
    RESERVED = 128
    HEADER_INDEX = 1024
    MATCH_TIME = 2048
    CODED = 4096
    INVALID = 8192


class _FrameCode(NamedTuple):
    flags: int
    size_multiplier: int = 0
    size: int = 0
    reserved_count: int = 0
    header_index: int = 0


class _Reader:
    """Reads variable-length integers, and counts the bytes that they take."""

    def __init__(self) -> None:
        self.byte_count = 0

    def read_integer(self) -> Generator[Read, bytes, int]:
        value = 0
        for _ in range(MAX_VARINT_BYTES):
            (byte,) = yield Read(1)
            self.byte_count += 1
            value = value << 7 | byte & 0x7F
            if byte < 0x80:
                return value
        raise ValueError(f"an integer is longer than {MAX_VARINT_BYTES} bytes")

    def read_integers(self, count: int) -> Generator[Read, bytes, list[int]]:
        if count > MAX_FIELD_COUNT:
            raise ValueError(f"count is {count}; the limit is {MAX_FIELD_COUNT}")
        values = []
        for _ in range(count):
            values.append((yield from self.read_integer()))
        return values


def parse_nut() -> Parser:
    """Follow NUT packets and frames."""
    reader = _Reader()
    frame_codes: list[_FrameCode] = []
    header_sizes: list[int] = []
    size = len(NUT_SIGNATURE)
    try:
        while size >= 0:
            (code,) = yield Read(1, size, is_boundary=True)
            if code != STARTCODE_PREFIX:
                size = yield from _read_frame_header(reader, frame_codes[code], header_sizes)
                continue
            startcode = yield Read(7)
            size = yield from reader.read_integer()
            if size > SMALL_SIZE:
                yield Read(4)
            if startcode == MAIN_STARTCODE and not frame_codes:
                reader.byte_count = 0
                frame_codes = yield from _read_frame_codes(reader)
                has_elision_headers = reader.byte_count + 4 < size
                header_sizes = [0]
                if has_elision_headers:
                    header_sizes += yield from _read_elision_header_sizes(reader)
                size -= reader.byte_count
    except (IndexError, ValueError):
        return  # The input is corrupt, which the demuxer and the decoder report.


def _read_frame_codes(reader: _Reader) -> Generator[Read, bytes, list[_FrameCode]]:
    version = yield from reader.read_integer()
    *_, time_base_count = yield from reader.read_integers(4 if version > 3 else 3)
    yield from reader.read_integers(2 * time_base_count)
    frame_codes: list[_FrameCode] = []
    multiplier = 1
    header_index = 0
    while len(frame_codes) < FRAME_CODE_COUNT:
        flags, field_count = yield from reader.read_integers(2)
        fields = dict(enumerate((yield from reader.read_integers(field_count))))
        multiplier = fields.get(1, multiplier)
        header_index = fields.get(7, header_index)
        first_size = fields.get(3, 0)
        count = fields.get(5, multiplier - first_size)
        if not 0 < count <= FRAME_CODE_COUNT:
            raise ValueError(f"a run has {count} frame codes")
        for size in range(first_size, first_size + count):
            if len(frame_codes) == STARTCODE_PREFIX:
                frame_codes.append(_FrameCode(_Flag.INVALID))
            frame_codes.append(_FrameCode(flags, multiplier, size, fields.get(4, 0), header_index))
    return frame_codes


def _read_elision_header_sizes(reader: _Reader) -> Generator[Read, bytes, list[int]]:
    sizes = []
    for _ in range((yield from reader.read_integer())):
        size = yield from reader.read_integer()
        yield Read(0, size)
        reader.byte_count += size
        sizes.append(size)
    return sizes


def _read_frame_header(
    reader: _Reader, frame_code: _FrameCode, header_sizes: list[int]
) -> Generator[Read, bytes, int]:
    """Return the number of bytes that the frame stores after its header."""
    flags, multiplier, size, reserved_count, header_index = frame_code
    if flags & _Flag.INVALID:
        raise ValueError("the frame code is invalid")
    if flags & _Flag.CODED:
        flags ^= yield from reader.read_integer()
    yield from reader.read_integers((flags & (_Flag.STREAM_ID | _Flag.CODED_PTS)).bit_count())
    if flags & _Flag.SIZE_MSB:
        size += multiplier * (yield from reader.read_integer())
    if flags & _Flag.MATCH_TIME:
        yield from reader.read_integer()
    if flags & _Flag.HEADER_INDEX:
        header_index = yield from reader.read_integer()
    if flags & _Flag.RESERVED:
        reserved_count = yield from reader.read_integer()
    yield from reader.read_integers(reserved_count)
    if flags & _Flag.CHECKSUM:
        yield Read(4)
    return size if size > SMALL_SIZE else size - header_sizes[header_index]
