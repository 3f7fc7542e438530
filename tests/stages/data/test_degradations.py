import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import generate_frames

from stages.data.degradations import blur_by_motion, compress_hevc
from stages.metrics.psnr import psnr

IMPULSE = np.pad(np.full((1, 1, 1, 3), 240, np.uint8), [(0, 0), (10, 10), (10, 10), (0, 0)])


def test_motion_blur_spreads_a_point_along_its_direction():
    assert blur_by_motion(IMPULSE, 3)[0, 10, 8:13, 0].tolist() == [0, 80, 80, 80, 0]
    assert blur_by_motion(IMPULSE, 3, np.pi / 2)[0, 8:13, 10, 0].tolist() == [0, 80, 80, 80, 0]


@given(st.floats(1, 8), st.floats(0, np.pi))
def test_motion_blur_preserves_position_and_brightness(length, angle):
    blurred = blur_by_motion(IMPULSE, length, angle)[0, ..., 0].astype(int)
    assert np.abs(blurred - blurred[::-1, ::-1]).max() <= 1
    assert blurred.sum() == pytest.approx(240, abs=10)


@pytest.mark.parametrize("size", [(8, 6), (48, 48), (80, 40)])
def test_hevc_keeps_the_size_and_content_of_a_small_clip(size):
    clip = np.stack(generate_frames(2, *size))
    assert 20 < psnr(compress_hevc(clip, 20), clip) < 60
