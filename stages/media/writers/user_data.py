"""Removing user data from encoded video without decoding it.

Recorders and cameras put captions, names and serial numbers there. Everything that is not known to
describe the picture goes. Encoder names are kept only where a decoder works around that encoder's
bugs, and are cut to a fixed pattern.
"""

import re
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from stages.media.writers.nal import (
    USER_DATA_UNREGISTERED,
    SeiMessage,
    build_sei_unit,
    parse_sei_messages,
)
from stages.media.writers.tags import Tags

_START_CODE_PREFIX = b"\0\0\1"


class _NalSyntax(NamedTuple):
    header_size: int
    type_shift: int
    type_mask: int
    sei_types: frozenset[int]
    retained_types: frozenset[int]
    """Slices, parameter sets and delimiters; not filler, nor reserved or unspecified types."""


_H264_SYNTAX = _NalSyntax(
    header_size=1,
    type_shift=0,
    type_mask=0x1F,
    sei_types=frozenset({6}),
    retained_types=frozenset({*range(1, 6), *range(7, 12), *range(13, 17), *range(19, 22)}),
)
_HEVC_SYNTAX = _NalSyntax(
    header_size=2,
    type_shift=1,
    type_mask=0x3F,
    sei_types=frozenset({39, 40}),
    retained_types=frozenset({*range(10), *range(16, 22), *range(32, 38)}),
)
# By payloadType, which H.264 and HEVC number alike. None of them has a field of free bytes.
_RETAINED_SEI_TYPES = {
    0: "buffering period",
    1: "picture timing",
    2: "pan-scan rectangle",
    6: "recovery point",
    7: "decoded reference picture marking repetition",
    19: "film grain characteristics",
    21: "stereo video information",
    45: "frame packing arrangement",
    47: "display orientation",
    129: "active parameter sets",
    130: "decoding unit information",
    132: "decoded picture hash",
    137: "mastering display color volume",
    144: "content light level",
    147: "alternative transfer characteristics",
    148: "ambient viewing environment",
}
_UUID_SIZE = 16
_X264_UUID = bytes.fromhex("dc45e9bde6d948b7962cd820d923eeef")
_X264_VERSION_PATTERN = re.compile(rb"x264 - core (\d{1,4})")
# Earlier builds wrote nonconforming 4:4:4 and lossless streams, which FFmpeg knows by the number.
_FIRST_CONFORMING_X264_BUILD = 151

_MPEG_USER_DATA_CODE = b"\xb2"
_MPEG4_ENCODER_PATTERN = re.compile(
    rb"\xb2(?:DivX\d{3}(?:b|Build)\d{1,4}p?|XviD\d{4}|Lavc\d{1,3}\.\d{1,3}\.\d{1,3})"
)

_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_JPEG_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # Not the restart markers.
_JPEG_METADATA_CODES = {*range(0xE0, 0xF7), *range(0xF9, 0xFF)}  # APPn, JPGn but JPEG-LS's, COM
# By marker code: the start of a segment that gives the field order, the range or the color model.
_JPEG_RETAINED_PATTERNS = {
    0xE0: re.compile(rb"JFIF\0.{7}|AVI1.", re.DOTALL),
    0xEE: re.compile(rb"Adobe.{7}", re.DOTALL),
    0xFE: re.compile(rb"CS=ITU601\0?"),
}
# What follows the match is zeroed: JFIF's thumbnail size, and AVI1's field sizes.
_JPEG_APP0_SIZE = 14

_PNG_SIGNATURE_SIZE = 8
_PNG_CHUNK_OVERHEAD = 12
_PNG_RETAINED_CHUNKS = {
    *(b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"sBIT", b"pHYs"),
    *(b"gAMA", b"cHRM", b"sRGB", b"cICP"),
}


def strip_user_data(codec_name: str, data: bytes) -> bytes:
    """Return a packet's data, or a stream's extradata, without user data.

    Args:
        codec_name: FFmpeg's name of the codec. Data of a codec that is not handled is unchanged.
        data: For H.264 and HEVC, in Annex B format.

    Returns:
        The other bytes, unchanged. They can be none.
    """
    strip = _STRIP_FUNCTIONS.get(codec_name)
    return strip(data) if strip else data


def _edit_units(edit_unit: Callable[[bytes], bytes], data: bytes) -> bytes:
    """Replace each unit that follows a start code. An empty result removes it."""
    leading_bytes, *units = data.split(_START_CODE_PREFIX)
    # Other bytes before the first start code are the end of a unit of unknown type.
    parts = [b"\0" if leading_bytes.endswith(b"\0") else b""]
    parts += filter(None, map(edit_unit, filter(None, units)))
    return _START_CODE_PREFIX.join(parts) if len(parts) > 1 else b""


