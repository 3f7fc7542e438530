import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import EAGER, compute_max_difference, generate_frames

from stages.backends.backend import Backend
from stages.backends.step_runner import StepRunner
from stages.core.frame import Frame, FrameTensors
from stages.core.image import to_chw_float
from stages.core.ops import resize_bilinear
from stages.core.stage import run_stages
from stages.core.subpixel import to_rgb_image
from stages.enhance.algebra import apply_haar, apply_inverse_haar, multiply_quaternions
from stages.enhance.decomposition import compose_quaternion, compose_rgb, compute_initial_pair
from stages.enhance.low_resolution import Smoothing
from stages.enhance.network import QRNet
from stages.enhance.scan import selective_scan
from stages.enhance.step import Enhance

seeds = st.integers(0, 1000)


def darken_image(image):
    return (0.6 * 255 * (image / 255) ** 2).round().astype(np.uint8)


def generate_clip_with_dark_interval():
    """Return 24 images, of which those at indices 9 to 16 are dark."""
    images = generate_frames(24, 64, 48)
    images[9:17] = map(darken_image, images[9:17])
    return images


def test_quaternion_units_satisfy_hamiltons_rules():
    one, i, j, k = torch.eye(4)[:, None]
    for product in (
        multiply_quaternions(i, i),
        multiply_quaternions(j, j),
        multiply_quaternions(k, k),
        multiply_quaternions(multiply_quaternions(i, j), k),
    ):
        assert torch.equal(product, -one)
    assert torch.equal(multiply_quaternions(i, j), k) and torch.equal(
        multiply_quaternions(j, i), -k
    )


@given(seeds)
def test_hamilton_product_is_associative_and_multiplies_norms(seed):
    a, b, c = torch.randn(3, 5, 4, generator=torch.manual_seed(seed), dtype=torch.float64)
    torch.testing.assert_close(
        multiply_quaternions(multiply_quaternions(a, b), c),
        multiply_quaternions(a, multiply_quaternions(b, c)),
    )
    torch.testing.assert_close(
        multiply_quaternions(a, b).norm(dim=1), a.norm(dim=1) * b.norm(dim=1)
    )


@given(seeds)
def test_haar_is_orthonormal_and_the_first_split_is_exact(seed):
    planes = torch.rand(2, 3, 6, 4, generator=torch.manual_seed(seed))
    bands = apply_haar(planes)
    torch.testing.assert_close(apply_inverse_haar(bands), planes)
    torch.testing.assert_close(bands.norm(), planes.norm())
    torch.testing.assert_close(bands[:, ::4], 2 * torch.nn.functional.avg_pool2d(planes, 2))
    for compose in (compose_quaternion, compose_rgb):
        torch.testing.assert_close(compose(compute_initial_pair(planes)), planes)


def scan_sequentially(values, log_decay, write, read):
    state = 0
    outputs = []
    for t in range(values.shape[1]):
        state = (
            log_decay[:, t, None, None].exp() * state + write[:, t, :, None] * values[:, t, None]
        )
        outputs.append((read[:, t, :, None] * state).sum(1))
    return torch.stack(outputs, 1)


@pytest.mark.parametrize("length", [1, 31, 32, 33, 400, 1100])
def test_selective_scan_matches_sequential_reference(length):
    torch.manual_seed(length)
    values, write, read = torch.randn(3, 2, length, 4, dtype=torch.float64)
    log_decay = -torch.rand(2, length, dtype=torch.float64) / 100
    inputs = (values, log_decay, write, read)
    backward = scan_sequentially(*(tensor.flip(1) for tensor in inputs)).flip(1)
    torch.testing.assert_close(selective_scan(*inputs), scan_sequentially(*inputs) + backward)


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([0.5, 1.3, 2]))
def test_opencv_operations_match_differentiable_operations(height, width, factor):
    planes = torch.rand(2, 3, height, width, generator=torch.manual_seed(height)) + 0.01
    size = [int(np.ceil(side * factor)) for side in (height, width)]
    traced = planes.clone().requires_grad_() * 1
    torch.testing.assert_close(
        resize_bilinear(planes, size), resize_bilinear(traced, size), atol=1e-4, rtol=0
    )


