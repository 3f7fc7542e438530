"""The super-resolution benchmark's inputs, scores and tables, on generated data."""

import numpy as np
import pytest
import torch
from support import generate_frames, make_video

from bench.quality.clips import list_test_items
from bench.quality.degrader import ClipDegrader
from bench.quality.mask_runner import compute_image_block_errors
from bench.quality.resolution import ResolutionEvaluator
from bench.quality.scores import METRICS, score_images
from pipeline.chain.model_store import ModelStore
from pipeline.config.settings import Settings
from stages.core.image import to_chw_float
from stages.core.subpixel import to_subpixel
from stages.data.degradations import DEGRADATIONS, SHARP_DEGRADATIONS
from stages.metrics.luma import compute_luma_psnr, ssim
from stages.metrics.psnr import psnr
from stages.trust.network import compute_block_errors


def generate_random_images(count, height, width):
    return np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)


def test_noise_does_not_depend_on_the_selected_degradations():
    clips = generate_random_images(2, 64, 64)[:, None]
    sharp_rng = np.random.default_rng(0)
    camera_rng = np.random.default_rng(0)
    selections = [[*DEGRADATIONS], *([name] for name in DEGRADATIONS)]
    degraders = [ClipDegrader(selection) for selection in selections]
    for clip in clips:
        expected = {name: DEGRADATIONS[name](clip, sharp_rng) for name in SHARP_DEGRADATIONS}
        expected["camera"] = DEGRADATIONS["camera"](clip, camera_rng)
        for selection, degrader in zip(selections, degraders, strict=True):
            actual = dict(degrader.degrade_clip(clip))
            np.testing.assert_equal(actual, {name: expected[name] for name in selection})


def test_center_score_covers_exactly_the_middle_60_percent():
    ground_truth = np.full((40, 80, 3), 100, np.uint8)
    image = np.zeros_like(ground_truth)
    image[8:32, 16:64] = 110
    image[9:31, 17:63] = 100
    error_fraction = 1 - 22 * 46 / (24 * 48)
    (scores,) = score_images([image], ground_truth, METRICS)
    assert dict(zip(METRICS, scores, strict=True)) == {
        "RGB dB": psnr(image, ground_truth),
        "luma dB": compute_luma_psnr(image, ground_truth),
        "SSIM": ssim(image, ground_truth),
        "centre dB": pytest.approx(10 * np.log10(255**2 / (100 * error_fraction))),
    }


@pytest.mark.parametrize("scale", [4, 2, 1])
def test_image_block_errors_equal_those_of_the_subpixel_layout(scale):
    images = generate_random_images(2, 24, 40)
    output, target = (to_subpixel(to_chw_float(image[None]), scale) for image in images)
    expected = compute_block_errors(output, target)[0, 0]
    assert torch.equal(compute_image_block_errors(*images, scale), expected)


def test_each_video_directory_gets_the_figures_of_a_separate_run(tmp_path):
    directories = [tmp_path / "patient-a", tmp_path / "patient-b"]
    for directory, width in zip(directories, (64, 96), strict=True):
        directory.mkdir()
        make_video(directory / "clip.mp4", generate_frames(2, width, 64))
    models = ModelStore()

    def score_directories(selected_directories):
        evaluator = ResolutionEvaluator(Settings(), models, [])
        return evaluator.score_items(list_test_items(selected_directories, []))

    combined = score_directories(directories)
    separate = score_directories(directories[1:])
    assert "patient" not in str(combined)
    assert not any("directory" in title for title in separate)
    for name in (*METRICS, "mask", "promises"):
        assert combined[f"video directory 2, {name}"] == separate[f"video, {name}"]
    first, second = (combined[f"video directory {n}, RGB dB"]["endostream"] for n in (1, 2))
    assert list(first) == ["clean", "noisy", "compressed", "camera"]
    assert first != second
    pooled = {name: (first[name] + second[name]) / 2 for name in first}
    assert combined["video, RGB dB"]["endostream"] == pytest.approx(pooled)
    assert list(combined["video, dB gained from the state"]) == ["video 1", "video 2"]
