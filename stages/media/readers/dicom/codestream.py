"""Parsing the headers of JPEG, JPEG-LS and JPEG 2000 codestreams.

A codestream describes its own samples, so it overrides the DICOM attributes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from struct import iter_unpack, unpack_from

from pydicom import uid

JPEG_SIGNATURE = b"\xff\xd8"
J2K_SIGNATURE = b"\xff\x4f\xff\x51"
JP2_SIGNATURE = b"\x00\x00\x00\x0cjP  "
SIGNATURES = (JPEG_SIGNATURE, J2K_SIGNATURE, JP2_SIGNATURE)

APP0 = 0xE0
APP14 = 0xEE
START_OF_SCAN = 0xDA
J2K_SIZE = 0x51
J2K_CODING_STYLE = 0x52
J2K_START_OF_TILE = 0x90
J2K_HIGH_THROUGHPUT_FLAG = 0x4000
DCT_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
FRAME_MARKER_SYNTAXES = {
    **dict.fromkeys(DCT_FRAME_MARKERS, uid.JPEGExtended12Bit),
    0xC3: uid.JPEGLossless,
    0xF7: uid.JPEGLSNearLossless,
}
ADOBE_TRANSFORM_OFFSET = 11
ADOBE_SEGMENT_WITHOUT_TRANSFORM = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"


@dataclass(frozen=True)
class Codestream:
    """The parameters in a compressed frame's header."""

    syntax: uid.UID
    """A transfer syntax whose decoder reads it."""
    width: int
    height: int
    component_count: int
    precision: int
    is_ycbcr: bool | None
    """Whether the decoder's components are YCbCr, not RGB. None if the stream does not say."""


def parse_codestream(content: bytes) -> Codestream | None:
    """Parse the header of the compressed frame `content`. Return None for another format."""
    if content.startswith(JPEG_SIGNATURE):
        return _parse_jpeg(content)
    if content.startswith((J2K_SIGNATURE, JP2_SIGNATURE)):
        return _parse_j2k(content)
    return None


def declare_color_space(jpeg: bytes, is_ycbcr: bool) -> bytes:
    """Return `jpeg` with one Adobe marker as its only statement of the color space."""
    parts = [JPEG_SIGNATURE, ADOBE_SEGMENT_WITHOUT_TRANSFORM, b"\x01" if is_ycbcr else b"\x00"]
    copied_offset = len(JPEG_SIGNATURE)
    for marker, start, end in _iterate_segments(jpeg, copied_offset):
        if marker in (APP0, APP14):
            parts.append(jpeg[copied_offset : start - 4])
            copied_offset = end
    return b"".join([*parts, jpeg[copied_offset:]])


def _iterate_segments(content: bytes, offset: int) -> Iterator[tuple[int, int, int]]:
    """Yield the marker, and the payload's start and end, of each segment before the image data.

    The last one of a JPEG is its first scan's header.
    """
    while True:
        offset = content.index(b"\xff", offset)
        marker = content[offset + 1]
        if marker == J2K_START_OF_TILE:
            return
        if marker in (0xFF, 0x00):  # Fill bytes.
            offset += 1
            continue
        (length,) = unpack_from(">H", content, offset + 2)
        yield marker, offset + 4, offset + 2 + length
        if marker == START_OF_SCAN:
            return
        offset += 2 + length


def _parse_jpeg(content: bytes) -> Codestream:
    segments = [
        (marker, content[start:end])
        for marker, start, end in _iterate_segments(content, len(JPEG_SIGNATURE))
    ]
    marker, frame_header = next(item for item in segments if item[0] in FRAME_MARKER_SYNTAXES)
    precision, height, width, component_count = unpack_from(">BHHB", frame_header)
    syntax = FRAME_MARKER_SYNTAXES[marker]
    if marker in DCT_FRAME_MARKERS and precision == 8:
        syntax = uid.JPEGBaseline8Bit
    is_ycbcr = _infer_jpeg_ycbcr(segments, frame_header[6:15]) if component_count == 3 else None
    return Codestream(syntax, width, height, component_count, precision, is_ycbcr)


def _infer_jpeg_ycbcr(segments: list[tuple[int, bytes]], components: bytes) -> bool | None:
    identifiers, sampling_factors, tables = zip(*iter_unpack("BBB", components), strict=True)
    statements = set()
    for marker, payload in segments:
        if (
            marker == APP14
            and payload.startswith(b"Adobe")
            and len(payload) > ADOBE_TRANSFORM_OFFSET
        ):
            statements.add(payload[ADOBE_TRANSFORM_OFFSET] != 0)
    has_rgb_identifiers = bytes(identifiers).upper() == b"RGB"
    if has_rgb_identifiers:
        statements.add(False)
    elif any(marker == APP0 and payload.startswith(b"JFIF") for marker, payload in segments):
        statements.add(True)
    if len(statements) == 1:
        return statements.pop()
    # The markers are absent or conflict. Only chroma is subsampled, or has a table of its own.
    has_chroma_table = any(map(_is_luma_and_chroma, [tables, _get_huffman_tables(segments)]))
    if len(set(sampling_factors)) > 1 or (identifiers == (1, 2, 3) and has_chroma_table):
        return True
    return None


def _get_huffman_tables(segments: list[tuple[int, bytes]]) -> Sequence[int]:
    """Return the table selector of each component in the first scan of a DCT-based JPEG."""
    if not any(marker in DCT_FRAME_MARKERS for marker, _ in segments):
        return ()
    _, scan_header = segments[-1]
    return scan_header[2 : 1 + 2 * scan_header[0] : 2]


def _is_luma_and_chroma(tables: Sequence[int]) -> bool:
    return len(tables) == 3 and tables[0] != tables[1] == tables[2]


def _parse_j2k(content: bytes) -> Codestream:
    offset = content.index(J2K_SIGNATURE)
    segments = {
        marker: content[start:end] for marker, start, end in _iterate_segments(content, offset + 2)
    }
    size = segments[J2K_SIZE]
    capabilities, right, bottom, left, top = unpack_from(">HIIII", size)
    components = list(iter_unpack("BBB", size[36:]))
    precision = (components[0][0] & 0x7F) + 1
    has_color_transform = segments[J2K_CODING_STYLE][4] != 0
    is_subsampled = len({component[1:] for component in components}) > 1
    # In these cases the decoder itself converts to RGB. A JP2 box names the color space.
    decodes_to_rgb = has_color_transform or is_subsampled or offset > 0
    syntax = uid.HTJ2K if capabilities & J2K_HIGH_THROUGHPUT_FLAG else uid.JPEG2000
    is_ycbcr = False if decodes_to_rgb else None
    return Codestream(syntax, right - left, bottom - top, len(components), precision, is_ycbcr)
