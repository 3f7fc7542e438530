"""A run's target miss rate, and the threshold and status that it gives a frame."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stages.core.frame import Frame, OutsideReason
from stages.core.stage import StageState
from stages.trust.calibration import Assessment, Calibration, CalibrationKey, FrameMonitor
from stages.trust.conformal import Rule


@dataclass(frozen=True)
class RiskControl:
    """The risk bound that the mask should satisfy, and the calibration that sets its threshold."""

    calibration: Calibration
    alpha: float
    failure_db: float
    rule: Rule
    enhanced: bool
    full_strength: bool = True
    """Whether the enhancer runs at full strength, which is all that calibrations cover."""

    def check_support(self, scale: int) -> None:
        """Raise InputError if the calibration cannot meet these settings at `scale`."""
        self.calibration.check_support(self._create_key(scale), self.alpha)

    def select_threshold(
        self, scale: int, assessment: Assessment
    ) -> tuple[float, OutsideReason | None]:
        """Return a frame's threshold, and the reason why it carries no guarantee, if any."""
        threshold, is_supported = self.calibration.select_threshold(
            self._create_key(scale), self.alpha, assessment.covariates
        )
        if self.rule != "procedure":
            return threshold, OutsideReason.POOLED_RULE
        if not self.full_strength:
            return threshold, OutsideReason.PARTIAL_STRENGTH
        return threshold, assessment.reason if is_supported else OutsideReason.FEW_SAMPLES

    def _create_key(self, scale: int) -> CalibrationKey:
        return CalibrationKey(scale, self.enhanced, self.failure_db, self.rule)


@dataclass(frozen=True)
class AssessmentRecorder(FrameMonitor):
    """Stores the assessments of `monitor` on the frames, for a viewer's other thresholds."""

    monitor: FrameMonitor

    def assess_frame(self, frame: Frame, fov_mask: NDArray[np.bool_]) -> Assessment:
        assessment = self.monitor.assess_frame(frame, fov_mask)
        frame.trust.covariates = tuple(map(float, assessment.covariates))
        frame.trust.assessed_reason = assessment.reason
        return assessment

    def state_dict(self) -> StageState:
        return self.monitor.state_dict()

    def load_state_dict(self, saved: StageState) -> None:
        self.monitor.load_state_dict(saved)
