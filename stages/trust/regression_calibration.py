"""Version 2 of the calibration, whose threshold is a linear function of what a frame shows."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stages.core.frame import Frame, OutsideReason
from stages.core.stage import StageState
from stages.core.subpixel import SCALES
from stages.core.weight_sets import Mixture
from stages.ood.network import Descriptor, OodNetwork
from stages.ood.region import RETURN_SCORE, DescriptorRegion
from stages.ood.tracker import DescriptorTracker
from stages.trust.calibration import RULES, Assessment, Calibration, CalibrationKey, FrameMonitor
from stages.trust.conformal import require_samples

OUTSIDE_KEY = "ood is_outside"
FIXED_COVARIATE_COUNT = 21
COVARIATES_PER_WEIGHT_SET = 4


def compute_covariates(
    descriptor: Descriptor, mixture: Mixture, region: DescriptorRegion
) -> tuple[float, ...]:
    """Return 1, the descriptor but for its logit, its products, and the terms of each weight set.

    Those are the set's weight in the SR model's `mixture`, alone and times each degradation.
    """
    elements = region.clip_descriptor(descriptor)[1:].tolist()
    products = (first * second for first, second in combinations_with_replacement(elements, 2))
    factors = (1.0, *elements[: COVARIATES_PER_WEIGHT_SET - 1])
    set_terms = (weight * factor for weight in mixture for factor in factors)
    return (1.0, *elements, *products, *set_terms)


class ThresholdModel(NamedTuple):
    """A linear function of a frame's covariates, which is clipped to `limits`, (low, high)."""

    coefficients: NDArray[np.floating]
    limits: NDArray[np.floating]

    def compute_thresholds(self, covariates: ArrayLike) -> NDArray[np.floating]:
        """Return a threshold, before any shift, for each row of `covariates`."""
        thresholds: NDArray[np.floating] = np.dot(covariates, self.coefficients).clip(*self.limits)
        return thresholds


class _DescriptorMonitor(FrameMonitor):
    def __init__(self, calibration: "RegressionCalibration") -> None:
        self.tracker = DescriptorTracker(calibration.ood_network)
        self.region = calibration.region
        self.covers_video = calibration.covers_video
        self.is_outside = False

    def assess_frame(self, frame: Frame, fov_mask: NDArray[np.bool_]) -> Assessment:
        descriptor = self.tracker.update_descriptor(frame.source, fov_mask, frame.reset)
        score, reason = self.region.compute_score(descriptor)
        max_score = RETURN_SCORE if self.is_outside and not frame.reset else 1
        self.is_outside = not score <= max_score
        covariates = compute_covariates(descriptor, frame.mixture, self.region)
        if self.is_outside:
            return Assessment(covariates, reason, score)
        is_covered = self.covers_video or frame.reset
        return Assessment(covariates, None if is_covered else OutsideReason.FEW_SAMPLES, score)

    def state_dict(self) -> StageState:
        return self.tracker.state_dict() | {OUTSIDE_KEY: self.is_outside}

    def load_state_dict(self, saved: StageState) -> None:
        self.tracker.load_state_dict(saved)
        self.is_outside = saved.get(OUTSIDE_KEY, False)


@dataclass(frozen=True)
class RegressionCalibration(Calibration):
    """A threshold is that of a `ThresholdModel`, plus the shift that meets alpha.

    `samples` is indexed like `shifts` without its last axis.
    """

    ood_network: OodNetwork
    region: DescriptorRegion
    covers_video: bool
    """Whether its data had frames with recurrent state, which pairs of stills lack."""
    coefficients: NDArray[np.float32]
    """Indexed by (scale, enhanced, failure level, covariate)."""
    limits: NDArray[np.float32]
    """Indexed by (scale, enhanced, failure level, low or high)."""
    alphas: NDArray[np.float64]
    """Ascending. A run uses the largest that does not exceed its own."""
    shifts: NDArray[np.float32]
    """Indexed by (rule, scale, enhanced, failure level, alpha). -inf masks everything."""

    def __post_init__(self) -> None:
        shape = (len(RULES), len(SCALES), 2, len(self.failure_db))
        self.check_shapes(
            samples=shape,
            coefficients=(*shape[1:], self.coefficients.shape[-1]),
            limits=(*shape[1:], 2),
            shifts=(*shape, len(self.alphas)),
        )

    def create_monitor(self) -> FrameMonitor:
        return _DescriptorMonitor(self)

    def select_threshold(
        self, key: CalibrationKey, alpha: float, covariates: tuple[float, ...]
    ) -> tuple[float, bool]:
        self.check_support(key, alpha)
        index = self.get_cell_index(key)
        shift = select_shift(self.alphas, self.shifts[index], alpha)
        model = ThresholdModel(self.coefficients[index[1:]], self.limits[index[1:]])
        return float(model.compute_thresholds(covariates) + shift), True

    def check_support(self, key: CalibrationKey, alpha: float) -> None:
        require_samples(int(self.samples[self.get_cell_index(key)]), alpha)


def select_shift(alphas: NDArray[np.float64], shifts: NDArray[np.float32], alpha: float) -> float:
    """Return the shift of the largest of `alphas` up to `alpha`, or -inf if there is none."""
    count = np.searchsorted(alphas, alpha + 1e-9)
    return float(shifts[count - 1]) if count else -np.inf
