"""8-bit RGB images, and their conversion to tensors."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

RgbImage = NDArray[np.uint8]
"""An 8-bit RGB image, (height, width, 3)."""


def as_tensor(images: RgbImage) -> Tensor:
    """Return `images` as a tensor, which shares their memory if it is contiguous and writable."""
    return torch.from_numpy(np.require(images, requirements=["C", "W"]))


def tensor_to_chw_float(images: Tensor) -> Tensor:
    """Convert 0..255 values, (..., height, width, 3), to 0..1 float32, (..., 3, height, width)."""
    return images.movedim(-1, -3).contiguous().to(torch.float32, copy=True).div_(255)


def to_chw_float(images: RgbImage, device: torch.device | str = "cpu") -> Tensor:
    """Convert a uint8 array, (..., height, width, 3), to 0..1 float32, (..., 3, height, width)."""
    # Copying uint8 to the device transfers a quarter of the bytes of float32.
    return tensor_to_chw_float(as_tensor(images).to(device))
