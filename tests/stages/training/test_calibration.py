from collections import Counter

import numpy as np
import pytest
import torch
from support import generate_frames, make_video, save_images

from stages.backends.backend import Backend
from stages.backends.step_runner import StepRunner
from stages.core.frame import Frame
from stages.core.stage import run_stages
from stages.core.subpixel import SCALES, convert_ground_truth
from stages.data.dataset import DatasetItem
from stages.data.degradations import downscale_clip
from stages.data.families import FAMILIES
from stages.enhance.network import QRNet
from stages.enhance.step import Enhance
from stages.sr.registry import load_sr
from stages.sr.step import SuperResolve
from stages.training.calibration_examples import Example, generate_synthetic_examples
from stages.training.calibration_runner import ExampleRunner
from stages.training.histograms import EDGES, count_failing_below_edges
from stages.trust.network import ErrorNetwork, compute_block_errors
from stages.trust.step import EstimateError

EAGER = Backend("eager", torch.device("cpu"))


def create_example(inputs, ground_truths):
    return Example("clean", inputs, ground_truths, np.ones(inputs.shape[1:3], bool))


def test_miss_counts_match_direct_comparison_at_each_failure_level():
    rng = np.random.default_rng(0)
    estimates = rng.uniform(-15, 1, 500).astype(np.float32)
    estimates[:20] = np.nan
    errors = (10 ** rng.uniform(-4, -1, 500)).astype(np.float32)
    levels = [30, 18, 22.5]
    actual = count_failing_below_edges(estimates, errors, levels)
    for counts, level in zip(actual, levels, strict=True):
        failing = estimates[errors > 10 ** (-level / 10)]
        assert counts.tolist() == [*(failing[:, None] < EDGES).sum(0), len(failing)]


def test_block_error_kernel_matches_tensor_form():
    generator = torch.Generator().manual_seed(0)
    pixels, target = torch.rand(2, 2, 3, 4, 35, 9, generator=generator) * 1.2 - 0.1
    pixels[0, 0, 0, 0, 0] = torch.nan
    expected = compute_block_errors(pixels, target)
    with torch.no_grad():
        np.testing.assert_allclose(compute_block_errors(pixels, target), expected, rtol=1e-5)


@pytest.mark.parametrize("is_low_resolution", [True, False])
@torch.inference_mode()
def test_scores_match_the_steps_run_separately_at_each_scale(is_low_resolution):
    sr = load_sr("realtime")
    trust = ErrorNetwork.load("realtime")
    enhance = QRNet.load("realtime")
    if not is_low_resolution:
        hyperparameters = enhance.hyperparameters.model_dump() | {"low_band": None, "local": False}
        enhance = QRNet.build(hyperparameters, "test").eval()
    ground_truth = np.stack(generate_frames(3, 96, 64)) // 4
    inputs = downscale_clip(ground_truth)
    example = create_example(inputs, {2: ground_truth[2]})
    all_scores = [
        scores for _, scores in ExampleRunner(sr, trust, enhance, EAGER).score_example(example)
    ]
    assert tuple(scores.scale for scores in all_scores) == SCALES
    for scores in all_scores:
        runner = StepRunner([SuperResolve(sr, scores.scale), EstimateError(trust, None)], EAGER)
        for index, image in enumerate(inputs):
            frame = run_stages([runner], Frame(index, 0, image))
        target = convert_ground_truth(ground_truth[2], frame.tensors.pixels)
        expected_errors = compute_block_errors(frame.tensors.pixels, target)
        assert torch.allclose(scores.unenhanced.estimate, frame.tensors.log_error, atol=1e-5)
        # Pooled values that lie halfway between two uint8 values can round either way.
        difference = (scores.unenhanced.actual - expected_errors).abs()
        assert difference.mean() < 0.1 * expected_errors.mean()
        run_stages([StepRunner([Enhance(enhance)], EAGER)], frame)
        assert (scores.enhanced.estimate - frame.tensors.log_error).abs().mean() < 0.15


def test_still_gives_each_family_once_and_a_quarter_as_half_size_animations(tmp_path):
    save_images(tmp_path, generate_frames(1, 160, 128), ["a.png"])
    item = DatasetItem(tmp_path / "a.png", "a")
    examples = list(generate_synthetic_examples(item, [*FAMILIES], np.random.default_rng(0)))
    assert sorted(example.family for example in examples) == sorted(FAMILIES)
    layouts = Counter((example.inputs.shape, *example.ground_truths) for example in examples)
    assert layouts == {((1, 32, 40, 3), 0): 22, ((2, 16, 20, 3), 1): 5}


def test_video_is_scored_on_its_first_frame_and_a_recurrent_one(tmp_path):
    make_video(tmp_path / "a.mp4", generate_frames(8, 64, 48))
    item = DatasetItem(tmp_path / "a.mp4", "a")
    (example,) = generate_synthetic_examples(item, ["uneven"], np.random.default_rng(0))
    assert list(example.ground_truths) == [0, 3]


def test_single_image_model_skips_frames_before_the_scored_frames_predecessor():
    networks = (load_sr("uncapstsr"), ErrorNetwork.load("uncapstsr"), QRNet.load("realtime"))
    runner = ExampleRunner(*networks, EAGER)
    ground_truth = np.stack(generate_frames(5, 64, 48))
    inputs = downscale_clip(ground_truth)
    frame, actual = next(runner.score_example(create_example(inputs, {4: ground_truth[4]})))
    _, expected = next(runner.score_example(create_example(inputs[3:], {1: ground_truth[4]})))
    assert not frame.reset
    assert torch.equal(actual.unenhanced.estimate, expected.unenhanced.estimate)
