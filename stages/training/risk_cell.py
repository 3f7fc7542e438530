"""Conformal risk control for one scale, enhancement and failure level, for each family at once."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stages.training.histograms import Floats, compute_fractions_below
from stages.training.quantile_regression import fit_thresholds
from stages.trust.conformal import Rule, compute_risk_bound
from stages.trust.regression_calibration import ThresholdModel

FOLD_COUNT = 5
SHIFTS = np.concatenate([np.arange(-60, -10) / 10, np.arange(-50, 50) / 50, np.arange(10, 41) / 10])
"""What may be added to the fitted thresholds. Near 0, a step of 0.02 is about 1% of the area."""
# A family is bounded on its own if this many procedures, divided by alpha, fail in it, or if nearly
# all those do that fail at all. A rarer family would force a zero miss rate on every other.
MIN_PROCEDURES_TIMES_ALPHA = 2
MIN_PROCEDURE_FRACTION = 0.8
FIT_ALPHA = 0.1
RIDGE_PENALTY = 4
# Thresholds are clipped to these quantiles of the fitted ones. The highest are those of very dark
# frames, and do not hold for other kinds of endoscopy than the calibration's.
LIMIT_QUANTILES = (0.02, 0.9)


@dataclass(frozen=True)
class RiskCell:
    """The calibration's frames. The first axis of each array is the frame."""

    covariates: Floats
    failing_counts: NDArray[np.number]
    """The cumulative histogram of the estimates of the failing blocks."""
    procedure_indices: NDArray[np.int64]
    family_indices: NDArray[np.int64]

    def select_frames(self, is_selected: NDArray[np.bool_]) -> Self:
        """Return the cell of the frames for which `is_selected` is true."""
        return type(self)(*(getattr(self, field.name)[is_selected] for field in fields(self)))

    def assign_folds(self, fold_count: int) -> NDArray[np.int64]:
        """Return each frame's fold. The frames of one procedure share a fold."""
        return np.unique(self.procedure_indices, return_inverse=True)[1] % fold_count

    @cached_property
    def subsets(self) -> tuple[Floats, NDArray[np.int64]]:
        """For all frames, then for each family: weights of frames, and the failing procedures.

        The weights turn the frames' miss rates into the mean of the procedures' miss rates.
        """
        totals = self.failing_counts[:, -1].astype(float)
        families = np.unique(self.family_indices)
        rows = []
        procedure_counts = []
        for subset_totals in (totals, *(totals * (self.family_indices == k) for k in families)):
            procedure_totals = np.bincount(self.procedure_indices, subset_totals)
            procedure_counts.append(np.count_nonzero(procedure_totals))
            divisors = procedure_counts[-1] * procedure_totals[self.procedure_indices]
            rows.append(subset_totals / np.maximum(divisors, 1))
        return np.array(rows), np.array(procedure_counts)

    def count_samples(self, rule: Rule) -> int:
        """Return the number of failing procedures or, for the pooled rule, blocks."""
        return int(self.failing_counts[:, -1].sum() if rule == "pooled" else self.subsets[1][0])

    def fit_model(self) -> ThresholdModel:
        """Return the model of the thresholds, before any shift."""
        weights, _ = self.subsets
        is_bounded = self._find_bounded_subsets(np.array([FIT_ALPHA]))[0]
        coefficients = fit_thresholds(
            self.covariates, self.failing_counts, weights[is_bounded], RIDGE_PENALTY
        )
        thresholds = self.covariates[self.failing_counts[:, -1] > 0] @ coefficients
        limits = np.quantile(thresholds, LIMIT_QUANTILES) if len(thresholds) else np.zeros(2)
        return ThresholdModel(coefficients, limits)

    def select_shifts(self, rule: Rule, alphas: Floats) -> Floats:
        """Return, for each of the ascending `alphas`, the largest shift that bounds every subset.

        The shift is -inf, which masks everything, if none does.
        """
        if rule == "pooled":
            totals = self.failing_counts[:, -1]
            weights = totals[None] / max(totals.sum(), 1)
            sample_counts = np.array([totals.sum()])
            is_bounded = np.ones((len(alphas), 1), bool)
        else:
            weights, sample_counts = self.subsets
            is_bounded = self._find_bounded_subsets(alphas)
        bounds = compute_risk_bound(weights @ self._held_out_miss_rates, sample_counts[:, None])
        allowed_counts = np.array([np.searchsorted(row, alphas + 1e-12, "right") for row in bounds])
        counts = np.where(is_bounded, allowed_counts.T, len(SHIFTS)).min(1)
        # More families are bounded at a larger alpha, which must not make its mask larger.
        counts = np.minimum.accumulate(counts[::-1])[::-1]
        return np.append(-np.inf, SHIFTS)[counts]

    @cached_property
    def _held_out_miss_rates(self) -> Floats:
        """(frames, shifts), with thresholds that were fitted without each frame's procedure."""
        thresholds = np.zeros(len(self.covariates))
        folds = self.assign_folds(FOLD_COUNT)
        for fold in np.unique(folds):
            model = self.select_frames(folds != fold).fit_model()
            thresholds[folds == fold] = model.compute_thresholds(self.covariates[folds == fold])
        return compute_fractions_below(self.failing_counts, thresholds[:, None] + SHIFTS)

    def _find_bounded_subsets(self, alphas: Floats) -> NDArray[np.bool_]:
        """Return (alphas, subsets): whether a subset has enough procedures for its own bound."""
        _, counts = self.subsets
        min_counts = np.minimum(
            MIN_PROCEDURES_TIMES_ALPHA / alphas, MIN_PROCEDURE_FRACTION * counts[0]
        )
        can_meet = compute_risk_bound(np.zeros(len(counts)), counts) <= alphas[:, None] + 1e-12
        is_bounded: NDArray[np.bool_] = (counts >= min_counts[:, None]) & can_meet
        is_bounded[:, 0] = True
        return is_bounded
