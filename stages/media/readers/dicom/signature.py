"""Recognizing a DICOM file by its first bytes, without importing pydicom, which is slow."""

import re
from pathlib import Path

from stages.utils.errors import InputError, get_error_message

PREAMBLE_BYTES = 128
PREFIX = b"DICM"
_GROUP = rb"[\x02\x08\x10\x18\x20\x28]"
_VALUE_REPRESENTATION = rb"(?:AE|AS|CS|DA|DS|IS|LO|OB|PN|SH|SQ|TM|UI|UL|US)"
# A bare data set starts with an element of a low group, in one of the three encodings.
_FIRST_ELEMENT = re.compile(
    b"|".join(
        [
            _GROUP + rb"\x00...[\x00-\x03]\x00\x00",  # Implicit VR, with a length under 1,024.
            _GROUP + rb"\x00.." + _VALUE_REPRESENTATION,
            rb"\x00" + _GROUP + rb".." + _VALUE_REPRESENTATION,
        ]
    ),
    re.DOTALL,
)


def find_header_offset(path: Path) -> int | None:
    """Return the offset of the first data element in `path`, or None if it is not DICOM."""
    try:
        with path.open("rb") as file:
            start = file.read(PREAMBLE_BYTES + len(PREFIX))
    except OSError as error:
        raise InputError(f"cannot read {path}: {get_error_message(error)}") from error
    for prefix_offset in (PREAMBLE_BYTES, 0):
        if start.startswith(PREFIX, prefix_offset):
            return prefix_offset + len(PREFIX)
    return 0 if _FIRST_ELEMENT.match(start) else None


def is_dicom(path: Path) -> bool:
    """Return whether the file `path` is DICOM, with or without a preamble or an extension."""
    return find_header_offset(path) is not None
