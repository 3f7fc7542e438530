"""NAL units and SEI messages, which H.264 and HEVC frame in the same way."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

START_CODE = b"\0\0\0\1"
USER_DATA_UNREGISTERED = 5
_RBSP_TRAILING_BITS = b"\x80"


class SeiMessage(NamedTuple):
    payload_type: int
    payload: bytes


def split_annex_b(data: bytes) -> list[bytes]:
    """Return the NAL units in `data`, without their start codes and zero padding."""
    units = (unit.rstrip(b"\0") for unit in data.split(START_CODE[1:]))
    return [unit for unit in units if unit]


def join_annex_b(units: Iterable[bytes]) -> bytes:
    """Return `units` end to end, each after a start code."""
    return b"".join(START_CODE + unit for unit in units)


def build_sei_unit(header: bytes, messages: Iterable[SeiMessage]) -> bytes:
    """Return the NAL unit that holds `messages`, without a start code or a length prefix."""
    rbsp = b"".join(
        _encode_sei_number(payload_type) + _encode_sei_number(len(payload)) + payload
        for payload_type, payload in messages
    )
    return header + re.sub(rb"\x00\x00(?=[\x00-\x03])", b"\0\0\3", rbsp + _RBSP_TRAILING_BITS)


def parse_sei_messages(body: bytes) -> Iterator[SeiMessage]:
    """Yield the messages in the bytes after an SEI unit's header, up to any truncated one."""
    rbsp = body.replace(b"\0\0\3", b"\0\0").rstrip(b"\0")
    offset = 0
    while offset < len(rbsp) - len(_RBSP_TRAILING_BITS):
        payload_type, offset = _decode_sei_number(rbsp, offset)
        payload_size, offset = _decode_sei_number(rbsp, offset)
        if offset + payload_size > len(rbsp):
            return
        yield SeiMessage(payload_type, rbsp[offset : offset + payload_size])
        offset += payload_size


def _encode_sei_number(value: int) -> bytes:
    return b"\xff" * (value // 255) + bytes([value % 255])


def _decode_sei_number(rbsp: bytes, offset: int) -> tuple[int, int]:
    """Return the value and the offset after it, which is past the end if it is truncated."""
    value = 0
    for index in range(offset, len(rbsp)):
        value += rbsp[index]
        if rbsp[index] != 255:
            return value, index + 1
    return value, len(rbsp) + 1
