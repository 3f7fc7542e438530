"""Tests of the selection of a stream's weight set."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from stages.data.clips import read_first_frames, trim_clip
from stages.data.dataset import list_split_items
from stages.data.degradations import DEGRADATIONS
from stages.sr.estimator import PATCH_SIDE
from stages.sr.registry import load_sr
from stages.sr.selector import (
    ESTIMATION_INTERVAL_FRAMES,
    PART_COUNT,
    WeightSetSelector,
    estimate_mixture,
    sample_patches,
)

FIRST_CLASS = (200, 100, 100)
SECOND_CLASS = (100, 200, 100)


class ColorEstimator(nn.Module):
    """Gives each of three classes a logit that grows with the mean of one color channel."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(10.0))

    def forward(self, patches):
        return patches.mean((2, 3)) * self.gain


def run_selector(selector, colors, reset=False, side=40):
    images = (np.full((side, side, 3), color, np.uint8) for color in colors)
    return np.array([selector.update_mixture(image, reset) for image in images])


def test_lasting_change_moves_to_the_new_set_gradually():
    mixtures = run_selector(
        WeightSetSelector(ColorEstimator()), [FIRST_CLASS] * 40 + [SECOND_CLASS] * 40
    )
    assert (mixtures[:40] == (1, 0, 0)).all()
    assert (mixtures[-1] == (0, 1, 0)).all()
    assert np.abs(np.diff(mixtures, axis=0)).max() == 1 / PART_COUNT


def test_ambiguous_frames_get_a_constant_mixture():
    colors = [(150, 150, 50)] * 4 + ([(154, 150, 50)] * 20 + [(150, 154, 50)] * 20) * 3
    assert (run_selector(WeightSetSelector(ColorEstimator()), colors) == (0.5, 0.5, 0)).all()


def test_brief_change_keeps_the_set():
    colors = [FIRST_CLASS] * 40 + [SECOND_CLASS] * ESTIMATION_INTERVAL_FRAMES + [FIRST_CLASS] * 40
    assert (run_selector(WeightSetSelector(ColorEstimator()), colors) == (1, 0, 0)).all()


def test_misleading_first_frame_is_corrected_before_the_first_interval():
    mixtures = run_selector(
        WeightSetSelector(ColorEstimator()), [FIRST_CLASS] + [SECOND_CLASS] * 10
    )
    assert mixtures[0, 0] == mixtures[-1, 1] == 1


def test_scene_cut_selects_at_once():
    mixtures = run_selector(WeightSetSelector(ColorEstimator()), [FIRST_CLASS, SECOND_CLASS], True)
    assert mixtures.tolist() == [[1, 0, 0], [0, 1, 0]]


def test_selector_that_may_not_switch_selects_once_for_each_size():
    selector = WeightSetSelector(ColorEstimator(), may_switch=False)
    colors = [FIRST_CLASS] + [SECOND_CLASS] * 40
    assert (run_selector(selector, colors, reset=True) == (1, 0, 0)).all()
    assert (run_selector(selector, [SECOND_CLASS], side=48) == (0, 1, 0)).all()


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1))
def test_restored_selector_continues_with_the_same_valid_mixtures(seed):
    rng = np.random.default_rng(seed)
    colors = rng.integers(30, 256, (6, 3)).repeat(11, axis=0)
    split_index = rng.integers(1, len(colors))
    original = WeightSetSelector(ColorEstimator())
    run_selector(original, colors[:split_index])
    restored = WeightSetSelector(ColorEstimator())
    restored.load_state_dict(original.state_dict())
    expected = run_selector(original, colors[split_index:])
    assert np.array_equal(run_selector(restored, colors[split_index:]), expected)
    assert (expected >= 0).all() and (expected.sum(1) == 1).all()


@pytest.mark.parametrize("size", [(1, 1), (5, 300), (32, 32), (33, 31), (1080, 1920)])
def test_any_frame_size_gives_a_bounded_number_of_whole_patches(size):
    patches = sample_patches(np.zeros((*size, 3), np.uint8))
    assert patches.shape[1:] == (PATCH_SIDE, PATCH_SIDE, 3)
    assert 1 <= len(patches) <= 16


def test_black_border_is_not_sampled():
    image = np.zeros((300, 400, 3), np.uint8)
    image[:, 200:] = np.random.default_rng(0).integers(100, 110, (300, 200, 3))
    assert sample_patches(image).mean((1, 2, 3)).min() > 50


@pytest.mark.parametrize(
    ("track", "expected_names"),
    [
        ("clean", {"clean"}),
        ("noisy", {"noisy"}),
        ("compressed", {"compressed"}),
        ("camera", {"soft", "blurred", "blocky"}),
    ],
)
def test_shipped_estimator_recognizes_each_track(shared, track, expected_names):
    network = load_sr("realtime")
    rng = np.random.default_rng(0)
    items = list_split_items(shared / "data/stills/colon", "val")
    clips = [DEGRADATIONS[track](trim_clip(read_first_frames(item, 1)), rng) for item in items]
    mixtures = [estimate_mixture(network.estimator, clip[0]) for clip in clips]
    names = [network.set_names[np.argmax(mixture)] for mixture in mixtures]
    assert np.mean([name in expected_names for name in names]) >= 0.9
