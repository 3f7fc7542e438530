import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from stages.core.image import to_chw_float
from stages.core.subpixel import SCALES, from_subpixel, pool_subpixels, to_rgb_image, to_subpixel

sides = st.integers(1, 9)


@given(sides, sides, st.sampled_from(SCALES))
def test_subpixel_layout_round_trip_is_exact(height, width, scale):
    shape = (height * scale, width * scale, 3)
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert np.array_equal(to_rgb_image(to_subpixel(to_chw_float(image[None]), scale)), image)


@given(sides, sides, st.sampled_from(SCALES))
def test_subpixel_pooling_equals_area_averaging(height, width, scale):
    planes = torch.rand(2, 3, height * 4, width * 4)
    pooled = from_subpixel(pool_subpixels(to_subpixel(planes, 4), scale))
    torch.testing.assert_close(pooled, F.avg_pool2d(planes, 4 // scale))


def test_values_out_of_range_saturate():
    pixels = torch.tensor([-0.3, 0.5, 1.7]).view(1, 3, 1, 1, 1)
    assert to_rgb_image(pixels).tolist() == [[[0, 128, 255]]]
