"""Version 1 of the calibration, which has a risk curve for each of six classes of frame."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from stages.core.frame import Frame
from stages.core.subpixel import SCALES
from stages.trust.calibration import RULES, Assessment, Calibration, CalibrationKey, FrameMonitor
from stages.trust.conformal import compute_min_samples, select_threshold_index
from stages.trust.feature_ranges import (
    FeatureRange,
    estimate_noise_level,
    find_outside_reason,
    measure_brightness,
)

# Both are in uint8 steps.
NOISE_THRESHOLD = 5.5
DARKNESS_THRESHOLD = 105


class FrameCondition(IntEnum):
    """The class of a frame, each of which has its own threshold.

    An initial frame has no recurrent state: it is a single image, or the first frame after a scene
    cut. The values index the stored tables, so their order must not change.
    """

    INITIAL_LOW_NOISE = 0
    INITIAL_NOISY = 1
    RECURRENT = 2
    DARK_INITIAL_LOW_NOISE = 3
    DARK_INITIAL_NOISY = 4
    DARK_RECURRENT = 5

    @classmethod
    def from_frame(cls, frame: Frame) -> "FrameCondition":
        """Classify `frame` by its recurrent state, noise level and brightness."""
        is_dark = measure_brightness(frame.source) < DARKNESS_THRESHOLD
        if not frame.reset:
            return cls.DARK_RECURRENT if is_dark else cls.RECURRENT
        if estimate_noise_level(frame.source) > NOISE_THRESHOLD:
            return cls.DARK_INITIAL_NOISY if is_dark else cls.INITIAL_NOISY
        return cls.DARK_INITIAL_LOW_NOISE if is_dark else cls.INITIAL_LOW_NOISE


@dataclass(frozen=True)
class _RangeMonitor(FrameMonitor):
    """A frame's one covariate is its `FrameCondition`."""

    feature_ranges: list[FeatureRange]

    def assess_frame(self, frame: Frame, fov_mask: NDArray[np.bool_]) -> Assessment:
        reason = find_outside_reason(self.feature_ranges, frame.source, frame.source_has_square_fov)
        return Assessment((FrameCondition.from_frame(frame),), reason, np.inf if reason else 0)


@dataclass(frozen=True)
class ClassCalibration(Calibration):
    """The format of release 0.1.0. `samples` is indexed like `risk` without its last axis."""

    likeness: list[FeatureRange]
    """The feature ranges. A frame is in distribution if any of them contains its features."""
    thresholds: NDArray[np.float32]
    risk: NDArray[np.floating]
    """Indexed by (rule, scale, enhanced, condition, failure level, threshold)."""

    def __post_init__(self) -> None:
        shape = (len(RULES), len(SCALES), 2, len(FrameCondition), len(self.failure_db))
        self.check_shapes(samples=shape, risk=(*shape, len(self.thresholds)))

    def create_monitor(self) -> FrameMonitor:
        return _RangeMonitor(self.likeness)

    def select_threshold(
        self, key: CalibrationKey, alpha: float, covariates: tuple[float, ...]
    ) -> tuple[float, bool]:
        """A condition that has too few samples gets the threshold of the one with the most."""
        rule, scale, enhanced, level = self.get_cell_index(key)
        sample_counts = self.samples[rule, scale, enhanced, :, level]
        condition = int(covariates[0])
        is_supported = bool(sample_counts[condition] >= compute_min_samples(alpha))
        if not is_supported:
            condition = int(sample_counts.argmax())
        risk = self.risk[rule, scale, enhanced, condition, level]
        index = select_threshold_index(risk, int(sample_counts[condition]), alpha)
        return float(self.thresholds[index]), is_supported

    def check_support(self, key: CalibrationKey, alpha: float) -> None:
        self.select_threshold(key, alpha, (FrameCondition.RECURRENT,))
