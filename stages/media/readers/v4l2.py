"""Colour and field order of a V4L2 device, which its driver states and FFmpeg does not pass on."""

import ctypes
import os
import sys
from contextlib import suppress

import av
from av.video.reformatter import ChromaLocation, ColorRange

from stages.media.colorspace import BT601, BT709, BT2020, UNSPECIFIED

# The constants and structures of linux/videodev2.h.
BUF_TYPE_VIDEO_CAPTURE = 1
COLORSPACE_JPEG = 7
COLORSPACE_BT2020 = 10
QUANTIZATION_DEFAULT = 0
QUANTIZATION_FULL_RANGE = 1
FIELD_INTERLACED = 4
FIELD_INTERLACED_TB = 8
FIELD_INTERLACED_BT = 9
XFER_FUNC_SMPTE2084 = 7
# ISO/IEC 23091-2 matrices by `ycbcr_enc`, and by `colorspace` where that is the default. Any
# other is BT.601, at every frame size.
MATRIX_BY_ENCODING = {1: BT601, 2: BT709, 3: BT601, 4: BT709, 5: BT601, 6: BT2020, 7: 10, 8: 7}
MATRIX_BY_COLORSPACE = {2: 7, 3: BT709, COLORSPACE_BT2020: BT2020, 12: BT709}
PRIMARIES_BY_COLORSPACE = {COLORSPACE_BT2020: BT2020, 12: 11}

# FFmpeg's values.
TOP_FIELD_FIRST = 2
BOTTOM_FIELD_FIRST = 3
PQ_TRANSFER = 16
NTSC_HEIGHTS = (480, 486)


class PixelFormat(ctypes.Structure):
    """This is `struct v4l2_pix_format`."""

    _fields_ = [
        (name, ctypes.c_uint32)
        for name in (
            *("width", "height", "pixelformat", "field", "bytesperline", "sizeimage"),
            *("colorspace", "priv", "flags", "ycbcr_enc", "quantization", "xfer_func"),
        )
    ]


class _FormatUnion(ctypes.Union):
    _fields_ = (
        ("pix", PixelFormat),
        ("raw_data", ctypes.c_uint8 * 200),
        ("alignment", ctypes.c_void_p),  # Other members hold pointers.
    )


class _Format(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint32), ("fmt", _FormatUnion))


VIDIOC_G_FMT = 3 << 30 | ctypes.sizeof(_Format) << 16 | ord("V") << 8 | 4


def query_pixel_format(path: str) -> PixelFormat:
    """Return the current format of the device at `path`, or V4L2's defaults if it gives none."""
    request = _Format(type=BUF_TYPE_VIDEO_CAPTURE)
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                fcntl.ioctl(descriptor, VIDIOC_G_FMT, request)
            finally:
                os.close(descriptor)
    return request.fmt.pix


def apply_pixel_format(codec: av.VideoCodecContext, pixel_format: PixelFormat) -> None:
    """Tag an uncompressed stream's decoder with what the driver states. Others tag themselves."""
    if codec.name != "rawvideo":
        return
    if pixel_format.field == FIELD_INTERLACED:
        is_ntsc = codec.height in NTSC_HEIGHTS
        codec.field_order = BOTTOM_FIELD_FIRST if is_ntsc else TOP_FIELD_FIRST
    elif pixel_format.field == FIELD_INTERLACED_TB:
        codec.field_order = TOP_FIELD_FIRST
    elif pixel_format.field == FIELD_INTERLACED_BT:
        codec.field_order = BOTTOM_FIELD_FIRST
    colorspace = pixel_format.colorspace
    codec.color_primaries = PRIMARIES_BY_COLORSPACE.get(colorspace, UNSPECIFIED)
    if pixel_format.xfer_func == XFER_FUNC_SMPTE2084:
        codec.color_trc = PQ_TRANSFER
    if codec.format is None or codec.format.is_rgb or len(codec.format.components) < 3:
        return
    default_matrix = MATRIX_BY_COLORSPACE.get(colorspace, BT601)
    codec.colorspace = MATRIX_BY_ENCODING.get(pixel_format.ycbcr_enc, default_matrix)
    is_full_range = pixel_format.quantization == QUANTIZATION_FULL_RANGE or (
        pixel_format.quantization == QUANTIZATION_DEFAULT and colorspace == COLORSPACE_JPEG
    )
    codec.color_range = ColorRange.JPEG if is_full_range else ColorRange.MPEG
    codec.chroma_sample_location = ChromaLocation.LEFT
