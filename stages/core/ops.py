"""Tensor operations that have a faster implementation on a CPU than PyTorch's own."""

from collections.abc import Sequence

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor


def is_eager_on_cpu(values: Tensor) -> bool:
    """Return whether OpenCV or a branch may read `values`: on a CPU, and outside a trace."""
    return values.is_cpu and not torch.compiler.is_compiling()


def resize_bilinear(planes: Tensor, size: Sequence[int]) -> Tensor:
    """Resize (batch, channels, height, width) bilinearly to `size`, which is (height, width).

    Halving the size gives the Haar low band.
    """
    if not is_eager_on_cpu(planes) or planes.requires_grad:
        return F.interpolate(planes, tuple(size), mode="bilinear")
    # OpenCV is five times faster.
    output = planes.new_empty(*planes.shape[:2], *size)
    plane_pairs = zip(planes.flatten(0, 1).numpy(), output.flatten(0, 1).numpy(), strict=True)
    for input_plane, output_plane in plane_pairs:
        cv2.resize(input_plane, (size[1], size[0]), output_plane)
    return output


def to_uint8(values: Tensor, gain: float = 255, offset: float = 0) -> Tensor:
    """Return `values * gain + offset`, rounded and saturated to uint8."""
    if is_eager_on_cpu(values):  # This takes one pass instead of four.
        rows = values.detach().reshape(len(values), -1).numpy()
        output = cv2.addWeighted(rows, gain, rows, 0, offset, dtype=cv2.CV_8U)
        return torch.from_numpy(output).view(values.shape)
    return torch.add(offset + 0.5, values, alpha=gain).clamp_(0, 255).to(torch.uint8)
