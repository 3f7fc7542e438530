"""Lee's filter for the error estimate, which removes specks from the mask and preserves peaks.

Each block moves towards its window's mean, by less where the window's variance is high.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stages.core.jit import Floats, can_use_kernels, compile_kernel, run_in_strips, unsigned

WINDOW_SIDE = 9
RADIUS = WINDOW_SIDE // 2
# A window with this variance of log error keeps half of its detail.
NOISE_VARIANCE = 0.6


def smooth_estimate(log_error: Tensor) -> Tensor:
    """Filter each plane of the float32 `log_error`, which is (1, planes, height, width)."""
    if can_use_kernels(log_error):
        smoothed = torch.empty(log_error.shape)
        for plane, output in zip(log_error[0].contiguous(), smoothed[0], strict=True):
            run_in_strips(_smooth_rows, len(plane), plane.numpy(), output.numpy())
        return smoothed
    padded = F.pad(log_error, (RADIUS,) * 4, mode="replicate")
    mean = F.avg_pool2d(padded, WINDOW_SIDE, stride=1)
    variance = F.avg_pool2d(padded.square(), WINDOW_SIDE, stride=1) - mean.square()
    return mean + variance / (variance + NOISE_VARIANCE) * (log_error - mean)


@compile_kernel
def _smooth_rows(start: int, stop: int, plane: Floats, output: Floats) -> None:
    height, width = plane.shape
    # For the values and for their squares: the sum of each column of the window, and the means.
    column_sums = np.empty((2, width + 2 * RADIUS), np.float32)
    means = np.empty(width, np.float32)
    mean_squares = np.empty(width, np.float32)
    for y in range(start, stop):
        column_sums.fill(0)
        for offset in range(-RADIUS, RADIUS + 1):
            row = plane[min(max(y + offset, 0), height - 1)]
            _add_row(row, column_sums[0, RADIUS:], column_sums[1, RADIUS:])
        _average_windows(column_sums[0], means)
        _average_windows(column_sums[1], mean_squares)
        _blend_row(plane[y], means, mean_squares, output[y])


@compile_kernel
def _add_row(row: Floats, sums: Floats, square_sums: Floats) -> None:
    for x in range(len(row)):
        value = row[x]
        sums[x] += value
        square_sums[x] += value * value


@compile_kernel
def _average_windows(column_sums: Floats, means: Floats) -> None:
    """Replicate the edges of `column_sums` into its padding, and write each window's mean."""
    column_sums[:RADIUS] = column_sums[RADIUS]
    column_sums[-RADIUS:] = column_sums[-RADIUS - 1]
    for x in range(len(means)):
        total = np.float32(0)
        for offset in range(WINDOW_SIDE):
            total += column_sums[unsigned(x + offset)]
        means[x] = total / np.float32(WINDOW_SIDE**2)


@compile_kernel
def _blend_row(row: Floats, means: Floats, mean_squares: Floats, output: Floats) -> None:
    for x in range(len(row)):
        mean = means[x]
        variance = mean_squares[x] - mean * mean
        output[x] = mean + variance / (variance + np.float32(NOISE_VARIANCE)) * (row[x] - mean)
