"""Tests that every network stage, size and backend must pass."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support import (
    EAGER,
    compute_max_difference,
    create_untrained_network,
    create_untrained_networks,
    generate_frames,
    render_finished_frame,
)

from stages.backends.backend import Backend
from stages.backends.step_runner import StepRunner
from stages.core.frame import Frame
from stages.core.network import SIZES
from stages.core.stage import run_stages
from stages.core.subpixel import SCALES, pool_subpixels, to_rgb_image
from stages.enhance.network import QRNet
from stages.enhance.step import Enhance
from stages.sr.network import SRNetwork
from stages.sr.step import SuperResolve
from stages.trust.network import ErrorNetwork
from stages.trust.step import EstimateError
from stages.utils.errors import InputError


@dataclass(frozen=True)
class Bf16Backend(Backend):
    """The bf16 CPU backend, emulated if this processor has no bf16 instructions."""

    def get_precision(self, network):
        return torch.bfloat16


CPU = torch.device("cpu")
GPU = torch.device("cuda", 0)
BACKENDS = [
    pytest.param(Backend("cpu", CPU), id="cpu"),
    pytest.param(Bf16Backend("cpu", CPU), id="bf16"),
    pytest.param(Backend("eager", GPU), id="gpu-eager", marks=pytest.mark.gpu),
    pytest.param(Backend("cuda", GPU), id="cuda", marks=pytest.mark.gpu),
]


def run_clip(size, images, backend=EAGER, scale=4, reset_indices=()):
    sr, trust, enhance = map(backend.configure_network, create_untrained_networks(size))
    steps = [
        SuperResolve(sr, scale),
        EstimateError(trust, None),
        Enhance(enhance, backend.may_skip),
    ]
    stages = [StepRunner(steps, backend)]
    return [
        run_stages(stages, Frame(index, 0, image, reset=index in reset_indices))
        for index, image in enumerate(images)
    ]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("scale", SCALES)
def test_output_size_is_input_size_times_scale(size, scale):
    frame_sizes = [(1, 1), (2, 7), (13, 10)]
    images = [generate_frames(1, width, height)[0] for width, height in frame_sizes]
    frames = run_clip(size, images, Backend("cpu", CPU), scale)
    for frame, (width, height) in zip(frames, frame_sizes, strict=True):
        assert frame.tensors.log_error.shape == (1, 1, height, width)
        assert frame.tensors.log_error.isfinite().all() and not frame.trust.fallback
        assert [name for name, _, _ in frame.telemetry.spans] == [
            "sr",
            "trust",
            "enhance",
            "launch",
        ]
        assert all(start <= end for _, start, end in frame.telemetry.spans)
        frame.trust.threshold = frame.tensors.log_error.median().item()
        assert render_finished_frame(frame, overlay=True).frame.shape == (
            height * scale,
            width * scale,
            3,
        )


@pytest.mark.parametrize("size", SIZES)
def test_state_carries_over_until_a_reset(size):
    first, second = generate_frames(2, 16, 12)
    (stateless,) = run_clip(size, [second])
    assert not torch.equal(
        run_clip(size, [first, second])[1].tensors.pixels, stateless.tensors.pixels
    )
    assert torch.equal(
        run_clip(size, [first, second], reset_indices=[1])[1].tensors.pixels,
        stateless.tensors.pixels,
    )


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_backends_match_eager_and_do_not_overwrite_earlier_frames(size, backend):
    images = generate_frames(3, 16, 12) + generate_frames(1, 12, 8)
    for actual, expected in zip(
        run_clip(size, images, backend), run_clip(size, images), strict=True
    ):
        assert (
            actual.tensors.pixels.device == backend.device
            and actual.tensors.pixels.dtype == torch.float32
        )
        assert (
            compute_max_difference(
                to_rgb_image(actual.tensors.pixels), to_rgb_image(expected.tensors.pixels)
            )
            <= 2
        )
        assert (actual.tensors.log_error.cpu() - expected.tensors.log_error).abs().mean() < 0.05


@pytest.mark.parametrize("size", SIZES)
def test_smaller_scales_equal_pooled_4x_output(size):
    sr = create_untrained_network(SRNetwork, size)
    frame = torch.rand(1, 3, 9, 11)
    state = sr.create_initial_state(1, 9, 11)
    for scale in SCALES:
        torch.testing.assert_close(
            sr(frame, state, scale)[0], pool_subpixels(sr(frame, state)[0], scale)
        )


def test_paper_networks_have_published_parameter_counts():
    sr, trust, enhance = create_untrained_networks("paper")
    parameter_counts = [
        sum(weight.numel() for weight in network.parameters())
        for network in (sr, trust, enhance.decomposition)
    ]
    np.testing.assert_allclose(parameter_counts, [2.9e6, 70e3, 75e3], rtol=0.07)


@pytest.mark.parametrize("size", SIZES)
def test_weights_round_trip_preserves_fingerprint_and_provenance(size, tmp_path):
    for network in create_untrained_networks(size):
        network.provenance = {"footage": ["abc"]}
        network.save(tmp_path / "weights")
        loaded = type(network).load(tmp_path / "weights")
        assert loaded.provenance == network.provenance
        assert (
            EAGER.configure_network(loaded).compute_fingerprint() == network.compute_fingerprint()
        )


def test_invalid_weights_files_raise_input_error(tmp_path, monkeypatch):
    path = tmp_path / "weights"
    create_untrained_network(QRNet, "realtime").save(path)
    with pytest.raises(InputError, match="is for enhance, not for sr"):
        SRNetwork.load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        QRNet.load(path)
    with monkeypatch.context() as patch:
        patch.setattr("stages.core.network.FORMAT_VERSION", 99)
        create_untrained_network(QRNet, "realtime").save(path)
    with pytest.raises(InputError, match="newer endostream"):
        QRNet.load(path)
    with pytest.raises(InputError, match="endostream train sr DATA --recipe paper"):
        SRNetwork.load("paper")


@pytest.mark.parametrize("scale", [2, 1])
@pytest.mark.parametrize("backend", BACKENDS)
def test_native_model_matches_eager_at_even_and_odd_sizes(backend, scale):
    def run_native(backend):
        sr = backend.configure_network(SRNetwork.load("native"))
        trust = backend.configure_network(ErrorNetwork.load("native"))
        stages = [StepRunner([SuperResolve(sr, scale), EstimateError(trust, None)], backend)]
        return [run_stages(stages, Frame(0, 0, image)).tensors for image in images]

    sizes = [(1, 1), (2, 7), (41, 34)]
    images = [image for size in sizes for image in generate_frames(2, *size, noise=15)]
    for image, *results in zip(images, run_native(backend), run_native(EAGER), strict=True):
        height, width, _ = image.shape
        actual, expected = (to_rgb_image(tensors.pixels) for tensors in results)
        assert actual.shape == (scale * height, scale * width, 3)
        assert compute_max_difference(actual, expected) <= 4
        assert results[0].log_error.shape == (1, 1, height, width)
