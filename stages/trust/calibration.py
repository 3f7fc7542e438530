"""What every version of a calibration provides: a threshold and a status for each frame."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from stages.core.frame import Frame, OutsideReason
from stages.core.stage import StageState
from stages.core.subpixel import SCALES
from stages.trust.conformal import Rule
from stages.utils.errors import InputError

RULES: tuple[Rule, ...] = get_args(Rule)


class CalibrationKey(NamedTuple):
    """The settings of a run that select one cell of a calibration's tables."""

    scale: int
    enhanced: bool
    failure_db: float
    rule: Rule = "procedure"


class Assessment(NamedTuple):
    """What a frame shows, as far as its calibration is concerned."""

    covariates: tuple[float, ...]
    """The values on which its threshold depends."""
    reason: OutsideReason | None
    """Why it is out-of-distribution, if it is."""
    ood_score: float
    """Above 1 is out-of-distribution."""


class FrameMonitor(ABC):
    """Assesses the frames of one stream, in order."""

    @abstractmethod
    def assess_frame(self, frame: Frame, fov_mask: NDArray[np.bool_]) -> Assessment:
        """Assess `frame`, which has passed the sr stage. `fov_mask` is False in its border."""

    def state_dict(self) -> StageState:
        """Return the state that gives the same assessments from the next frame on."""
        return {}

    def load_state_dict(self, saved: StageState) -> None:  # noqa: B027
        """Load the result of `state_dict`. Without it, the next frame starts a scene."""


@dataclass(frozen=True)
class Calibration(ABC):
    """The thresholds of one set of networks. The field names are keys of the file."""

    weights: dict[str, str]
    """The fingerprints of the sr, trust and enhance networks for which it is valid."""
    failure_db: list[float]
    samples: NDArray[np.int64]
    """The number of procedures or blocks that fail, whose first axes are the rule and the scale."""

    @property
    def scales(self) -> list[int]:
        """The largest scale that has a failing sample, and all smaller scales."""
        sampled = [scale for index, scale in enumerate(SCALES) if self.samples[:, index].any()]
        max_scale = max(sampled, default=SCALES[0])
        return [scale for scale in SCALES if scale <= max_scale]

    @abstractmethod
    def create_monitor(self) -> FrameMonitor:
        """Return a monitor for a new stream."""

    @abstractmethod
    def select_threshold(
        self, key: CalibrationKey, alpha: float, covariates: tuple[float, ...]
    ) -> tuple[float, bool]:
        """Return a frame's threshold, and whether enough samples support it.

        Raises:
            InputError: As `check_support` does.
        """

    @abstractmethod
    def check_support(self, key: CalibrationKey, alpha: float) -> None:
        """Raise InputError if the calibration lacks `key`, or has too few samples for `alpha`."""

    def get_cell_index(self, key: CalibrationKey) -> tuple[int, int, int, int]:
        """Return the indices of the key's rule, scale, enhancement and failure level.

        Raises:
            InputError: The calibration lacks the key's failure level or scale.
        """
        if key.failure_db not in self.failure_db:
            raise InputError(
                f"the calibration has no failure level of {key.failure_db:g} dB (it has "
                f"{', '.join(f'{level:g}' for level in self.failure_db)}); "
                "`endostream calibrate --failure-db` adds one"
            )
        if key.scale not in self.scales:
            raise InputError(
                f"the calibration has no truth at {key.scale}x; use --scale {self.scales[0]}"
            )
        return (
            RULES.index(key.rule),
            SCALES.index(key.scale),
            1 if key.enhanced else 0,
            self.failure_db.index(key.failure_db),
        )

    def check_shapes(self, **expected_shapes: tuple[int, ...]) -> None:
        """Raise ValueError unless each named array has its expected shape."""
        for name, expected_shape in expected_shapes.items():
            if (shape := getattr(self, name).shape) != expected_shape:
                raise ValueError(f"{name} has shape {shape}, expected {expected_shape}")


def get_shipped_calibration_path(size: str) -> Path:
    """Return the path of the calibration for the shipped model named `size`."""
    return Path(__file__).parent / f"{size}.calibration.safetensors"
