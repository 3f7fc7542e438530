"""CPU kernels that compute the structure maps, and apply both controls, in one pass each."""

import numpy as np
import torch
from torch import Tensor

from stages.core.jit import Floats, compile_kernel, run_in_strips, unsigned
from stages.core.subpixel import get_scale
from stages.display.adjustment import MAX_RELATIVE_BOOST
from stages.display.shadows import (
    KNEE_RADIUS,
    LOWER_KNEE,
    MIDTONE_SLOPE,
    MIN_LEVEL,
    SHADOW_SLOPE,
    UPPER_KNEE,
)
from stages.display.structure import (
    BAND_ERROR_FRACTION,
    EDGE_RANGE_FRACTION,
    EDGE_RANGE_OFFSET,
    LUMA_WEIGHTS,
    MAX_DEPTH_GAIN,
    MAX_DETAIL_GAIN,
    MAX_OVERSHOOT,
    LocalStatistics,
    Structure,
)

ZERO = np.float32(0)
ONE = np.float32(1)
RED_WEIGHT, GREEN_WEIGHT, BLUE_WEIGHT = map(np.float32, LUMA_WEIGHTS)


def compute_structure_fused(
    statistics: LocalStatistics, black_level: Tensor, threshold: Tensor, sharpen: Tensor
) -> Structure:
    """Return the result of `compute_structure`."""
    structure = Structure(*(torch.empty(black_level.shape) for _ in Structure._fields))
    run_in_strips(
        _compute_structure_rows,
        black_level.shape[-2],
        tuple(map(_as_array, statistics)),
        _as_array(black_level),
        tuple(map(_as_array, structure)),
        np.float32(threshold.item()),
        np.float32(sharpen.item() * MAX_DETAIL_GAIN),
    )
    return structure


def adjust_pixels_fused(
    pixels: Tensor, black_level: Tensor, shadow_lift: Tensor, structure: Structure | None
) -> Tensor:
    """Return the result of `adjust_pixels` for a batch of one."""
    output = torch.empty(pixels.shape)
    planes = (black_level, *(structure[:3] if structure else 3 * [black_level]))
    run_in_strips(
        _adjust_rows,
        pixels.shape[-2],
        pixels[0].contiguous().numpy(),
        output[0].numpy(),
        *map(_as_array, planes),
        get_scale(pixels),
        np.float32(shadow_lift.item()),
        structure is not None,
    )
    return output


def _as_array(plane: Tensor) -> Floats:
    return plane[0, 0].contiguous().numpy()


@compile_kernel
def _compute_structure_rows(
    start: int,
    stop: int,
    statistics: tuple[Floats, ...],
    black_level: Floats,
    structure: tuple[Floats, ...],
    threshold: np.float32,
    max_gain: np.float32,
) -> None:
    smooth, near_minimum, near_maximum, mean, minimum, maximum, opening, closing = statistics
    boost, lower_limit, upper_limit, error_gain = structure
    width = smooth.shape[1]
    depth_gain = np.float32(MAX_DEPTH_GAIN)
    max_overshoot = np.float32(MAX_OVERSHOOT)
    edge_weights = np.empty(width, np.float32)
    gains = np.empty(width, np.float32)
    for row in range(start, stop):
        y = unsigned(row)
        for x in range(width):
            edge_range = np.float32(EDGE_RANGE_FRACTION) * abs(minimum[y, x])
            edge = (maximum[y, x] - minimum[y, x]) / (np.float32(EDGE_RANGE_OFFSET) + edge_range)
            edge_weights[x] = ONE / (ONE + edge * edge * edge * edge)
        for x in range(width):
            coring = ONE - threshold / max(abs(smooth[y, x] - mean[y, x]), threshold)
            gains[x] = max_gain * coring * edge_weights[x] if black_level[y, x] < ONE else ZERO
        for x in range(width):
            boost[y, x] = gains[x] * (smooth[y, x] - mean[y, x])
        for x in range(width):
            band_gain = gains[x] * (gains[x] + np.float32(2))
            error_gain[y, x] = ONE + np.float32(BAND_ERROR_FRACTION) * band_gain
        for x in range(width):
            overshoot = depth_gain * (closing[y, x] - smooth[y, x])
            lower_limit[y, x] = near_minimum[y, x] - min(overshoot, max_overshoot * edge_weights[x])
        for x in range(width):
            overshoot = depth_gain * (smooth[y, x] - opening[y, x])
            upper_limit[y, x] = near_maximum[y, x] + min(overshoot, max_overshoot * edge_weights[x])


