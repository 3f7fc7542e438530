"""Access to a decoded frame's brightness without converting the frame."""

from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

# The byte offset of the first luma or green sample, and the distance between samples.
PACKED_LAYOUTS = {
    "gray": (0, 1),
    "yuyv422": (0, 2),
    "uyvy422": (1, 2),
    **dict.fromkeys(("rgb24", "bgr24"), (1, 3)),
    **dict.fromkeys(("rgba", "bgra", "rgb0", "bgr0"), (1, 4)),
    **dict.fromkeys(("argb", "abgr", "0rgb", "0bgr"), (2, 4)),
}


def get_luma(frame: av.VideoFrame) -> tuple[NDArray[Any], int]:
    """Return the luma or green samples, of shape (height, width), and their bit depth.

    The array is a view of `frame`, except for rare pixel formats.
    """
    pixel_format = frame.format
    name = pixel_format.name
    plane = frame.planes[0]
    is_supported = name in PACKED_LAYOUTS or (
        name.startswith(("yuv", "nv", "gbrp", "p0")) and "f" not in name and not name.endswith("be")
    )
    if not is_supported or plane.line_size < 0:
        return frame.to_ndarray(format="gray"), 8
    bit_depth = 8 if name in PACKED_LAYOUTS else pixel_format.components[0].bits
    if name.startswith("p0") or "msb" in name:  # These fill the most significant bits.
        bit_depth = 16
    dtype = np.dtype("u1" if bit_depth == 8 else "<u2")
    offset, step = PACKED_LAYOUTS.get(name, (0, dtype.itemsize))
    shape = (frame.height, frame.width)
    luma = np.ndarray(shape, dtype, memoryview(plane), offset, (plane.line_size, step))
    return luma, bit_depth
