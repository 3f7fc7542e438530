import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import create_checked_frame, generate_frames, render_finished_frame

from endostream import Processor
from stages.core.frame import OutsideReason, Status
from stages.data.degradations import DEGRADATIONS
from stages.training.histograms import EDGES, count_failing_below_edges
from stages.trust import step
from stages.trust.conformal import compute_risk_curve, select_threshold_index
from stages.utils.errors import InputError


def test_expected_miss_rate_is_bounded_only_with_finite_sample_correction():
    rng = np.random.default_rng(0)
    alpha = 0.1
    grid = np.linspace(-8, 8, 321)
    conformal_miss_rates = []
    naive_miss_rates = []
    for _ in range(1500):
        # Procedures differ far more from each other than their blocks do.
        scores = rng.normal(size=(13, 1)) + 0.2 * rng.normal(size=(13, 30))
        missed = (scores[..., None] < np.append(grid, np.inf)).sum(1)
        risk, samples = compute_risk_curve(missed[:-1], "procedure")
        conformal_miss_rates.append(missed[-1, select_threshold_index(risk, samples, alpha)] / 30)
        naive_miss_rates.append(missed[-1, np.flatnonzero(risk <= alpha)[-1]] / 30)
    assert np.mean(conformal_miss_rates) <= alpha + 0.01 < np.mean(naive_miss_rates)


def test_procedures_count_equally_and_those_with_no_failure_are_skipped():
    missed = np.array([[0, 900, 1000], [0, 1, 10], [0, 0, 0]])
    risk, samples = compute_risk_curve(missed, "procedure")
    assert (risk.tolist(), samples) == ([0, 0.5], 2)
    risk, samples = compute_risk_curve(missed, "pooled")
    assert (risk.tolist(), samples) == ([0, 901 / 1010], 1010)


@pytest.mark.parametrize(("alpha", "required_count"), [(0.1, 9), (0.05, 19), (0.3, 3)])
def test_too_few_procedures_raise_input_error_with_required_count(alpha, required_count):
    assert select_threshold_index(np.array([0, 0, 0.5]), required_count, alpha) == 1
    with pytest.raises(InputError, match=f"needs {required_count} "):
        select_threshold_index(np.array([0, 0, 0.5]), required_count - 1, alpha)


@given(st.integers(0, len(EDGES) - 1))
def test_calibration_miss_count_matches_rendered_mask(index):
    rng = np.random.default_rng(index)
    estimate = torch.from_numpy(rng.uniform(-15, 1, (1, 1, 30, 30)))
    errors = torch.from_numpy(rng.uniform(0, 0.01, estimate.shape))
    frame = create_checked_frame(
        np.zeros((30, 30, 3), np.uint8), estimate[0, 0], float(EDGES[index])
    )
    missed = (errors[0, 0].numpy() > 10**-2.2) & ~render_finished_frame(frame).mask
    counts = count_failing_below_edges(estimate.numpy().ravel(), errors.numpy().ravel(), [22])
    assert counts[0, index] == missed.sum()


def test_a_nan_estimate_is_masked():
    frame = create_checked_frame(np.zeros((1, 3, 3), np.uint8), [[-9, torch.nan, -1]], threshold=-5)
    assert render_finished_frame(frame).mask.tolist() == [[False, True, True]]


def test_mask_is_stable_under_noise_and_covers_new_highlight_immediately(monkeypatch):
    ground_truth = np.stack(generate_frames(1, 320, 256) * 20)
    ground_truth[-1, 101:107, 150:155] = 255
    clip = DEGRADATIONS["noisy"](ground_truth, np.random.default_rng(0))

    def count_mask_flips():
        processor = Processor(enhance=False)
        masks = [processor.push(image).blocks for image in clip]
        assert masks[-1][25:27, 37:39].all() and not masks[-2][25:27, 37:39].any()
        return np.diff(masks[5:-1], axis=0).sum()

    smoothed_flip_count = count_mask_flips()
    monkeypatch.setattr(step, "EMA_DECAY", 0)
    assert smoothed_flip_count < 0.6 * count_mask_flips()


def test_status_is_calibrated_only_for_calibrated_settings():
    (tissue,) = generate_frames(1, 160, 128, noise=3)
    assert Processor().push(tissue).status == Status.CALIBRATED
    assert Processor(enhance=False, scale=2, alpha=0.2).push(tissue).status == Status.CALIBRATED
    result = Processor(rule="pooled").push(tissue)
    assert result.reason == OutsideReason.POOLED_RULE and result.mask is not None
    assert Processor(strength=0).push(tissue).status == Status.CALIBRATED
    assert Processor(strength=0.5).push(tissue).reason == OutsideReason.PARTIAL_STRENGTH
    result = Processor(sr=False).push(tissue)
    assert result.status == Status.UNCHECKED and result.mask is None
