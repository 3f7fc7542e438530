"""Separable filters of a (1, 1, height, width) plane. They repeat its edge."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stages.core.ops import is_eager_on_cpu


def blur_plane(plane: Tensor, radius: int) -> Tensor:
    """Return the mean of the square window of `radius` around each pixel."""
    side = 2 * radius + 1
    if is_eager_on_cpu(plane):
        taps = np.full(side, 1 / side, np.float32)
        array = plane[0, 0].numpy()
        blurred = cv2.sepFilter2D(array, -1, taps, taps, borderType=cv2.BORDER_REPLICATE)
        return torch.from_numpy(blurred)[None, None]
    padded = F.pad(plane, 4 * [radius], mode="replicate")
    return F.avg_pool2d(F.avg_pool2d(padded, (side, 1), 1), (1, side), 1)


def dilate_plane(plane: Tensor, radius: int) -> Tensor:
    """Return the maximum of the square window of `radius` around each pixel."""
    side = 2 * radius + 1
    if is_eager_on_cpu(plane):
        return _apply_morphology(plane, cv2.MORPH_DILATE, side)
    return F.max_pool2d(F.max_pool2d(plane, (side, 1), 1, (radius, 0)), (1, side), 1, (0, radius))


def erode_plane(plane: Tensor, radius: int) -> Tensor:
    """Return the minimum of the square window of `radius` around each pixel."""
    if is_eager_on_cpu(plane):
        return _apply_morphology(plane, cv2.MORPH_ERODE, 2 * radius + 1)
    return -dilate_plane(-plane, radius)


def _apply_morphology(plane: Tensor, operation: int, side: int) -> Tensor:
    window = np.ones((side, side), np.uint8)
    return torch.from_numpy(cv2.morphologyEx(plane[0, 0].numpy(), operation, window))[None, None]