def test_error_estimate_gain_matches_measured_error_gain():
    dark = to_chw_float(darken_image(generate_frames(1, 128, 96)[0])[None])[:, :, None]
    network = QRNet.load("realtime")
    stage = StepRunner([Enhance(network)], EAGER)
    tensors = FrameTensors(pixels=dark.clone(), log_error=torch.zeros(1, 1, 96, 128))
    frame = Frame(0, 0, generate_frames(1, 128, 96)[0], tensors=tensors)
    run_stages([stage], frame)
    perturbed = network.correction.apply_to(dark + 0.01, stage.state["enhance_state"])
    expected = ((perturbed - frame.tensors.pixels).square().mean((1, 2)) / 0.01**2).log()
    assert expected.mean() > 0.3
    assert (frame.tensors.log_error[0] - expected).abs().median() < 0.15


def test_identity_correction_preserves_error_estimate_in_highlights():
    network = QRNet.load("realtime")
    state = network.create_initial_state((1, 3, 1, 1, 5))
    pixels = torch.linspace(0, 1.2, 5).repeat(1, 3, 1, 1, 1)
    _, gain = network.correction.enhance_frame(pixels, torch.zeros(1, 1, 1, 5), state, 1)
    assert network.correction.is_idle(state) and gain.abs().max() < 1e-3


@pytest.mark.parametrize("name", ["realtime", "realtime-0.1"])
def test_skipping_bright_frames_matches_reference_across_lighting_changes(name):
    images = generate_clip_with_dark_interval()
    network = QRNet.load(name)
    skipping = StepRunner([Enhance(network, may_skip=True)], EAGER)
    reference = StepRunner([Enhance(network, may_skip=False)], EAGER)
    expected = [
        run_stages([reference], Frame(index, 0, image)).tensors.pixels
        for index, image in enumerate(images)
    ]
    actual = []
    inference_indices = []
    network.decomposition.register_forward_hook(lambda *_: inference_indices.append(len(actual)))
    for index, image in enumerate(images):
        pixels = run_stages([skipping], Frame(index, 0, image)).tensors.pixels
        actual.append(image if pixels is None else to_rgb_image(pixels))
        assert (pixels is None) == (not 9 <= index < 17)
    assert compute_max_difference(actual, list(map(to_rgb_image, expected))) <= 1
    assert 9 in inference_indices and len(inference_indices) <= len(images) // 3


@pytest.mark.gpu
def test_cuda_graph_matches_reference_across_lighting_changes():
    backend = Backend("cuda", torch.device("cuda", 0))
    runner = StepRunner([Enhance(backend.configure_network(QRNet.load("realtime")))], backend)
    reference = StepRunner([Enhance(EAGER.configure_network(QRNet.load("realtime")))], EAGER)
    for index, image in enumerate(generate_clip_with_dark_interval()):
        actual = run_stages([runner], Frame(index, 0, image)).tensors.pixels
        expected = run_stages([reference], Frame(index, 0, image)).tensors.pixels
        assert compute_max_difference(to_rgb_image(actual), to_rgb_image(expected)) <= 1


def test_local_gain_fades_out_while_the_exposure_gain_stays():
    correction = QRNet.load("realtime").correction
    target = correction.unpack_params(correction.identity.clone())
    target.amount.fill_(1)
    target.log_gain.fill_(0.2)
    current = target._replace(log_lift=target.log_lift.clone())
    current.log_lift[..., :10] = 0.5
    packed = current.to_packed()
    steady = Smoothing.from_brightness_change(torch.zeros(1), correction.min_smoothing_rate)
    for _ in range(60):
        packed = correction._smooth_params(
            packed, target.to_packed(), torch.ones(1, 3, 32, 32), steady
        )
    assert correction.unpack_params(packed).log_lift.max() < 0.01
