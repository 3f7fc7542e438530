"""Fits a threshold, linear in a frame's covariates, that gives every kind of frame one miss rate.

This is quantile regression on the estimates of failing blocks. At its optimum, the miss rate is
uncorrelated with each covariate.
"""

import numpy as np
from numpy.typing import NDArray

from stages.training.histograms import EDGES, Floats, compute_fractions_below

TARGET_MISS_RATE = 0.08  # About what remains of the default alpha after the conformal correction.
ITERATION_COUNT = 20
# An upper bound on the miss rate's slope against the threshold, which makes each step stable.
MAX_SLOPE = 0.2
# The range of the factors by which the subsets' weights adapt, and their rate.
WEIGHT_FACTOR_RANGE = (0.1, 8)
WEIGHT_RATE = 5


def fit_thresholds(
    covariates: Floats,
    failing_counts: NDArray[np.number],
    subset_weights: Floats,
    ridge_penalty: float,
) -> Floats:
    """Return the coefficients whose product with a frame's `covariates` is its threshold.

    A subset that misses more than the others gains weight. Where the covariates cannot tell two
    subsets apart, the threshold therefore moves towards the stricter one.

    Args:
        covariates: (frames, covariates), of which the first is 1.
        failing_counts: (frames, edges + 1), the cumulative histograms of the failing blocks.
        subset_weights: (subsets, frames). Each row averages a subset's miss rates, or is zero.
        ridge_penalty: That of the standardized coefficients, times the number of frames.
    """
    coefficients = np.zeros(covariates.shape[1])
    is_used = subset_weights.any(0)
    if not is_used.any():
        return coefficients
    counts = failing_counts[is_used]
    subset_weights = subset_weights[subset_weights.any(1)][:, is_used]
    standardized, means, deviations = _standardize_columns(covariates[is_used])
    ridge = np.full(len(coefficients), ridge_penalty / len(counts))
    ridge[0] = 0

    pooled = (subset_weights.mean(0) / counts[:, -1]) @ counts[:, :-1]
    coefficients[0] = np.interp(TARGET_MISS_RATE, pooled, EDGES)
    factors = np.ones(len(subset_weights))
    # The matrix products take most of the time, and need no more precision.
    standardized = standardized.astype(np.float32)
    for _ in range(ITERATION_COUNT):
        thresholds = standardized @ coefficients.astype(np.float32)
        excess = compute_fractions_below(counts, thresholds) - TARGET_MISS_RATE
        factors *= np.exp(WEIGHT_RATE * (subset_weights @ excess))
        factors = (factors / factors.mean()).clip(*WEIGHT_FACTOR_RANGE)
        frame_weights = factors @ subset_weights / factors.sum()
        scaled = standardized * np.sqrt(frame_weights, dtype=np.float32)[:, None]
        hessian = MAX_SLOPE * (scaled.T @ scaled) + np.diag(ridge)
        gradient = (frame_weights * excess).astype(np.float32) @ standardized
        coefficients -= np.linalg.solve(hessian, gradient + ridge * coefficients)

    coefficients /= deviations
    coefficients[0] -= coefficients @ means
    return coefficients


def _standardize_columns(covariates: Floats) -> tuple[Floats, Floats, Floats]:
    """Return `(standardized, means, deviations)`. The first column stays 1."""
    means = covariates.mean(0)
    # A covariate that barely varies must not get a large coefficient.
    deviations = covariates.std(0) + 0.02
    means[0] = 0
    deviations[0] = 1
    return (covariates - means) / deviations, means, deviations