def _edit_nal_unit(syntax: _NalSyntax, unit: bytes) -> bytes:
    unit_type = unit[0] >> syntax.type_shift & syntax.type_mask
    if unit_type in syntax.retained_types:
        return unit
    if unit_type not in syntax.sei_types:
        return b""
    messages = parse_sei_messages(unit[syntax.header_size :])
    retained_messages = [edited for message in messages if (edited := _edit_sei_message(message))]
    if not retained_messages:
        return b""
    # A trailing zero is the first byte of the next unit's start code.
    padding = b"\0" if unit.endswith(b"\0") else b""
    return build_sei_unit(unit[: syntax.header_size], retained_messages) + padding


def _edit_sei_message(message: SeiMessage) -> SeiMessage | None:
    if message.payload_type in _RETAINED_SEI_TYPES:
        return message
    if message.payload_type != USER_DATA_UNREGISTERED:
        return None
    # The source can be another endostream's output, which must stay marked as what it is.
    tags = Tags.from_sei_payload(message.payload)
    if tags and tags != Tags():
        return message._replace(payload=tags.to_sei_payload())
    version = _X264_VERSION_PATTERN.match(message.payload, _UUID_SIZE)
    if version and int(version[1]) < _FIRST_CONFORMING_X264_BUILD:
        return message._replace(payload=_X264_UUID + version[0] + b"\0")
    return None


def _edit_mpeg2_unit(unit: bytes) -> bytes:
    return b"" if unit.startswith(_MPEG_USER_DATA_CODE) else unit


def _edit_mpeg4_unit(unit: bytes) -> bytes:
    encoder_name = _MPEG4_ENCODER_PATTERN.match(unit)
    return encoder_name[0] if encoder_name else _edit_mpeg2_unit(unit)


def _strip_jpeg(data: bytes) -> bytes:
    return b"".join(_iterate_jpeg_parts(data))


def _iterate_jpeg_parts(data: bytes) -> Iterator[bytes]:
    """Yield the parts to keep. An interlaced frame is two images, with any bytes between."""
    offset = 0
    is_in_scan = False
    is_in_image = False
    while marker := _JPEG_MARKER_PATTERN.search(data, offset):
        if is_in_scan:
            yield data[offset : marker.start()]
        offset = marker.end()
        is_in_scan = False
        if marker[0] == _JPEG_START or (marker[0] == _JPEG_END and is_in_image):
            is_in_image = marker[0] == _JPEG_START
            yield marker[0]
        elif is_in_image:
            offset += max(2, int.from_bytes(data[offset : offset + 2]))
            is_in_scan = marker[0] == b"\xff\xda"
            yield _edit_jpeg_segment(data[marker.start() : offset])
    if is_in_scan:
        yield data[offset:]


def _edit_jpeg_segment(segment: bytes) -> bytes:
    code = segment[1]
    if code not in _JPEG_METADATA_CODES:
        return segment
    pattern = _JPEG_RETAINED_PATTERNS.get(code)
    match = pattern.match(segment, 4) if pattern else None
    if not match:
        return b""
    payload = match[0].ljust(_JPEG_APP0_SIZE, b"\0") if code == 0xE0 else match[0]
    return segment[:2] + struct.pack(">H", len(payload) + 2) + payload


def _strip_png(data: bytes) -> bytes:
    parts = [data[:_PNG_SIGNATURE_SIZE]]
    offset = _PNG_SIGNATURE_SIZE
    while offset + _PNG_CHUNK_OVERHEAD <= len(data):
        size, chunk_type = struct.unpack_from(">I4s", data, offset)
        end = offset + _PNG_CHUNK_OVERHEAD + size
        if chunk_type in _PNG_RETAINED_CHUNKS:
            parts.append(data[offset:end])
        offset = end
    return b"".join(parts)


_STRIP_FUNCTIONS: dict[str, Callable[[bytes], bytes]] = {
    "h264": partial(_edit_units, partial(_edit_nal_unit, _H264_SYNTAX)),
    "hevc": partial(_edit_units, partial(_edit_nal_unit, _HEVC_SYNTAX)),
    "mpeg1video": partial(_edit_units, _edit_mpeg2_unit),
    "mpeg2video": partial(_edit_units, _edit_mpeg2_unit),
    "mpeg4": partial(_edit_units, _edit_mpeg4_unit),
    "mjpeg": _strip_jpeg,
    "png": _strip_png,
}
HANDLED_CODECS = frozenset(_STRIP_FUNCTIONS)
