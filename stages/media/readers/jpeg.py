"""Decoding ordinary JPEG files with OpenCV, which unlike Pillow does it all without the GIL."""

import struct
from pathlib import Path

import cv2
import numpy as np

from stages.core.frame import MAX_PIXELS, MAX_SIDE
from stages.core.image import RgbImage

MAX_FILE_BYTES = 4 << 20
START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
START_OF_FRAME_MARKERS = (0xFFC0, 0xFFC1, 0xFFC2)


def read_plain_jpeg(path: Path) -> RgbImage | None:
    """Return the image as `read_image` does, or None for any file that needs its checks."""
    try:
        with path.open("rb") as file:
            if file.read(len(START_OF_IMAGE)) != START_OF_IMAGE:
                return None
            content = START_OF_IMAGE + file.read(MAX_FILE_BYTES)
        # OpenCV would fill the rest of a truncated image with gray.
        if not content.endswith(END_OF_IMAGE) or not _has_plain_header(content):
            return None
        image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
    except (OSError, struct.error, cv2.error):
        return None
    return None if image is None else np.asarray(image, np.uint8)


def _has_plain_header(content: bytes) -> bool:
    """Return whether the image has three 8-bit channels and a size within the limits."""
    offset = len(START_OF_IMAGE)
    while True:
        marker, length = struct.unpack_from(">HH", content, offset)
        if marker in START_OF_FRAME_MARKERS:
            break
        if marker >> 8 != 0xFF:
            return False
        offset += 2 + length
    bit_depth, height, width, channel_count = struct.unpack_from(">BHHB", content, offset + 4)
    is_within_limits = width * height <= MAX_PIXELS and max(width, height) <= MAX_SIDE
    return (bit_depth, channel_count) == (8, 3) and is_within_limits
