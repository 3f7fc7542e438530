"""Quaternions and Haar wavelets. Components and bands lie along dimension 1."""

import torch
import torch.nn.functional as F
from torch import Tensor


def multiply_quaternions(left: Tensor, right: Tensor) -> Tensor:
    """Return the Hamilton product of two (batch, 4, ...) quaternion tensors."""
    a, b, c, d = left.unbind(1)
    w, x, y, z = right.unbind(1)
    components = [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    ]
    return torch.stack(components, dim=1)


def _apply_hadamard(cells: Tensor) -> Tensor:
    """Apply the orthonormal 4-point Hadamard transform, which is its own inverse."""
    a, b, c, d = cells.unflatten(1, (-1, 4)).unbind(2)
    top_sum = a + b
    top_difference = a - b
    bottom_sum = c + d
    bottom_difference = c - d
    bands = [
        top_sum + bottom_sum,
        top_difference + bottom_difference,
        top_sum - bottom_sum,
        top_difference - bottom_difference,
    ]
    return torch.stack(bands, 2).flatten(1, 2) / 2


def apply_haar(planes: Tensor) -> Tensor:
    """Split each plane into a low band and three detail bands, at half resolution."""
    return _apply_hadamard(F.pixel_unshuffle(planes, 2))


def apply_inverse_haar(bands: Tensor) -> Tensor:
    """Reconstruct the planes from the `bands` of `apply_haar`."""
    return F.pixel_shuffle(_apply_hadamard(bands), 2)
