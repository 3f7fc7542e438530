"""Each CPU kernel against its tensor form."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import compute_max_difference

from stages.core.jit import run_in_strips
from stages.core.quantization import QUANT_SCALE
from stages.core.subpixel import SCALES
from stages.draw.step import Draw
from stages.enhance.decomposition import compose_quaternion
from stages.enhance.global_correction import GlobalCorrection
from stages.enhance.local_correction import LocalCorrection
from stages.enhance.tone_mapping import ToneMapParams
from stages.sr.upsamplers import DirectUpsampler

heights = st.integers(1, 70)
widths = st.integers(1, 150)
CORRECTIONS = [GlobalCorrection(compose_quaternion, 8, 4), LocalCorrection(compose_quaternion, 8)]
DRAW_STEPS = {(overlay, yuv): Draw(overlay, yuv) for overlay in (0, 1) for yuv in (0, 1)}


@pytest.fixture(autouse=True, params=[1, 3], scope="module")
def thread_count(request):
    original_count = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(original_count)


@given(st.integers(1, 200))
def test_strips_cover_every_row_once_and_start_at_even_rows(row_count):
    strips = []
    run_in_strips(lambda start, stop: strips.append(range(start, stop)), row_count)
    assert sorted(row for strip in strips for row in strip) == list(range(row_count))
    assert all(strip.start % 2 == 0 for strip in strips)


@given(heights, widths, st.sampled_from([(1, 4), (1, 2), (1, 1), (2, 2), (2, 1)]), st.booleans())
def test_upsampler_kernels_match_tensor_operations(height, width, stride_and_scale, is_recurrent):
    stride, scale = stride_and_scale
    torch.manual_seed(height * width)
    upsampler = DirectUpsampler(12, stride).requires_grad_(False)
    for weight in upsampler.parameters():
        weight.normal_(std=0.2)
    shape = (1, 12, -(-height // stride), -(-width // stride))
    features = torch.randint(256, shape, dtype=torch.uint8).to(memory_format=torch.channels_last)
    frame = torch.rand(1, 3, height, width)
    previous = torch.rand(1, 4, height, width) if is_recurrent else None
    actual = upsampler(frame, previous, features, scale)
    expected = upsampler(frame, previous, features * QUANT_SCALE, scale)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def create_tone_map_state(correction, amount=1.0, power=0.5, has_curve=True):
    params = ToneMapParams(*(torch.rand(1, *shape) for shape in correction.field_shapes))
    params = params._replace(
        amount=torch.full((1, 1, 1, 1), amount),
        power=torch.full((1, 1, 1, 1), power),
        toe=params.toe / 20,
        black=params.black / 10,
    )
    if not has_curve:
        params = params._replace(
            power=torch.ones(1, 1, 1, 1),
            log_white=0 * params.log_white,
            log_gain=0 * params.log_gain,
        )
    return params.to_packed()


@given(
    heights,
    widths,
    st.sampled_from(SCALES),
    st.sampled_from(CORRECTIONS),
    st.tuples(st.floats(0, 1), st.floats(0.3, 1.2), st.booleans()),
)
def test_tone_map_kernel_matches_tensor_operations(height, width, scale, correction, curve):
    torch.manual_seed(height * width)
    state = create_tone_map_state(correction, *curve)
    pixels = torch.rand(1, 3, scale**2, height, width) * 1.2 - 0.1
    log_error = torch.randn(1, 1, height, width)
    expected_pixels, expected_error = correction.enhance_frame(pixels, log_error, state, 0.9)
    with torch.no_grad():
        actual_pixels, actual_error = correction.enhance_frame(pixels, log_error, state, 0.9)
    torch.testing.assert_close(actual_pixels, expected_pixels, atol=1e-5, rtol=3e-4)
    torch.testing.assert_close(actual_error, expected_error, atol=0.02, rtol=0)


@given(heights, widths, st.sampled_from(SCALES), st.sampled_from(list(DRAW_STEPS)), st.floats(0, 1))
def test_draw_kernel_matches_tensor_operations(height, width, scale, options, threshold):
    torch.manual_seed(height * width)
    pixels = torch.rand(1, 3, scale**2, height, width) * 1.4 - 0.2
    inputs = (torch.rand(1, 1, height, width), torch.tensor(threshold))
    assert_draw_forms_match(DRAW_STEPS[options], pixels, inputs)


@pytest.mark.parametrize(("height", "width", "scale"), [(451, 463, 2), (770, 752, 1), (9, 8, 4)])
def test_draw_kernel_matches_tensor_operations_with_cells_and_border(height, width, scale):
    torch.manual_seed(0)
    pixels = torch.rand(1, 3, scale**2, height, width)
    log_error = torch.rand(1, 1, height, width) * torch.linspace(0.9, 1.2, width)
    fov_mask = torch.ones(height, width, dtype=torch.bool).triu(-height // 2)
    assert_draw_forms_match(DRAW_STEPS[1, 1], pixels, (log_error, torch.tensor(1.0), fov_mask))


def assert_draw_forms_match(draw, pixels, inputs):
    with torch.no_grad():
        actual = draw(pixels, *inputs)["image"]
    expected = draw(pixels, *inputs)["image"]
    assert actual.shape == expected.shape
    assert compute_max_difference(actual, expected) <= 1
    assert np.count_nonzero(actual != expected) <= 1 + 1e-3 * actual.numel()


@pytest.mark.parametrize("correction", CORRECTIONS, ids=["global", "local"])
def test_tone_map_kernel_propagates_nan(correction):
    pixels = torch.full((1, 3, 4, 2, 2), torch.nan)
    with torch.no_grad():
        assert correction.apply_to(pixels, create_tone_map_state(correction)).isnan().all()
