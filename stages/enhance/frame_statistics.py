"""The statistics that the enhancer computes from a frame, on a grid of cells.

`pixels` is always in the sub-pixel layout, with values from 0 to `white_level`. It may be uint8.
All results are floats, with white at 1.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.core.subpixel import get_center_subpixels

UINT8_STEP = 1 / 255
# Both sample counts are per side.
SAMPLES_PER_CELL = 7
NOISE_SAMPLES = 48
NOISE_STATISTIC_COUNT = 7
MAX_BORDER_LEVEL = 26 * UINT8_STEP
NOISE_PEDESTAL = 0.33


class FrameStatistics(NamedTuple):
    """A frame reduced to (batch, 3, side, side) cells, with its noise statistics."""

    color: Tensor
    """Each cell's mean."""
    peak: Tensor
    """Each cell's maximum in each channel. Specular highlights indicate the white level."""
    noise_statistics: Tensor
    """(batch, NOISE_STATISTIC_COUNT): high-frequency magnitudes. The first is nearly all noise."""


def compute_low_band(
    pixels: Tensor, white_level: int, side: int, sample_count: int = SAMPLES_PER_CELL
) -> Tensor:
    """Return each cell's mean over `sample_count` squared samples, in constant time."""
    planes = get_center_subpixels(pixels)
    # Given several channels, PyTorch would first copy the whole frame to channels-last.
    samples = F.interpolate(planes.flatten(0, 1)[:, None], 2 * [side * sample_count])
    samples = samples[:, 0].unflatten(0, planes.shape[:2])
    return F.avg_pool2d(_normalize_values(samples, white_level), sample_count)


def compute_frame_statistics(pixels: Tensor, white_level: int, side: int) -> FrameStatistics:
    """Compute the statistics of `pixels` on a grid of `side` x `side` cells."""
    noise_statistics = _compute_noise_statistics(get_center_subpixels(pixels), white_level)
    # Noise is clipped at black, which biases the darkest means upward.
    noise_bias = (NOISE_PEDESTAL * noise_statistics[:, :1, None, None]).square()
    color = (compute_low_band(pixels, white_level, side).square() - noise_bias).relu().sqrt()
    return FrameStatistics(color, _compute_peaks(pixels, white_level, side), noise_statistics)


def mask_to_field_of_view(statistics: FrameStatistics, fov_mask: Tensor | None) -> FrameStatistics:
    """Replace the cells outside `fov_mask` with the darkest value.

    White overlay text there would otherwise be taken for a specular highlight.
    """
    if fov_mask is None:
        return statistics
    outside = F.interpolate(fov_mask, statistics.color.shape[-2:], mode="bilinear") == 0
    darkest = statistics.color.amin((2, 3), keepdim=True)
    color, peak = (torch.where(outside, darkest, planes) for planes in statistics[:2])
    return FrameStatistics(color, peak, statistics.noise_statistics)


def detect_border(statistics: FrameStatistics) -> Tensor:
    """Score each cell in [0, 1] as border or unlit: dark, flat and no redder than gray."""
    red, _, blue = statistics.color.split(1, dim=1)
    level = statistics.color.amax(1, keepdim=True)
    noise = statistics.noise_statistics[:, :1, None, None]
    margins = (
        MAX_BORDER_LEVEL - level,
        2 * (0.25 * red + 0.25 * UINT8_STEP + noise / 6 - (red - blue)),
        (level + 6 * UINT8_STEP + 4 * noise - statistics.peak.amax(1, keepdim=True)) / 3,
    )
    return (torch.cat(margins, 1).amin(1, keepdim=True) / UINT8_STEP + 0.5).clamp(0, 1)


def _normalize_values(values: Tensor, white_level: int) -> Tensor:
    return (values / white_level).clamp_(0, 1)


def _compute_peaks(pixels: Tensor, white_level: int, side: int) -> Tensor:
    planes = pixels[:, :, 0] if pixels.shape[2] == 1 else pixels.amax(2)
    # Reduce rows first, which is contiguous in memory for both planar and interleaved channels.
    rows = max(1, planes.shape[2] // (2 * side))
    bands = [
        planes[:, :, offset : planes.shape[2] - rows + offset + 1 : rows] for offset in range(rows)
    ]
    maxima = bands[0]
    for band in bands[1:]:
        maxima = torch.maximum(maxima, band)
    row_maxima = _pool_rows(maxima, side)
    return _normalize_values(_pool_rows(row_maxima.mT, side).mT, white_level)


def _pool_rows(planes: Tensor, side: int) -> Tensor:
    """Return the maxima of `side` evenly spaced windows of rows. `max_pool2d` is far slower."""
    size = planes.shape[2]
    window = -(-size // side)
    stride = max(1, size // (2 * side))
    position_count = -(-(size - window) // stride) + 1
    starts = torch.arange(side, device=planes.device) * position_count // side * stride
    indices = (starts[:, None] + torch.arange(window, device=planes.device)).clamp(max=size - 1)
    return planes.index_select(2, indices.flatten()).unflatten(2, (side, window)).amax(3)


def _compute_noise_statistics(planes: Tensor, white_level: int) -> Tensor:
    height, width = planes.shape[2:]
    y_offset = min(1, height - 1)
    x_offset = min(1, width - 1)
    dy, dx = (max(1, size // NOISE_SAMPLES) for size in (height, width))
    a, b, c, d = (
        _normalize_values(
            planes[:, :, y : height - y_offset + y : dy, x : width - x_offset + x : dx], white_level
        )
        for y in (0, y_offset)
        for x in (0, x_offset)
    )
    diagonal = (a - b - c + d) / 2
    slope = (a - d)[:, :2] / 2
    chroma = diagonal.diff(dim=1).flip(1) / 2**0.5
    # Clamping limits the effect of edges, and pure black has zero weight.
    magnitudes = torch.cat([chroma, diagonal, slope], 1).abs().clamp(max=10 * UINT8_STEP)
    weights = ((a + b + c + d).amax(1, keepdim=True) / UINT8_STEP).clamp(max=1)
    return (magnitudes * weights).sum((2, 3)) / (weights.sum((2, 3)) + 1)
