import cv2
import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stages.trust.smoothing import smooth_estimate


def generate_estimate(shape, deviation):
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    return torch.from_numpy(deviation * noise - 8)


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40))
def test_kernel_matches_tensor_operations(plane_count, height, width):
    estimate = generate_estimate((1, plane_count, height + 1, width + 1), 1)[..., :height, :width]
    expected = smooth_estimate(estimate)
    with torch.no_grad():
        torch.testing.assert_close(smooth_estimate(estimate), expected, atol=1e-3, rtol=0)


@torch.no_grad()
def test_specks_are_removed_and_a_one_block_peak_stays():
    estimate = generate_estimate((1, 1, 100, 100), 0.3)
    estimate[..., 50, 50] = -3
    raw_mask, mask = (
        (plane[0, 0] > -7.4).numpy() for plane in (estimate, smooth_estimate(estimate))
    )
    assert cv2.connectedComponents(raw_mask.view(np.uint8))[0] > 100
    assert np.argwhere(mask).tolist() == [[50, 50]]


@torch.no_grad()
def test_non_finite_estimate_stays_non_finite():
    estimate = generate_estimate((1, 1, 20, 20), 1)
    estimate[..., 3, 4] = torch.nan
    assert smooth_estimate(estimate)[..., 3, 4].isnan()
