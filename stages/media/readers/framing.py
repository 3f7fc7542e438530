"""Parsers that follow a container's element sizes, to tell where it may validly end.

Each parser is a generator: it yields a `Read`, and is sent the bytes. It returns when the rest of
the input says nothing about truncation, which includes bytes that it does not recognize.
"""

import math
import re
import struct
from collections.abc import Generator
from typing import NamedTuple
from uuid import UUID


class Read(NamedTuple):
    """A request to skip `skip` bytes, and then to read `size` bytes."""

    size: int
    skip: int = 0
    is_boundary: bool = False
    """A complete input may end after the skipped bytes."""


Parser = Generator[Read, bytes]

# Muxers that cannot seek leave these in place of a size.
RIFF_UNKNOWN_SIZES = (0, 0xFFFFFFFF)
EBML_HEADER_ID = bytes.fromhex("1a45dfa3")
MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")
# Timestamp, Position, PrevSize, SimpleBlock, BlockGroup, Void and CRC-32.
MATROSKA_CLUSTER_CHILD_IDS = bytes.fromhex("e7a7aba3a0ecbf")
MP4_BOX_TYPES = (
    *(b"ftyp", b"styp", b"moov", b"moof", b"mdat", b"mfra", b"sidx", b"ssix", b"free", b"skip"),
    *(b"wide", b"uuid", b"meta", b"udta", b"pdin", b"prft", b"emsg", b"pnot"),
)
FLV_TAG_TYPES = (8, 9, 18)
ASF_HEADER = UUID("75b22630-668e-11cf-a6d9-00aa0062ce6c").bytes_le
ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
ASF_SIMPLE_INDEX = UUID("33000890-e5b1-11cf-89f4-00a0c90349cb").bytes_le
ASF_DATA_HEADER_SIZE = 50
ASF_PACKET_START = b"\x82"
MPEG_PACK_START = b"\x00\x00\x01\xba"
MAX_MPEG_ZERO_BYTES = 4096
MXF_KEY_PREFIX = bytes.fromhex("060e2b34")
MAX_Y4M_LINE_BYTES = 1024
# Horizontal and vertical chroma subsampling.
Y4M_SUBSAMPLING = {b"420": (2, 2), b"422": (2, 1), b"444": (1, 1), b"411": (4, 1)}


def parse_matroska() -> Parser:
    """Follow Matroska and WebM. An element of unknown size is followed by its children."""
    size = 0
    while True:
        element_id = yield Read(1, size, is_boundary=True)
        if element_id[0] >> 4 == 1:
            element_id += yield Read(3)
        elif element_id not in MATROSKA_CLUSTER_CHILD_IDS:
            return
        field = yield Read(1)
        length = 9 - field[0].bit_length()
        if length > 8:
            return
        field += yield Read(length - 1)
        unknown_size = (1 << 7 * length) - 1
        size = int.from_bytes(field) & unknown_size
        if size == unknown_size:
            size = 0
        elif element_id == MATROSKA_SEGMENT_ID and size:
            yield Read(1, size, is_boundary=True)
            return


def parse_mp4() -> Parser:
    """Follow the top-level boxes of MP4 and QuickTime, fragmented or not."""
    size = 0
    box_type = b""
    while True:
        header = yield Read(8, size, is_boundary=box_type != b"moof")
        size, box_type = struct.unpack(">I4s", header)
        if box_type not in MP4_BOX_TYPES:
            return
        if size == 1:
            size = int.from_bytes((yield Read(8))) - 8
        size -= 8
        if size < 0:  # A size of 0 extends the box to the end of the input.
            return


def parse_avi() -> Parser:
    """Follow RIFF chunks. A list of unknown size is followed by its children."""
    size = 0
    is_streamed = False
    while True:
        chunk_id = yield Read(1, size, is_boundary=True)
        if size % 2:  # That was the padding byte.
            chunk_id = yield Read(1, is_boundary=True)
        if not chunk_id.isalnum():
            return
        chunk_id += yield Read(3)
        if not (chunk_id == b"RIFF" or (is_streamed and chunk_id.isalnum())):
            return
        size = int.from_bytes((yield Read(4)), "little")
        if chunk_id in (b"RIFF", b"LIST") and size in RIFF_UNKNOWN_SIZES:
            is_streamed = True
            size = 4


