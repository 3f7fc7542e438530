"""UnCapsTSR's losses, none of which needs ground truth.

Images are (batch, 3, height, width) in [0, 1]. `sr` is the 4x output for the input `lr`.
"""

from collections.abc import Iterable
from itertools import product
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.core.subpixel import to_subpixel

ColorLossResolution = Literal["output", "input"]
Distance = Literal["absolute", "squared"]
BTV_LAMBDA = 1e-2
BTV_EPSILON = 1e-8
GRID_REGION = 8  # input pixels


def compute_color_loss(sr: Tensor, lr: Tensor, size: ColorLossResolution) -> Tensor:
    """Return the L1 distance between `sr` and `lr`, at the resolution that `size` names.

    At output resolution, as in the paper, it also pulls every edge toward bicubic blur.
    """
    if size == "output":
        return F.l1_loss(sr, F.interpolate(lr, scale_factor=4, mode="bicubic"))
    return F.l1_loss(F.interpolate(sr, lr.shape[-2:], mode="bicubic", antialias=True), lr)


def compute_grid_loss(sr: Tensor, lr: Tensor) -> Tensor:
    """Penalize checkerboard artifacts.

    They are the sub-pixel pattern that all 4x4 blocks of a region share, after the bicubic upscale
    of `lr` is subtracted.
    """
    residual = to_subpixel(sr - F.interpolate(lr, scale_factor=4, mode="bicubic"), 4)
    pattern = F.avg_pool2d(residual.flatten(1, 2), GRID_REGION).unflatten(1, (3, -1))
    return (pattern - pattern.mean(2, keepdim=True)).abs().mean()


def compute_gan_loss(scores: Tensor, target: float, distance: Distance) -> Tensor:
    """Return the mean absolute or squared distance of discriminator `scores` from `target`."""
    exponent = 1 if distance == "absolute" else 2
    return (scores - target).abs().pow(exponent).mean()


def compute_texture_loss(generated: Iterable[Tensor], real: Iterable[Tensor]) -> Tensor:
    """Return the distance between Gram matrices of feature maps, summed over the layers.

    Each matrix covers a whole batch, because the images are unpaired.
    """
    distances = [
        (_compute_gram_matrix(a) - _compute_gram_matrix(b)).square().sum()
        for a, b in zip(generated, real, strict=True)
    ]
    return torch.stack(distances).sum()


def _compute_gram_matrix(features: Tensor) -> Tensor:
    rows = features.movedim(1, -1).flatten(0, 2)
    return (rows.T @ rows).float() / len(rows)


def compute_bilateral_total_variation(sr: Tensor, radius: int) -> Tensor:
    """Return the bilateral total variation of `sr` (the paper's equation 10).

    Opposite shifts give the same sum, so only one of each pair is computed.
    """
    height, width = sr.shape[-2:]

    def crop_shifted(y: int, x: int) -> Tensor:
        return sr[..., radius + y : height - radius + y, radius + x : width - radius + x]

    all_shifts = product(range(-radius, radius + 1), repeat=2)
    shifts = [shift for shift in all_shifts if shift > (0, 0)]
    magnitudes = [
        ((crop_shifted(0, 0) - crop_shifted(*shift)).square() + BTV_EPSILON).sqrt().mean()
        for shift in shifts
    ]
    return 2 * BTV_LAMBDA * torch.stack(magnitudes).sum()
