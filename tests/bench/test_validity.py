"""`bench quality --validity`."""

import numpy as np
import pytest
from figures import assert_matches_figures
from support import generate_frames, save_images

from bench.quality.clips import list_test_items
from bench.quality.mask_runner import compute_image_block_errors
from bench.quality.validity import TRACKS, ValidityEvaluator
from endostream import Processor
from pipeline.chain.model_store import ModelStore
from pipeline.config.settings import Settings
from stages.data.degradations import blur_clip, downscale_clip
from stages.utils.errors import InputError


def score_directory(directory, track_names, **settings):
    evaluator = ValidityEvaluator(Settings(**settings), ModelStore(), track_names)
    return evaluator.score_items(list_test_items([directory], []))


def test_miss_rate_equals_that_of_the_api_and_counts_only_calibrated_frames(tmp_path):
    (ground_truth,) = generate_frames(1, 384, 320)
    save_images(tmp_path, [ground_truth])
    tables = score_directory(tmp_path, ["blur-0.6", "noise-35"], failure_db=30)
    result = Processor(failure_db=30, overlay=False).push(
        blur_clip(downscale_clip(ground_truth[None]), 0.6)[0]
    )
    is_failing = compute_image_block_errors(result.frame, ground_truth, 4).numpy() > 1e-3
    blurred, noisy = tables["directory 1, stills"].values()
    assert blurred["miss_percent"] == pytest.approx(100 * (~result.blocks[is_failing]).mean())
    assert blurred["area_percent"] == pytest.approx(100 * result.masked)
    assert blurred["failing_percent"] == pytest.approx(100 * is_failing.mean())
    assert (noisy["calibrated_percent"], noisy["groups"]) == (0, 0)
    assert sum(row["frames"] for row in tables["all frames, by OOD score"].values()) == 2


def test_every_track_gives_a_quarter_size_clip():
    scene = np.stack(generate_frames(2, 128, 96))
    for family in TRACKS.values():
        inputs, ground_truth = family.synthesize_pair(scene, np.random.default_rng(0))
        assert (inputs.shape, ground_truth.shape) == ((2, 24, 32, 3), scene.shape)


def test_unknown_track_is_refused(tmp_path):
    with pytest.raises(InputError, match="track = 'blur': should be one of clean"):
        score_directory(tmp_path, ["blur"])


@pytest.mark.slow
def test_published_capsule_figures(shared):
    track_names = ["clean", "noisy", "compressed", "camera"]
    tables = score_directory(shared / "data/stills/capsule", track_names, device="cpu")
    rows = {
        name: {"Capsule": row["miss_percent"]}
        for name, row in tables["directory 1, stills"].items()
    }
    assert_matches_figures("validity", rows, ["Capsule"])
