"""Conversion between video frames and RGB, shared by inference, training and calibration."""

from typing import Any, NewType, TypeGuard, cast

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from stages.core.image import RgbImage
from stages.media.gamut import MAX_UINT16, convert_to_bt709, requires_conversion
from stages.utils.errors import InputError

# Values of ISO/IEC 23091-2, as FFmpeg's frames and codecs carry them.
BT709 = 1
BT601 = 6
UNSPECIFIED = 2
BT2020 = 9
MATRICES = {
    BT709: Colorspace.ITU709,
    4: Colorspace.FCC,
    5: Colorspace.ITU601,
    BT601: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
    BT2020: Colorspace.BT2020,
}
HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
LOG_TRANSFERS = {9: "log 100:1", 10: "log 316:1", 256: "V-Log"}
# The matrix is derived from the primaries. Those of BT.709 and BT.2020 give their own matrices.
CHROMATICITY_DERIVED_MATRIX = 12
UNSUPPORTED_MATRICES = {
    8: "YCgCo",
    10: "BT.2020 constant luminance",
    11: "SMPTE ST 2085",
    CHROMATICITY_DERIVED_MATRIX: "chromaticity-derived non-constant luminance",
    13: "chromaticity-derived constant luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
# swscale widens by a bit shift when it converts YUV to 16-bit RGB.
SWSCALE_WHITE_LEVEL = 255 << 8

# Without these two flags, swscale's RGB is 1.3 levels dark.
_TO_RGB = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


Yuv420Image = NewType("Yuv420Image", NDArray[np.uint8])
"""Concatenated limited-range 4:2:0 planes, of shape (height * 3 / 2, width).

The color matrix is the one that `get_default_matrix` returns for the size.
"""


def is_yuv420(image: RgbImage | Yuv420Image) -> TypeGuard[Yuv420Image]:
    """Return whether a color image holds 4:2:0 planes rather than RGB pixels."""
    return image.ndim == 2


def get_image_size(image: RgbImage | Yuv420Image) -> tuple[int, int]:
    """Return the (width, height) of an RGB or `Yuv420Image` image."""
    row_count, width = image.shape[:2]
    height = row_count * 2 // 3 if is_yuv420(image) else row_count
    return width, height


def split_yuv_planes(image: Yuv420Image) -> tuple[NDArray[np.uint8], ...]:
    """Return views of the Y, U and V planes of `image`."""
    width, height = get_image_size(image)
    return image[:height], *image[height:].reshape(2, height // 2, width // 2)


def as_video_frame(image: Yuv420Image) -> av.VideoFrame:
    """Wrap `image` in a frame with color tags, without copying it."""
    frame = av.VideoFrame.from_numpy_buffer(image, format="yuv420p")
    frame.colorspace = get_default_matrix(*get_image_size(image))
    frame.color_range = ColorRange.MPEG
    return frame


def get_default_matrix(width: int, height: int) -> int:
    """Return the matrix that players assume for untagged video: BT.709 for HD, BT.601 below."""
    return BT709 if width >= 1280 or height > 576 else BT601


class ColorConverter:
    """Keeps swscale's tables between frames. Use one for each stream and direction."""

    def __init__(self, is_approximate: bool = False) -> None:
        """With `is_approximate`, `to_rgb` is up to ten times faster, and about one level dark."""
        self._swscale = VideoReformatter()
        self._to_rgb_flags = Interpolation.BILINEAR if is_approximate else _TO_RGB

    def to_rgb(self, frame: av.VideoFrame) -> RgbImage:
        """Convert `frame` to uint8 RGB with BT.709 primaries, according to its colour tags.

        Raises:
            InputError: The frame is HDR, logarithmic, or uses an unsupported matrix.
        """
        transfer = frame.color_trc
        if transfer in HDR_TRANSFERS:
            raise InputError(
                f"the video is HDR ({HDR_TRANSFERS[transfer]}); tone-map it to SDR first"
            )
        if transfer in LOG_TRANSFERS:
            raise InputError(
                f"the video's transfer function is {LOG_TRANSFERS[transfer]}; "
                "convert it to BT.709 first"
            )
        primaries = frame.color_primaries
        if primaries == UNSPECIFIED and frame.colorspace == BT2020:
            primaries = BT2020
        # swscale itself converts the XYZ pixel formats to BT.709 primaries.
        if not requires_conversion(primaries, transfer) or frame.format.name.startswith("xyz"):
            return cast(RgbImage, self._reformat_frame(frame, "rgb24"))
        if frame.format.is_rgb and frame.format.components[0].bits <= 8:
            image = self._reformat_frame(frame, "rgb24").astype(np.uint16)
            return convert_to_bt709(image, 255, primaries, transfer)
        white_level = MAX_UINT16 if frame.format.is_rgb else SWSCALE_WHITE_LEVEL
        # The packed rgb48le would do too, but swscale gives it wrong chroma from 4:2:0.
        image = self._reformat_frame(frame, "gbrp16le")
        return convert_to_bt709(image, white_level, primaries, transfer)

    def _reformat_frame(self, frame: av.VideoFrame, pixel_format: str) -> NDArray[Any]:
        rgb = self._swscale.reformat(
            frame,
            format=pixel_format,
            src_colorspace=_select_matrix(frame),
            interpolation=self._to_rgb_flags,
            threads=1,
        )
        return rgb.to_ndarray()

    def to_yuv(self, image: RgbImage, matrix: int) -> av.VideoFrame:
        """Convert a uint8 RGB `image`, whose sides must be even, to limited-range 4:2:0."""
        return self._swscale.reformat(
            av.VideoFrame.from_numpy_buffer(image, format="rgb24"),
            format="yuv420p",
            dst_colorspace=MATRICES[matrix],
            dst_color_range=ColorRange.MPEG,
            interpolation=Interpolation.AREA,
            threads=1,
        )


def _select_matrix(frame: av.VideoFrame) -> Colorspace:
    matrix = frame.colorspace
    if matrix == CHROMATICITY_DERIVED_MATRIX and frame.color_primaries in (BT709, BT2020):
        matrix = frame.color_primaries
    if matrix in UNSUPPORTED_MATRICES and not frame.format.is_rgb:
        raise InputError(
            f"the video's colour matrix is {UNSUPPORTED_MATRICES[matrix]}, which is not "
            "supported; convert it to BT.709 first"
        )
    return MATRICES.get(matrix, MATRICES[get_default_matrix(frame.width, frame.height)])
