"""Calibrations in the format of release 0.1.0."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from support import generate_frames

from endostream import OutsideReason, Processor
from pipeline.chain.builder import build_stages
from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import create_plan, load_risk_control
from pipeline.config.settings import load_settings
from stages.core.frame import Frame
from stages.core.stage import run_stages
from stages.data.synthetic import apply_capsule_fov
from stages.trust.calibration import Assessment
from stages.trust.class_calibration import FrameCondition
from stages.trust.feature_ranges import compute_ood_features

MODEL = "realtime-0.1"
(TISSUE,) = generate_frames(1, 160, 128, noise=3)


@pytest.mark.parametrize(
    ("image", "expected_reason"),
    [
        (TISSUE, None),
        (cv2.resize(data.astronaut(), (160, 128)), OutsideReason.CONTENT),
        (apply_capsule_fov(TISSUE[:, :128]), OutsideReason.FIELD_SHAPE),
    ],
    ids=["tissue", "a person", "a capsule's field"],
)
def test_feature_ranges_give_a_reason(image, expected_reason):
    assert Processor(model=MODEL).push(image).reason == expected_reason


def test_crop_does_not_hide_a_square_field_of_view():
    for padding_rows, expected_status in ((8, "calibrated"), (32, "outside calibration")):
        padded = np.pad(TISSUE, ((0, padding_rows), (0, 0), (0, 0)))
        assert Processor(model=MODEL, crop=(0, 0, 160, 128)).push(padded).status == expected_status


def test_each_condition_gets_its_own_threshold():
    models = ModelStore()
    plan = create_plan(load_settings(model=MODEL), models)
    risk_control = load_risk_control(plan, models)
    stages = build_stages(plan, models, ["decode", "sr", "trust"])
    dark_clip = [image // 3 for image in generate_frames(2)]
    clip = generate_frames(2) + generate_frames(1, seed=5, noise=10) + dark_clip
    actual = [run_stages(stages, Frame(0, 0, image)).trust.threshold for image in clip]
    conditions = [
        FrameCondition.INITIAL_LOW_NOISE,
        FrameCondition.RECURRENT,
        FrameCondition.INITIAL_NOISY,
        FrameCondition.DARK_INITIAL_LOW_NOISE,
        FrameCondition.DARK_RECURRENT,
    ]
    assessments = [Assessment((condition,), None, 0) for condition in conditions]
    assert actual == [risk_control.select_threshold(4, assessment)[0] for assessment in assessments]
    assert len(set(actual)) > 3


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 256]))
def test_ood_features_are_finite_for_any_image(width, height, value_count):
    image = np.random.default_rng(0).integers(value_count, size=(height, width, 3), dtype=np.uint8)
    assert np.isfinite(compute_ood_features(image)).all()
