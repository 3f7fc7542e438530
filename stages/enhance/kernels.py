"""A CPU kernel that applies a tone map in one pass over the pixels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from stages.core.jit import Floats, compile_kernel, run_in_strips
from stages.core.ops import resize_bilinear
from stages.enhance.frame_statistics import UINT8_STEP

Curve = tuple[np.float32, np.float32, np.float32]

# A local gain is limited to a line of this slope through white, so it clips no highlight.
HIGHLIGHT_SLOPE = 0.25
TYPICAL_ERROR = 0.03  # The finite-difference step over which the gain of an error is measured.
MIN_ERROR_GAIN = 1e-4
LN_2 = math.log(2)
CHUNK_SIZE = 1024  # The pixels of a plane that are processed together, in the first-level cache.
MANTISSA_BITS = 23
MAX_MANTISSA = 2**MANTISSA_BITS - 1
MANTISSA_STEP = 2.0**-MANTISSA_BITS
EXPONENT_BIAS = 127
MAX_EXPONENT = 60


def _fit_polynomial(function: Callable[[Any], Any], degree: int) -> tuple[np.float32, ...]:
    """Return coefficients, highest power first, that approximate `function` between 0 and 1."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=[0, 1])
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].astype(np.float32))


# Library calls would not vectorize. These are exact at 0, and elsewhere err by under 2e-4.
LOG2_COEFFICIENTS = _fit_polynomial(lambda x: np.log2(1 + x) / x, 4)
EXP2_COEFFICIENTS = _fit_polynomial(lambda x: (np.exp2(x) - 1) / x, 3)


def map_tones(
    pixels: Tensor, log_error: Tensor | None, maps: Tensor, curve: Sequence[float]
) -> None:
    """Apply a tone map to `pixels`, and add its log error gain to `log_error`, both in place.

    Args:
        pixels: A contiguous batch of one in the sub-pixel layout.
        log_error: Contiguous, (1, 1, height, width).
        maps: (1, 4 or 5, side, side): the result of `ToneMapParams.compute_maps`.
        curve: The result of `ToneMapParams.compute_curve`.
    """
    height, width = pixels.shape[-2:]
    map_rows = resize_bilinear(maps, (maps.shape[-2], width))[0].numpy()
    power, toe, shoulder = map(np.float32, curve)
    has_curve = bool(power or shoulder or maps[0, :3].any())
    errors = np.empty(0, np.float32) if log_error is None else log_error.view(-1).numpy()
    planes = pixels[0].flatten(-2).numpy()
    run_in_strips(_map_rows, height, planes, errors, map_rows, (power, toe, shoulder), has_curve)


