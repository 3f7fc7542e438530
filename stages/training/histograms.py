"""Cumulative histograms of error estimates, from which the miss rate of any threshold follows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stages.metrics.psnr import psnr_to_mse

MIN_EDGE = -14.0
BIN_WIDTH = 0.1
EDGES = MIN_EDGE + BIN_WIDTH * np.arange(141)
"""In log mean squared error."""

Counts = NDArray[np.int64]
Floats = NDArray[np.floating]


def count_below_edges(estimates: Floats) -> Counts:
    """Return the number of `estimates` below each of `EDGES`, followed by their total."""
    return np.bincount(_find_bins(estimates), minlength=len(EDGES) + 1).cumsum()


def count_failing_below_edges(
    estimates: Floats, errors: Floats, failure_levels: Sequence[float]
) -> Counts:
    """Return `count_below_edges` of the failing blocks, with a row for each of `failure_levels`.

    Args:
        estimates: Each block's estimated log error, in one dimension.
        errors: Each block's mean squared error, with pixels from 0 to 1.
        failure_levels: In dB.
    """
    limits, rows = np.unique([psnr_to_mse(level) for level in failure_levels], return_inverse=True)
    failing = np.flatnonzero(errors > limits[0])
    # A histogram of each block's largest exceeded limit and the bin of its estimate.
    shape = (len(limits), len(EDGES) + 1)
    limit_indices = np.searchsorted(limits, errors[failing]) - 1
    cells = limit_indices * shape[1] + _find_bins(estimates[failing])
    histogram = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    return histogram[::-1].cumsum(0)[::-1].cumsum(1)[rows]


def compute_fractions_below(counts: NDArray[np.number], thresholds: Floats) -> Floats:
    """Return the fraction of each frame's blocks that its threshold leaves unmasked.

    Args:
        counts: (frames, edges + 1), from `count_below_edges`. A frame without blocks gives 0.
        thresholds: (frames,) or (frames, count), which is also the result's shape.
    """
    positions = ((thresholds.T - MIN_EDGE) / BIN_WIDTH).clip(0, len(EDGES) - 1)
    indices = positions.astype(np.int64)
    rows = np.arange(len(counts))
    lower = counts[rows, indices]
    interpolated = lower + (positions - indices) * (counts[rows, indices + 1] - lower)
    fractions: Floats = interpolated / np.maximum(counts[:, -1], 1)
    return fractions.T


def _find_bins(estimates: Floats) -> Counts:
    """Return the index of the first of `EDGES` that exceeds each of `estimates`."""
    positions = (estimates - MIN_EDGE) / BIN_WIDTH + 1
    # `fmin` puts NaN, which is always masked, in the last bin.
    return np.fmin(positions, len(EDGES)).clip(min=0).astype(np.int64)
