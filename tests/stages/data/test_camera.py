"""Tests of the classes of random degradation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import generate_frames

from stages.data.camera import DEGRADATION_CLASSES, simulate_camera
from stages.data.degradations import downscale_clip
from stages.metrics.psnr import psnr

GROUND_TRUTH = np.stack(generate_frames(2, 160, 128))


@pytest.mark.parametrize("class_name", DEGRADATION_CLASSES)
@settings(max_examples=5)
@given(st.integers(0, 2**32 - 1))
def test_simulated_camera_output_is_aligned_with_its_ground_truth(class_name, seed):
    expected = downscale_clip(GROUND_TRUTH)
    actual = simulate_camera(GROUND_TRUTH, class_name, np.random.default_rng(seed))
    assert (actual.shape, actual.dtype) == (expected.shape, np.uint8)
    for axis in (1, 2):
        for shift in (-3, 3):
            assert psnr(actual, expected) > psnr(actual, np.roll(expected, shift, axis))
