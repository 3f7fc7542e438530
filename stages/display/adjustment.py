"""Applies both display controls to pixels, as one factor for all channels, which keeps the hue."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.core.subpixel import get_scale, to_subpixel
from stages.display.border import compute_foreground_weight
from stages.display.shadows import MIN_LEVEL, compute_shadow_gain
from stages.display.structure import LUMA_WEIGHTS, Structure

MAX_RELATIVE_BOOST = 0.3  # As a fraction of a pixel's luma.


def adjust_pixels(
    pixels: Tensor, black_level: Tensor, shadow_lift: Tensor, structure: Structure | None
) -> Tensor:
    """Return `pixels`, which are in the sub-pixel layout, sharpened and then lifted.

    Args:
        black_level: (1, 1, height, width); see `stages.display.border`.
        shadow_lift: The setting, as a scalar.
        structure: None leaves out the sharpening.
    """
    peak = pixels.amax(1, keepdim=True)
    weight = compute_foreground_weight(peak, black_level[:, :, None])
    if structure is None:
        return pixels * compute_shadow_gain(peak, weight * shadow_lift)
    factor = 1 + weight * _compute_relative_boost(pixels, peak, structure)
    return pixels * (factor * compute_shadow_gain(peak * factor, weight * shadow_lift))


def _compute_relative_boost(pixels: Tensor, peak: Tensor, structure: Structure) -> Tensor:
    scale = get_scale(pixels)
    maps = F.interpolate(torch.cat(structure[:3], 1), scale_factor=scale, mode="bilinear")
    boost, lower_limit, upper_limit = to_subpixel(maps, scale).split(1, dim=1)
    red, green, blue = pixels.split(1, dim=1)
    red_weight, green_weight, blue_weight = LUMA_WEIGHTS
    luma = red_weight * red + green_weight * green + blue_weight * blue
    boost = boost.clamp((lower_limit - luma).clamp(max=0), (upper_limit - luma).clamp(min=0))
    relative_boost = boost / luma.clamp(min=MIN_LEVEL)
    # Clipping the brightest channel would change the hue.
    headroom = (1 / peak.clamp(min=MIN_LEVEL) - 1).clamp(0, MAX_RELATIVE_BOOST)
    return torch.minimum(relative_boost.clamp(min=-MAX_RELATIVE_BOOST), headroom)
