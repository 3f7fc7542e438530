"""The sub-pixel layout, in which pixels pass from sr to draw.

Pixels are float32 on a 0..1 scale, shaped (batch, 3, scale², height, width) at the *input's*
height and width. Each plane is contiguous, so a per-position map broadcasts at full vector speed.
"""

from collections.abc import Sequence
from functools import reduce
from math import isqrt

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stages.core.image import RgbImage, as_tensor
from stages.core.ops import is_eager_on_cpu, to_uint8

SCALES = (4, 2, 1)


def get_scale(pixels: Tensor) -> int:
    """Return the upscaling factor of `pixels`, which are in the sub-pixel layout."""
    return isqrt(pixels.shape[2])


def to_subpixel(planes: Tensor, scale: int) -> Tensor:
    """Convert (batch, channels, height * scale, width * scale) to the sub-pixel layout."""
    return F.pixel_unshuffle(planes, scale).unflatten(1, (-1, scale * scale))


def convert_ground_truth(ground_truth: RgbImage, reference: Tensor) -> Tensor:
    """Convert `ground_truth` to the layout and device of `reference`, area-averaged to its size."""
    full_scale = len(ground_truth) // reference.shape[-2]
    # Rearranging is cheaper in uint8, and pooling is cheaper in the sub-pixel layout.
    planes = as_tensor(ground_truth).to(reference.device).movedim(-1, 0).contiguous()
    cells = fold_cells(planes[None], full_scale).unflatten(1, (3, -1))
    return pool_subpixels(cells.float().div_(255), get_scale(reference))


def from_subpixel(pixels: Tensor) -> Tensor:
    """Convert the sub-pixel layout to (batch, channels, height * scale, width * scale)."""
    return F.pixel_shuffle(pixels.flatten(1, 2), get_scale(pixels))


def pool_subpixels(values: Tensor, scale: int, dim: int = 2) -> Tensor:
    """Average the sub-pixels along `dim` down to scale², in pixels or in weights."""
    factor = isqrt(values.shape[dim]) // scale
    if factor == 1:
        return values
    cells = values.unflatten(dim, (scale, factor, scale, factor))
    # Adding slices is several times faster than a mean over two strided dimensions.
    row_sums = reduce(torch.add, cells.unbind(dim + 1))
    sums = reduce(torch.add, row_sums.unbind(dim + 2))
    return sums.flatten(dim, dim + 1) / factor**2


def list_scales(max_scale: int) -> tuple[int, ...]:
    """Return the scales up to `max_scale`, largest first."""
    return SCALES[SCALES.index(max_scale) :]


def fold_cells(planes: Tensor, stride: int) -> Tensor:
    """Move each `stride` x `stride` cell into channels, repeating the edge to fill a last cell."""
    if stride == 1:
        return planes
    height, width = planes.shape[-2:]
    if height % stride or width % stride:
        planes = F.pad(planes, (0, -width % stride, 0, -height % stride), mode="replicate")
    # This is twice as fast as `pixel_unshuffle` on a CPU.
    cells = planes.unflatten(3, (-1, stride)).unflatten(2, (-1, stride))
    return cells.permute(0, 1, 3, 5, 2, 4).flatten(1, 3)


def unfold_cells(planes: Tensor, stride: int, size: Sequence[int]) -> Tensor:
    """Invert `fold_cells` for planes whose original `size` is (height, width)."""
    if stride == 1:
        return planes
    cells = planes.unflatten(1, (-1, stride, stride)).permute(0, 1, 4, 2, 5, 3)
    return cells.flatten(4, 5).flatten(2, 3)[..., : size[0], : size[1]].contiguous()


def compute_block_means(pixels: Tensor) -> Tensor:
    """Average the sub-pixels of each input pixel, giving (batch, channels, height, width)."""
    return pixels[:, :, 0] if get_scale(pixels) == 1 else pixels.mean(2)


def get_center_subpixels(pixels: Tensor) -> Tensor:
    """Return a view of one sub-pixel at each block's center: (batch, channels, height, width)."""
    return pixels[:, :, pixels.shape[2] * 5 // 8]


def pixel_shuffle_uint8(planes: Tensor, gain: float = 255, offset: float = 0) -> Tensor:
    """Convert `planes` with `to_uint8`, and then shuffle them, which is cheaper in uint8.

    Takes (channels, scale², height, width), and returns (height * scale, width * scale, channels).
    """
    channels, subpixel_count, height, width = planes.shape
    scale = isqrt(subpixel_count)
    cells = to_uint8(planes, gain, offset).view(channels, scale, scale, height, width)
    if is_eager_on_cpu(planes) and channels * scale > 1:
        # This is four times faster than PyTorch's permuted copy.
        rows = np.empty((height, scale, width, scale * channels), np.uint8)
        cell_array = cells.numpy()
        for y in range(scale):
            row_planes = [cell_array[c, y, x] for x in range(scale) for c in range(channels)]
            cv2.merge(row_planes, rows[:, y])
        image = torch.from_numpy(rows)
    else:
        image = cells.permute(3, 1, 4, 2, 0).contiguous()
    return image.view(height * scale, width * scale, channels)


def to_rgb_image(pixels: Tensor) -> RgbImage:
    """Convert a batch of one in the sub-pixel layout to an 8-bit RGB image."""
    return pixel_shuffle_uint8(pixels[0]).cpu().numpy()
