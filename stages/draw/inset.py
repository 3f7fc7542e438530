"""The inset: a small map of the mask in a corner of the output."""

from functools import cache

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from stages.core.image import RgbImage
from stages.core.jit import Floats
from stages.draw.overlay import LINE_COLOR
from stages.draw.regions import get_cell_size, pool_cells
from stages.draw.yuv import compute_yuv_transform
from stages.media.colorspace import (
    Yuv420Image,
    get_default_matrix,
    get_image_size,
    is_yuv420,
    split_yuv_planes,
)
from stages.media.writers.label import Corner, get_corner_view

INSET_DIVISOR = 4  # The ratio of the output's sides to the inset's.
THUMBNAIL_GAIN = 0.7  # The gray thumbnail is dimmed, so that the mask stands out.
FRAME_LEVEL = 150  # The gray level of the line around the inset.
FRAME_WIDTH_FRACTION = 1 / 150  # Of the inset's shorter side.


def get_inset_size(width: int, height: int) -> tuple[int, int]:
    """Return the inset's (width, height), both even, for an output of `width` by `height`."""
    return width // INSET_DIVISOR // 2 * 2, height // INSET_DIVISOR // 2 * 2


def draw_inset(
    image: RgbImage | Yuv420Image,
    source: RgbImage,
    blocks: NDArray[np.bool_],
    corner: Corner,
    opacity: float,
) -> None:
    """Draw the mask `blocks` over a gray thumbnail of `source`, in `corner` of `image`."""
    image_size = get_image_size(image)
    width, height = get_inset_size(*image_size)
    if not width or not height:
        return
    inset = _render_inset(source, blocks, (width, height), opacity)
    if not is_yuv420(image):
        get_corner_view(image, corner, inset.shape)[:] = inset
        return
    converted = cv2.transform(inset, _get_byte_transform(get_default_matrix(*image_size)))
    subsampled = cv2.resize(converted, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    inset_planes = (converted[..., 0], subsampled[..., 1], subsampled[..., 2])
    for plane, inset_plane in zip(split_yuv_planes(image), inset_planes, strict=True):
        get_corner_view(plane, corner, inset_plane.shape)[:] = inset_plane


@cache
def _get_byte_transform(colorspace: int) -> Floats:
    """Return the result of `compute_yuv_transform` for RGB in 0..255."""
    return (compute_yuv_transform(colorspace) / torch.tensor([255, 255, 255, 1])).numpy()


def _render_inset(
    source: RgbImage, blocks: NDArray[np.bool_], size: tuple[int, int], opacity: float
) -> RgbImage:
    """Return the inset as uint8 RGB. `size` is its (width, height)."""
    thumbnail = cv2.cvtColor(cv2.resize(source, size), cv2.COLOR_RGB2GRAY)
    gray = cv2.convertScaleAbs(thumbnail, alpha=THUMBNAIL_GAIN)
    # A cell is no smaller than a pixel of the inset, so that resizing skips no masked block.
    cell_size = max(get_cell_size(*blocks.shape), -(-blocks.shape[1] // size[0]))
    with torch.no_grad():
        cells = pool_cells(torch.from_numpy(blocks), cell_size).numpy()
    alpha = cv2.resize(cells * np.float32(opacity), size)
    channels = [
        cv2.blendLinear(np.full_like(gray, round(255 * min(value, 1))), gray, alpha, 1 - alpha)
        for value in LINE_COLOR
    ]
    frame_width = max(1, round(min(size) * FRAME_WIDTH_FRACTION))
    inset = np.asarray(cv2.merge(channels), np.uint8)
    # The line is added to the map rather than replacing it, so that it hides no masked block.
    for edge in (np.s_[:frame_width], np.s_[-frame_width:]):
        for view in (inset[edge], inset[:, edge]):
            np.maximum(view, FRAME_LEVEL, out=view)
    return inset