def parse_flv(header: bytes) -> Parser:
    """Follow FLV tags, after the file size in the metadata if `header` holds one."""
    if match := re.search(rb"\x00\x08filesize\x00(.{8})", header, re.DOTALL):
        (file_size,) = struct.unpack(">d", match[1])
        if math.isfinite(file_size) and file_size > 0:
            yield Read(1, int(file_size), is_boundary=True)
            return
    size = int.from_bytes(header[5:9])
    while True:
        tag_type = yield Read(1, size + 4, is_boundary=True)
        if tag_type[0] not in FLV_TAG_TYPES:
            return
        size = int.from_bytes((yield Read(10))[:3])


def parse_asf(header: bytes) -> Parser:
    """Follow ASF by its file size, or by its fixed-size packets if it was streamed."""
    start = header.find(ASF_FILE_PROPERTIES)
    if start < 0 or len(header) < start + 100:
        return
    file_size, packet_size = struct.unpack_from("<Q48xI", header, start + 40)
    if file_size:
        yield Read(1, file_size, is_boundary=True)
        return
    size = int.from_bytes(header[16:24], "little") + ASF_DATA_HEADER_SIZE
    while packet_size:
        first_byte = yield Read(1, size, is_boundary=True)
        if first_byte != ASF_PACKET_START:
            if first_byte == ASF_SIMPLE_INDEX[:1]:
                index_size = int.from_bytes((yield Read(8, 15)), "little")
                yield Read(1, max(0, index_size - 24), is_boundary=True)
            return
        size = packet_size - 1


def parse_y4m(header: bytes) -> Parser:
    """Follow YUV4MPEG2, whose frames all have the size that the first line implies."""
    line = header.partition(b"\n")[0]
    tags = {tag[:1]: tag[1:] for tag in line[:MAX_Y4M_LINE_BYTES].split()[1:]}
    layout = re.match(rb"(420|422|444|411|mono)(?:p?(\d+)|(alpha))?", tags.get(b"C", b"420"))
    if not (layout and tags.get(b"W", b"").isdigit() and tags.get(b"H", b"").isdigit()):
        return
    width = int(tags[b"W"])
    height = int(tags[b"H"])
    frame_size = width * height * (2 if layout[3] else 1)
    if layout[1] in Y4M_SUBSAMPLING:
        x_factor, y_factor = Y4M_SUBSAMPLING[layout[1]]
        frame_size += 2 * -(-width // x_factor) * -(-height // y_factor)
    if int(layout[2] or 8) > 8:
        frame_size *= 2
    size = len(line) + 1
    while (yield Read(1, size, is_boundary=True)) == b"F":
        for _ in range(MAX_Y4M_LINE_BYTES):
            if (yield Read(1)) == b"\n":
                break
        size = frame_size


def parse_ivf() -> Parser:
    """Follow IVF frames."""
    size = 32
    while True:
        frame_header = yield Read(12, size, is_boundary=True)
        size = int.from_bytes(frame_header[:4], "little")


def parse_ogg() -> Parser:
    """Follow Ogg pages. The last must carry the end-of-stream flag."""
    size = 0
    is_last = True
    while True:
        page_header = yield Read(1, size, is_boundary=is_last)
        if page_header != b"O":
            return
        page_header += yield Read(26)
        is_last = bool(page_header[5] & 4)
        size = sum((yield Read(page_header[26])))


def parse_program_stream() -> Parser:
    """Follow the packs and packets of an MPEG-1 or MPEG-2 program stream."""
    size = 0
    while True:
        # Video CDs pad their sectors with zeros, so a start code may have more than two.
        for _ in range(MAX_MPEG_ZERO_BYTES):
            start_code = yield Read(1, size, is_boundary=True)
            size = 0
            if start_code != b"\0":
                break
        if start_code != b"\1":
            return
        stream_id = (yield Read(1))[0]
        if stream_id == MPEG_PACK_START[3]:
            pack_header = yield Read(8)
            is_mpeg2 = pack_header[0] >> 6 == 1
            size = (yield Read(1, 1))[0] & 7 if is_mpeg2 else 0
        elif stream_id > MPEG_PACK_START[3]:
            size = int.from_bytes((yield Read(2)))
        else:
            return


def parse_mxf() -> Parser:
    """Follow the key-length-value triplets of MXF."""
    size = 0
    while (yield Read(16, size, is_boundary=True)).startswith(MXF_KEY_PREFIX):
        size = (yield Read(1))[0]
        if size & 0x80:
            size = int.from_bytes((yield Read(size & 0x7F)))
