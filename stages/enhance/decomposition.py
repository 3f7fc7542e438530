"""Quaternion Retinex: an image is the imaginary part of reflectance ⊗ illumination."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stages.enhance.algebra import apply_haar, apply_inverse_haar, multiply_quaternions

HAAR_BAND_COUNT = 32  # Four Haar bands of two quaternions.

Compose = Callable[[Tensor], Tensor]
"""Maps a pair (the reflectance and illumination quaternions, in eight planes) to RGB."""


def compute_initial_pair(color: Tensor) -> Tensor:
    """Return the pair (0, color / max) and (max, 0, 0, 0), whose product is `color`."""
    brightness = color.amax(1, keepdim=True).clamp(min=1e-3)
    zeros = torch.zeros_like(color)
    return torch.cat([zeros[:, :1], color / brightness, brightness, zeros], 1)


def compose_quaternion(pair: Tensor) -> Tensor:
    """Return the RGB image of `pair`: the imaginary part of its Hamilton product."""
    return multiply_quaternions(*pair.chunk(2, dim=1))[:, 1:]


def compose_rgb(pair: Tensor) -> Tensor:
    """Return the per-channel product of `pair`, as the ablation baseline."""
    return (pair[:, 1:4] + pair[:, :1]) * (pair[:, 5:] + pair[:, 4:5])


def zero_parameters(layer: nn.Conv2d) -> nn.Conv2d:
    """Zero and return `layer`, so that a residual branch ending in it starts as the identity."""
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


class Decomposition(nn.Module):
    """Refines the initial pair on Haar bands, in two branches with channel cross-attention."""

    def __init__(self, width: int, wavelets: bool) -> None:
        super().__init__()
        self.split = apply_haar if wavelets else nn.PixelUnshuffle(2)
        self.join = apply_inverse_haar if wavelets else nn.PixelShuffle(2)
        # The two branches are the two groups of each convolution.
        self.encode = nn.Conv2d(HAAR_BAND_COUNT, 2 * width, 3, padding=1, groups=2)
        self.project = nn.Conv2d(2 * width, 6 * width, 1, groups=2)
        self.decode = zero_parameters(nn.Conv2d(2 * width, HAAR_BAND_COUNT, 3, padding=1, groups=2))

    def forward(self, color: Tensor, peak: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pair, and the Haar bands that are the wavelet gates' input."""
        pair = compute_initial_pair(color)
        # The paper initializes the real parts to zero. Here they carry exposure cues: the log of
        # the brightness, and the log of the maximum brightness in each cell.
        cues = (torch.cat([pair[:, 4:5], peak], 1) + 0.01).log() / 2 + 0.5
        bands = self.split(torch.cat([cues[:, :1], pair[:, 1:4] - 0.6, cues[:, 1:], color], 1))
        features = F.silu(self.encode(bands))
        query, key, value = self.project(features).flatten(2).unflatten(1, (2, 3, -1)).unbind(2)
        affinity = F.normalize(query, dim=-1) @ F.normalize(key.flip(1), dim=-1).mT
        attended = (4 * affinity).softmax(-1) @ value.flip(1)
        residual = self.join(self.decode(features + attended.reshape(features.shape)).float()) / 10
        return pair + residual, bands
