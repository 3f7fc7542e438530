"""Conformal risk control: selects a threshold with a bounded miss rate from calibration data.

A block is masked when its estimate is not below the threshold. A group's miss rate is the fraction
of its failing blocks left unmasked, so it increases with the threshold.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stages.utils.errors import InputError

Rule = Literal["procedure", "pooled"]


def compute_risk_curve(
    miss_counts: NDArray[np.int64], rule: Rule
) -> tuple[NDArray[np.float64], int]:
    """Return the mean miss rate at each threshold, and the number of samples in that mean.

    Args:
        miss_counts: (groups, thresholds + 1). For each group, the number of failing blocks below
            each threshold, followed by its total number of failing blocks.
        rule: Whether a sample is a group ("procedure") or a block ("pooled").
    """
    miss_counts = miss_counts[miss_counts[:, -1] > 0]
    if not len(miss_counts):
        return np.zeros(miss_counts.shape[1] - 1), 0
    if rule == "pooled":
        return miss_counts[:, :-1].sum(0) / miss_counts[:, -1].sum(), int(miss_counts[:, -1].sum())
    return (miss_counts[:, :-1] / miss_counts[:, -1:]).mean(0), len(miss_counts)


def compute_risk_bound(
    risk: NDArray[np.number], sample_count: int | NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return the bound on a new sample's expected miss rate, given the samples' mean `risk`."""
    return (sample_count * risk.astype(np.float64) + 1) / (sample_count + 1)


def summarize_miss_rates(
    groups: Sequence[object], missed_counts: ArrayLike, failing_counts: ArrayLike
) -> dict[str, float]:
    """Return the number of groups that fail, and their miss rates' mean and standard error in %.

    Each argument has an element for each frame.
    """
    indices = np.unique(np.array(groups), return_inverse=True)[1]
    missed, failing = (
        np.bincount(indices, np.asarray(counts, float))
        for counts in (missed_counts, failing_counts)
    )
    rates = 100 * missed[failing > 0] / failing[failing > 0]
    summary: dict[str, float] = {"groups": len(rates)}
    if len(rates):
        summary["miss_percent"] = float(rates.mean())
    if len(rates) > 1:
        summary["miss_error"] = float(rates.std(ddof=1) / len(rates) ** 0.5)
    return summary


def compute_min_samples(alpha: float) -> int:
    """Return the minimum sample count with which the risk bound can reach `alpha`."""
    return math.ceil(1 / alpha - 1 - 1e-9)


def require_samples(sample_count: int, alpha: float) -> None:
    """Raise `InputError` if `sample_count` is too small for `alpha`."""
    min_count = compute_min_samples(alpha)
    if sample_count < min_count:
        raise InputError(
            f"alpha {alpha:g} needs {min_count} calibration procedures with failing blocks, and "
            f"there are {sample_count}; raise --alpha or --failure-db, or calibrate on more "
            "procedures"
        )


def select_threshold_index(risk: NDArray[np.floating], sample_count: int, alpha: float) -> int:
    """Return the index of the largest threshold with (n * risk + 1) / (n + 1) <= alpha.

    `risk` is the mean miss rate at each threshold, over n = `sample_count` samples.
    """
    require_samples(sample_count, alpha)
    allowed = compute_risk_bound(risk, sample_count) <= alpha + 1e-12
    # The first threshold masks everything and misses nothing, so it is always allowed.
    return int(np.flatnonzero(allowed).max(initial=0))
