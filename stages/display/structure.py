"""Structure enhancement: a cored band-pass boost of luma, computed at the input's size."""

from typing import NamedTuple

import torch
from torch import Tensor

from stages.display.filters import blur_plane, dilate_plane, erode_plane

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
# The radius of the largest structure is this fraction of the frame's shorter side.
RADIUS_FRACTION = 1 / 110
MIN_RADIUS = 2
MAX_DETAIL_GAIN = 2.5
# The gain is halved where a window's range is this offset plus this fraction of its minimum, as at
# a highlight, an instrument or the rim.
EDGE_RANGE_OFFSET = 20 / 255
EDGE_RANGE_FRACTION = 0.2
# A valley or a ridge may grow by this multiple of its own depth. A step edge has no such depth.
MAX_DEPTH_GAIN = 1.5
MAX_OVERSHOOT = 12 / 255  # Also limits that growth, and falls with the gain at an edge.
NOISE_SAMPLES_PER_SIDE = 64
# The coring threshold is the larger of two estimates. Each is a multiple of a mean magnitude, whose
# terms are limited so that edges have little effect. The residual of smoothing measures white
# noise. Compression removes that, and leaves noise that only the detail band shows.
RESIDUAL_FACTOR = 0.85
MAX_RESIDUAL = 10 / 255
DETAIL_FACTOR = 1.8
MAX_DETAIL = 1.2 / 255
MIN_CORING_THRESHOLD = 0.5 / 255  # Covers the steps of 8-bit quantization.
# The fraction of the squared reconstruction error that is assumed to lie in the boosted band.
BAND_ERROR_FRACTION = 0.05


class LocalStatistics(NamedTuple):
    """Filters of luma, each (1, 1, height, width). All but `smooth` are filters of `smooth`."""

    smooth: Tensor
    near_minimum: Tensor
    """This and `near_maximum` are of a 3x3 window. The rest are of the structure's radius."""
    near_maximum: Tensor
    mean: Tensor
    minimum: Tensor
    maximum: Tensor
    opening: Tensor
    closing: Tensor


class Structure(NamedTuple):
    """Maps of shape (1, 1, height, width). The first three are interpolated to each sub-pixel."""

    boost: Tensor
    """The value to add to luma."""
    lower_limit: Tensor
    """The luma under which the boost may not take a pixel."""
    upper_limit: Tensor
    """The luma over which it may not."""
    error_gain: Tensor
    """The factor by which the boost scales squared error."""


def compute_block_luma(pixels: Tensor) -> Tensor:
    """Return the mean luma of each input pixel's block: (1, 1, height, width)."""
    subpixel_count = pixels.shape[2]
    # A matrix product takes one pass over the pixels.
    weights = [
        pixels.new_full([subpixel_count], weight / subpixel_count) for weight in LUMA_WEIGHTS
    ]
    luma = torch.cat(weights)[None] @ pixels.reshape(3 * subpixel_count, -1)
    return luma.view(1, 1, *pixels.shape[-2:])


def compute_local_statistics(luma: Tensor) -> LocalStatistics:
    """Filter `luma`, which is (1, 1, height, width), at a radius that suits its size."""
    radius = max(MIN_RADIUS, round(min(luma.shape[-2:]) * RADIUS_FRACTION))
    smooth = blur_plane(luma, 1)
    minimum = erode_plane(smooth, radius)
    maximum = dilate_plane(smooth, radius)
    return LocalStatistics(
        smooth=smooth,
        near_minimum=erode_plane(smooth, 1),
        near_maximum=dilate_plane(smooth, 1),
        mean=blur_plane(smooth, radius),
        minimum=minimum,
        maximum=maximum,
        opening=dilate_plane(minimum, radius),
        closing=erode_plane(maximum, radius),
    )


def estimate_coring_threshold(
    luma: Tensor, statistics: LocalStatistics, black_level: Tensor
) -> Tensor:
    """Return the magnitude of detail that the noise in the field of view explains, as a scalar."""
    row_step, column_step = (max(1, side // NOISE_SAMPLES_PER_SIDE) for side in luma.shape[-2:])
    luma, smooth, mean, black_level = (
        plane[..., ::row_step, ::column_step]
        for plane in (luma, statistics.smooth, statistics.mean, black_level)
    )
    is_foreground = smooth > 2 * black_level
    weights = is_foreground / is_foreground.sum().clamp(min=1)
    mean_residual = ((luma - smooth).abs().clamp(max=MAX_RESIDUAL) * weights).sum()
    mean_detail = ((smooth - mean).abs().clamp(max=MAX_DETAIL) * weights).sum()
    threshold = torch.maximum(RESIDUAL_FACTOR * mean_residual, DETAIL_FACTOR * mean_detail)
    return threshold.clamp(min=MIN_CORING_THRESHOLD)


def compute_structure(
    statistics: LocalStatistics, black_level: Tensor, threshold: Tensor, sharpen: Tensor
) -> Structure:
    """Return the maps for the scalar setting `sharpen`, with detail cored at `threshold`."""
    smooth = statistics.smooth
    detail = smooth - statistics.mean
    edge_range = EDGE_RANGE_OFFSET + EDGE_RANGE_FRACTION * statistics.minimum.abs()
    edge_weight = 1 / (1 + ((statistics.maximum - statistics.minimum) / edge_range) ** 4)
    coring = 1 - threshold / detail.abs().clamp(min=threshold)  # Soft thresholding, as a factor.
    gain = sharpen * MAX_DETAIL_GAIN * coring * edge_weight
    gain = torch.where(black_level < 1, gain, 0)
    # These are the top-hat transforms, which are zero beside a monotonic edge.
    valley_depth = statistics.closing - smooth
    ridge_height = smooth - statistics.opening
    max_overshoot = MAX_OVERSHOOT * edge_weight
    return Structure(
        boost=gain * detail,
        lower_limit=statistics.near_minimum
        - (MAX_DEPTH_GAIN * valley_depth).minimum(max_overshoot),
        upper_limit=statistics.near_maximum
        + (MAX_DEPTH_GAIN * ridge_height).minimum(max_overshoot),
        error_gain=1 + BAND_ERROR_FRACTION * gain * (gain + 2),
    )
