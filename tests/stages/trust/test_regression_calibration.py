from dataclasses import replace
from itertools import product

import cv2
import numpy as np
import pytest
from support import generate_frames

from stages.core.frame import Frame, OutsideReason
from stages.ood.region import SCORE_UNITS
from stages.ood.tracker import INTERVAL_FRAMES
from stages.trust.calibration import CalibrationKey, get_shipped_calibration_path
from stages.trust.calibration_file import load_calibration, save_calibration

(TISSUE,) = generate_frames(1, 96, 80, noise=3)
FOV_MASK = np.ones(TISSUE.shape[:2], bool)
MIXTURE = (1, 0, 0, 0, 0, 0, 0)


def load_shipped(size="realtime"):
    return load_calibration(get_shipped_calibration_path(size))


def assess_image(monitor, image, reset=False):
    return monitor.assess_frame(Frame(0, 0, image, reset=reset, mixture=MIXTURE), FOV_MASK)


@pytest.mark.parametrize("size", ["realtime", "native", "quality"])
def test_stricter_risk_bound_lowers_the_threshold(size):
    calibration = load_shipped(size)
    covariates = assess_image(calibration.create_monitor(), TISSUE).covariates
    for scale, enhanced in product(calibration.scales, (False, True)):
        key = CalibrationKey(scale, enhanced, 22)
        thresholds = [
            calibration.select_threshold(key, alpha, covariates)[0] for alpha in (0.05, 0.1, 0.3)
        ]
        assert -np.inf < thresholds[0] < thresholds[1] < thresholds[2]
        # An alpha between two stored values gets the stricter one.
        assert calibration.select_threshold(key, 0.104, covariates)[0] == thresholds[1]
    # At a small scale, the few failures at 22 dB can need a lower threshold than the many at 30.
    for enhanced in (False, True):
        keys = (CalibrationKey(calibration.scales[0], enhanced, level) for level in (22, 30))
        lenient, strict = (calibration.select_threshold(key, 0.1, covariates)[0] for key in keys)
        assert strict < lenient


def test_saved_calibration_gives_the_same_threshold(tmp_path):
    save_calibration(load_shipped(), tmp_path / "copy")
    thresholds = []
    for calibration in (load_shipped(), load_calibration(tmp_path / "copy")):
        covariates = assess_image(calibration.create_monitor(), TISSUE).covariates
        thresholds.append(
            calibration.select_threshold(CalibrationKey(4, True, 22), 0.1, covariates)
        )
    assert thresholds[0] == thresholds[1]


class ScriptedNetwork:
    """Reports the blur that gives each of `scores` in turn."""

    def __init__(self, region, scores):
        self.region = region
        self.scores = iter(scores)

    def describe_image(self, image, fov_mask, content_logit):
        descriptor = np.array(self.region.low)
        descriptor[1] = self.region.high[1] + (next(self.scores) - 1) * SCORE_UNITS[1]
        return descriptor


def test_status_changes_once_while_the_score_hovers_at_its_limit():
    calibration = load_shipped()
    scores = [0.96, *4 * [1.1, 0.9], 0.5, 0.5]
    network = ScriptedNetwork(calibration.region, scores)
    monitor = replace(calibration, ood_network=network).create_monitor()
    assessments = [assess_image(monitor, TISSUE) for _ in range(len(scores) * INTERVAL_FRAMES)]
    assessments = assessments[::INTERVAL_FRAMES]
    assert [assessment.ood_score > 1 for assessment in assessments[:9]] == [
        False,
        *4 * [True, False],
    ]
    assert [assessment.reason for assessment in assessments] == [
        None,
        *8 * [OutsideReason.BLUR],
        None,
        None,
    ]


def test_restored_monitor_continues_with_the_same_assessments():
    calibration = load_shipped()
    clip = [cv2.GaussianBlur(TISSUE, (0, 0), 0.3 * (1 + index)) for index in range(14)]
    monitor = calibration.create_monitor()
    for image in clip[:8]:
        assess_image(monitor, image)
    restored = calibration.create_monitor()
    restored.load_state_dict(monitor.state_dict())
    expected = [assess_image(monitor, image) for image in clip[8:]]
    assert [assess_image(restored, image) for image in clip[8:]] == expected
    assert expected[0] != expected[-1]