@compile_kernel
def _map_rows(
    start: int,
    stop: int,
    planes: Floats,
    log_errors: Floats,
    map_rows: Floats,
    curve: Curve,
    has_curve: bool,
) -> None:
    """Map the rows from `start` to `stop` of (3, sub-pixels, height * width) `planes`."""
    _, subpixel_count, pixel_count = planes.shape
    width = map_rows.shape[2]
    chunk_rows = max(1, CHUNK_SIZE // width)
    maps = np.empty((len(map_rows), chunk_rows * width), np.float32)
    endpoints = np.empty((3, 2, chunk_rows * width), np.float32)
    scratch = np.empty((3, chunk_rows * width), np.float32)
    for y in range(start, stop, chunk_rows):
        row_count = min(chunk_rows, stop - y)
        offset = y * width
        count = row_count * width
        for row in range(row_count):
            _interpolate_row(map_rows, (y + row + 0.5) * width / pixel_count, maps, row * width)
        if len(log_errors):
            _compute_endpoints(planes, offset, count, endpoints)
            for index in range(2):
                _map_chunk(endpoints, index, 0, count, maps, curve, has_curve, scratch)
            _add_log_error_gain(endpoints, log_errors[offset : offset + count])
        for index in range(subpixel_count):
            _map_chunk(planes, index, offset, count, maps, curve, has_curve, scratch)


@compile_kernel
def _interpolate_row(map_rows: Floats, position: float, maps: Floats, offset: int) -> None:
    """Write each map's row at `position`, a fraction of the height, to `maps` from `offset` on."""
    plane_count, side, width = map_rows.shape
    coordinate = min(max(position * side - 0.5, 0), side - 1)
    upper_index = min(int(coordinate), side - 2)
    weight = np.float32(coordinate - upper_index)
    for plane in range(plane_count):
        upper = map_rows[plane, upper_index]
        lower = map_rows[plane, upper_index + 1]
        output = maps[plane, offset:]
        for x in range(width):
            output[x] = upper[x] + weight * (lower[x] - upper[x])


@compile_kernel
def _compute_endpoints(planes: Floats, offset: int, count: int, endpoints: Floats) -> None:
    """Fill (3, 2, count) `endpoints` with colors `TYPICAL_ERROR` apart, around each block's."""
    subpixel_count = planes.shape[1]
    weight = np.float32(1 / subpixel_count)
    for channel in range(3):
        low = endpoints[channel, 0]
        high = endpoints[channel, 1]
        low[:] = -TYPICAL_ERROR / 2
        for index in range(subpixel_count):
            values = planes[channel, index, offset:]
            for x in range(count):
                low[x] += weight * values[x]
        for x in range(count):
            low[x] = min(max(low[x], np.float32(0)), np.float32(1 - TYPICAL_ERROR))
            high[x] = low[x] + np.float32(TYPICAL_ERROR)


@compile_kernel
def _add_log_error_gain(endpoints: Floats, log_errors: Floats) -> None:
    for x in range(len(log_errors)):
        red = endpoints[0, 1, x] - endpoints[0, 0, x]
        green = endpoints[1, 1, x] - endpoints[1, 0, x]
        blue = endpoints[2, 1, x] - endpoints[2, 0, x]
        gain = (red * red + green * green + blue * blue) * np.float32(1 / 3 / TYPICAL_ERROR**2)
        log_errors[x] += _compute_log2(max(gain, np.float32(MIN_ERROR_GAIN))) * np.float32(LN_2)


@compile_kernel
def _map_chunk(
    planes: Floats,
    index: int,
    offset: int,
    count: int,
    maps: Floats,
    curve: Curve,
    has_curve: bool,
    scratch: Floats,
) -> None:
    """Map `count` pixels of the sub-pixel `index` of `planes`, from `offset` on."""
    power, toe, shoulder = curve
    one = np.float32(1)
    red = planes[0, index, offset:]
    green = planes[1, index, offset:]
    blue = planes[2, index, offset:]
    black = maps[3]
    foreground = scratch[0]
    exponents = scratch[1]
    factors = scratch[2]
    # Each loop is short, so that the processor overlaps its iterations.
    for x in range(count):
        excess = max(red[x], green[x], blue[x]) - black[x]
        foreground[x] = min(max(excess / (black[x] + np.float32(UINT8_STEP)), np.float32(0)), one)
    for channel in range(3 if has_curve else 0):
        values = planes[channel, index, offset:]
        log_gain = maps[channel]
        for x in range(count):
            exponents[x] = _compute_log2(max(values[x], toe)) * power + log_gain[x]
        for x in range(count):
            values[x] *= _compute_exp2(exponents[x] * foreground[x])
    has_lift = len(maps) > 4
    lift = maps[-1]
    for x in range(count):
        peak = max(red[x], green[x], blue[x])
        factor = one / np.sqrt(peak * peak * shoulder + one) if has_curve else one
        if has_lift:
            level = min(max(peak * factor, np.float32(UINT8_STEP)), one)
            headroom = np.float32(1 - HIGHLIGHT_SLOPE) * (one / level - one)
            factor *= one + min(lift[x] * foreground[x], headroom)
        factors[x] = factor
    for channel in range(3):
        values = planes[channel, index, offset:]
        for x in range(count):
            values[x] *= factors[x]


@compile_kernel
def _compute_log2(value: np.float32) -> np.float32:
    bits = np.float32(value).view(np.int32)
    exponent = np.int32((bits >> MANTISSA_BITS) - EXPONENT_BIAS)
    fraction = np.float32(np.int32(bits & MAX_MANTISSA)) * np.float32(MANTISSA_STEP)
    a, b, c, d, e = LOG2_COEFFICIENTS
    series = (((a * fraction + b) * fraction + c) * fraction + d) * fraction + e
    return np.float32(exponent) + fraction * series


@compile_kernel
def _compute_exp2(exponent: np.float32) -> np.float32:
    exponent = min(max(exponent, np.float32(-MAX_EXPONENT)), np.float32(MAX_EXPONENT))
    whole = np.floor(exponent)
    fraction = exponent - whole
    a, b, c, d = EXP2_COEFFICIENTS
    series = ((a * fraction + b) * fraction + c) * fraction + d
    scale = np.int32((np.int32(whole) + EXPONENT_BIAS) << MANTISSA_BITS).view(np.float32)
    return scale + scale * fraction * series