@compile_kernel
def _adjust_rows(
    start: int,
    stop: int,
    pixels: Floats,
    output: Floats,
    black_level: Floats,
    boost: Floats,
    lower_limit: Floats,
    upper_limit: Floats,
    scale: int,
    shadow_lift: np.float32,
    has_structure: bool,
) -> None:
    """Adjust the rows from `start` to `stop`. Without `has_structure`, its maps are not read."""
    width = pixels.shape[-1]
    peaks = np.empty(width, np.float32)
    weights = np.empty(width, np.float32)
    factors = np.empty(width, np.float32)
    map_rows = np.empty((3, width + 2), np.float32)
    # Finishing each plane before the next keeps the reads of memory sequential.
    for subpixel in range(scale * scale):
        row_offset = _get_subpixel_offset(subpixel // scale, scale)
        column_offset = _get_subpixel_offset(subpixel % scale, scale)
        for y in range(start, stop):
            black = black_level[y]
            red = pixels[0, subpixel, y]
            green = pixels[1, subpixel, y]
            blue = pixels[2, subpixel, y]
            for x in range(width):
                peak = max(red[x], green[x], blue[x])
                weight = (peak - black[x]) / (black[x] + np.float32(MIN_LEVEL))
                peaks[x] = peak
                weights[x] = min(max(weight, ZERO), ONE)
                factors[x] = ONE
            if has_structure:
                _interpolate_row(boost, y, row_offset, map_rows[0])
                _interpolate_row(lower_limit, y, row_offset, map_rows[1])
                _interpolate_row(upper_limit, y, row_offset, map_rows[2])
                _compute_relative_boosts(red, green, blue, map_rows, column_offset, factors)
                _convert_boosts_to_factors(peaks, weights, factors)
            if shadow_lift > 0:
                _apply_shadow_gain(peaks, weights, shadow_lift, factors)
            for channel in range(3):
                values = pixels[channel, subpixel, y]
                adjusted = output[channel, subpixel, y]
                for x in range(width):
                    adjusted[x] = values[x] * factors[x]


@compile_kernel
def _get_subpixel_offset(index: int, scale: int) -> np.float32:
    """Return the signed distance of a sub-pixel from its block's center, in input pixels."""
    return np.float32((index + 0.5) / scale - 0.5)


@compile_kernel
def _interpolate_row(plane: Floats, y: int, offset: np.float32, padded_row: Floats) -> None:
    """Write the row of `plane` at `y + offset`, with its first and last value repeated."""
    height, width = plane.shape
    row = plane[y]
    neighbor = plane[max(y - 1, 0) if offset < 0 else min(y + 1, height - 1)]
    weight = abs(offset)
    for x in range(width):
        padded_row[unsigned(x + 1)] = row[x] + weight * (neighbor[x] - row[x])
    padded_row[0] = padded_row[1]
    padded_row[width + 1] = padded_row[width]


@compile_kernel
def _compute_relative_boosts(
    red: Floats, green: Floats, blue: Floats, map_rows: Floats, offset: np.float32, boosts: Floats
) -> None:
    shift = 0 if offset < 0 else 2
    far_weight = abs(offset)
    near_weight = ONE - far_weight
    for x in range(len(boosts)):
        near = unsigned(x + 1)
        far = unsigned(x + shift)
        boost = near_weight * map_rows[0, near] + far_weight * map_rows[0, far]
        lower_limit = near_weight * map_rows[1, near] + far_weight * map_rows[1, far]
        upper_limit = near_weight * map_rows[2, near] + far_weight * map_rows[2, far]
        luma = RED_WEIGHT * red[x] + GREEN_WEIGHT * green[x] + BLUE_WEIGHT * blue[x]
        boost = min(max(boost, min(lower_limit - luma, ZERO)), max(upper_limit - luma, ZERO))
        boosts[x] = boost / max(luma, np.float32(MIN_LEVEL))


@compile_kernel
def _convert_boosts_to_factors(peaks: Floats, weights: Floats, values: Floats) -> None:
    limit = np.float32(MAX_RELATIVE_BOOST)
    for x in range(len(values)):
        headroom = min(max(ONE / max(peaks[x], np.float32(MIN_LEVEL)) - ONE, ZERO), limit)
        values[x] = ONE + weights[x] * min(max(values[x], -limit), headroom)


@compile_kernel
def _apply_shadow_gain(peaks: Floats, weights: Floats, amount: np.float32, factors: Floats) -> None:
    for x in range(len(factors)):
        level = max(peaks[x] * factors[x], np.float32(MIN_LEVEL))
        level = min(level, np.float32(UPPER_KNEE + KNEE_RADIUS))
        lower_hinge = _compute_smooth_hinge(level - np.float32(LOWER_KNEE))
        upper_hinge = _compute_smooth_hinge(level - np.float32(UPPER_KNEE))
        reduction = np.float32(SHADOW_SLOPE - MIDTONE_SLOPE) * lower_hinge
        reduction += np.float32(MIDTONE_SLOPE) * upper_hinge
        factors[x] *= ONE + amount * weights[x] * (np.float32(SHADOW_SLOPE) - reduction / level)


@compile_kernel
def _compute_smooth_hinge(offset: np.float32) -> np.float32:
    overlap = max(np.float32(KNEE_RADIUS) - abs(offset), ZERO)
    return max(offset, ZERO) + overlap * overlap * np.float32(1 / (4 * KNEE_RADIUS))
