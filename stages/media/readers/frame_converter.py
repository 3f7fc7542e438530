"""Conversion of decoded frames to RGB images as they are displayed: cropped and upright."""

import struct
import sys
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np

from stages.core.image import RgbImage
from stages.media.colorspace import UNSPECIFIED, ColorConverter, get_default_matrix
from stages.utils.errors import InputError

MAX_SUBSAMPLING = 4
# The AVStereo3DType values that put two views into one stream of frames.
STEREO_LAYOUTS = {
    1: "side by side",
    2: "top and bottom",
    3: "frame sequence",
    4: "checkerboard",
    5: "side by side, quincunx",
    6: "interleaved rows",
    7: "interleaved columns",
}


class Crop(NamedTuple):
    """The number of pixels to remove from each edge."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


class PreparedFrame(NamedTuple):
    """A decoded frame with the stream's geometry as it was at that frame."""

    frame: av.VideoFrame
    remaining_crop: Crop
    pixel_aspect: Fraction
    """Of the upright image."""


class FrameConverter:
    """Converts the frames of one stream. Create it before the first packet is decoded.

    `convert_frame` does not use the stream, so another thread may call it once that is closed.
    """

    def __init__(self, stream: av.VideoStream, is_approximate: bool = False) -> None:
        self._codec = codec = stream.codec_context
        self._converter = ColorConverter(is_approximate)
        self._orientation: _Orientation | None = None
        side_data = codec.coded_side_data
        _reject_stereo(side_data.get("stereo_3d"))
        self._crop = Crop(*struct.unpack_from("<4I", side_data.get("frame_cropping", bytes(16))))
        self._coded_aspect = (stream.sample_aspect_ratio or 1) * Fraction(1)
        self._has_container_aspect = stream.sample_aspect_ratio != codec.sample_aspect_ratio
        self._upright_aspect = self._coded_aspect

    def prepare_frame(self, frame: av.VideoFrame) -> PreparedFrame:
        """Take the next frame in presentation order, and crop it in place. No pixel is touched.

        Raises:
            InputError: The frame holds two stereoscopic views.
        """
        if self._orientation is None or frame.key_frame:
            self._update_geometry(frame)
        return PreparedFrame(frame, _crop_in_place(frame, self._crop), self._upright_aspect)

    def convert_frame(self, prepared: PreparedFrame) -> RgbImage:
        """Return the frame as uint8 RGB of shape (height, width, 3)."""
        assert self._orientation
        frame, crop, _ = prepared
        rows = slice(crop.top, frame.height - crop.bottom)
        columns = slice(crop.left, frame.width - crop.right)
        return self._orientation.orient_image(self._converter.to_rgb(frame)[rows, columns])

    def _update_geometry(self, frame: av.VideoFrame) -> None:
        stereo = frame.side_data.get("STEREO3D")
        _reject_stereo(bytes(stereo) if stereo else None)
        self._orientation = self._orientation or _Orientation(frame)
        # A stream that was joined between key frames had no aspect ratio when it was opened.
        codec = self._codec
        is_current = (codec.width, codec.height) == (frame.width, frame.height)
        if is_current and codec.sample_aspect_ratio and not self._has_container_aspect:
            self._coded_aspect = codec.sample_aspect_ratio * Fraction(1)
        is_transposed = self._orientation.transposed
        self._upright_aspect = 1 / self._coded_aspect if is_transposed else self._coded_aspect


def _crop_in_place(frame: av.VideoFrame, crop: Crop) -> Crop:
    """Crop whole chroma samples, so that no border is interpolated inwards. Return the rest."""
    fits = crop.top + crop.bottom < frame.height and crop.left + crop.right < frame.width
    if not (any(crop) and fits):
        return Crop()
    x_step = MAX_SUBSAMPLING // frame.format.chroma_width(MAX_SUBSAMPLING)
    y_step = MAX_SUBSAMPLING // frame.format.chroma_height(MAX_SUBSAMPLING)
    if x_step == y_step == 1:
        return crop
    if frame.colorspace == UNSPECIFIED:  # The default depends on the coded size.
        frame.colorspace = get_default_matrix(frame.width, frame.height)
    rest = Crop(crop.top % y_step, crop.bottom % y_step, crop.left % x_step, crop.right % x_step)
    frame.crop_top = crop.top - rest.top
    frame.crop_bottom = crop.bottom - rest.bottom
    frame.crop_left = crop.left - rest.left
    frame.crop_right = crop.right - rest.right
    frame.apply_cropping(unaligned=True)
    return rest


def _reject_stereo(side_data: bytes | None) -> None:
    """Raise InputError if `side_data`, an AVStereo3D structure, describes two packed views."""
    if side_data and (layout := STEREO_LAYOUTS.get(int.from_bytes(side_data[:4], sys.byteorder))):
        raise InputError(
            f"the video is stereoscopic ({layout}), which is not supported. Extract one view "
            "first; for side by side, use ffmpeg -i IN -vf stereo3d=sbsl:ml,sidedata=delete OUT.mp4"
        )


class _Orientation:
    """The rotation, in multiples of 90 degrees, and the flips of a display matrix."""

    def __init__(self, frame: av.VideoFrame) -> None:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), "i4")[:5] if matrix else (1, 0, 0, 0, 1)
        self.transposed = bool(abs(b) > abs(a))
        self.x_step, self.y_step = (
            -1 if coefficient < 0 else 1 for coefficient in ((c, b) if self.transposed else (a, d))
        )

    def orient_image(self, image: RgbImage) -> RgbImage:
        transposed = image.swapaxes(0, 1) if self.transposed else image
        return np.ascontiguousarray(transposed[:: self.y_step, :: self.x_step])
