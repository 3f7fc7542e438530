"""Conformal risk control by family, on simulated estimates."""

import numpy as np
import pytest

from stages.training.histograms import compute_fractions_below, count_below_edges
from stages.training.risk_cell import RiskCell

ALPHAS = np.array([0.05, 0.1, 0.2])
# The mean estimate of each family's failing blocks. The covariates cannot tell the last two apart.
FAMILY_MEANS = np.array([-4, -6, -7])


def simulate_cell(procedure_count, rng, frame_count=1):
    shape = (procedure_count, frame_count, len(FAMILY_MEANS))
    procedures, _, families = np.indices(shape).reshape(3, -1)
    means = FAMILY_MEANS[families] + rng.normal(0, 0.4, procedure_count)[procedures]
    counts = np.array([count_below_edges(rng.normal(mean, 0.6, 50)) for mean in means])
    covariates = np.column_stack([np.ones(len(means)), families == 0, rng.normal(size=len(means))])
    return RiskCell(covariates, counts, procedures, families)


def test_each_family_is_bounded_and_a_distinguishable_one_does_not_pay_for_another():
    rng = np.random.default_rng(0)
    test_cell = simulate_cell(300, rng)
    miss_rates = []
    for _ in range(10):
        cell = simulate_cell(30, rng, frame_count=30)
        thresholds = cell.fit_model().compute_thresholds(test_cell.covariates)
        shifts = cell.select_shifts("procedure", ALPHAS)
        rates = compute_fractions_below(test_cell.failing_counts, thresholds[:, None] + shifts)
        miss_rates.append(rates.reshape(300, len(FAMILY_MEANS), len(ALPHAS)).mean(0))
    separate, easier, harder = np.mean(miss_rates, axis=0)
    assert (np.maximum(separate, harder) <= ALPHAS).all()
    assert min(separate[1], harder[1]) > 0.04
    assert easier[1] < 0.01


def test_procedures_count_equally_and_those_without_failures_are_skipped():
    totals = [900, 100, 10, 0]
    counts = np.array([count_below_edges(np.full(total, -5.0)) for total in totals])
    cell = RiskCell(np.ones((4, 1)), counts, np.array([0, 0, 1, 2]), np.array([0, 1, 0, 0]))
    weights, procedure_counts = cell.subsets
    assert procedure_counts.tolist() == [2, 2, 1]
    assert weights == pytest.approx(
        np.array([[0.45, 0.05, 0.5, 0], [0.5, 0, 0.5, 0], [0, 1, 0, 0]])
    )
    assert cell.count_samples("pooled") == 1010


def test_alpha_below_what_the_procedures_allow_masks_everything():
    shifts = simulate_cell(12, np.random.default_rng(0)).select_shifts("procedure", ALPHAS)
    assert shifts[0] == -np.inf < shifts[1] < shifts[2]
