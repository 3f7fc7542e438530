"""The region of descriptors that a calibration's frames occupy, and the distance from it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stages.core.frame import OutsideReason
from stages.ood.network import DESCRIPTOR_REASONS, Descriptor

# Each limit lies above this quantile of the calibration's descriptors, by its margin.
LIMIT_QUANTILES = (0.97, 0.995, 0.995, 0.995, 0.995, 0.995)
LIMIT_MARGINS = (0, 0.1, 0.2, 0.1, 0.2, 0.5)
# Other kinds of endoscopy than the calibration's get less confident logits, and stay inside.
MIN_CONTENT_LIMIT = 0.0
# A frame that is cleaner than any of the calibration's by this much is unfamiliar too.
LOW_MARGIN = 0.6
# The distances from the limits that change the score by 1.
SCORE_UNITS = np.array([8, 1, 1.5, 1.5, 1.5, 0.8])
# The hysteresis: an outside stream returns when its score has fallen to this. The
# difference from 1 is within each margin, so that the calibration's own frames return.
RETURN_SCORE = 0.94


@dataclass(frozen=True)
class DescriptorRegion:
    """The bounds of each element of a descriptor. The field names are keys of the file."""

    low: list[float]
    high: list[float]

    def __post_init__(self) -> None:
        bounds = np.array([self.low, self.high], float)
        if bounds.shape != (2, len(DESCRIPTOR_REASONS)) or not np.isfinite(bounds).all():
            raise ValueError(f"low and high should have {len(DESCRIPTOR_REASONS)} finite elements")

    @classmethod
    def from_descriptors(cls, descriptors: NDArray[np.float64]) -> Self:
        """Fit a region to a calibration's `descriptors`, (frames, elements)."""
        high = np.quantile(descriptors, LIMIT_QUANTILES, axis=0).diagonal() + LIMIT_MARGINS
        high[0] = max(high[0], MIN_CONTENT_LIMIT)
        return cls(descriptors.min(0).tolist(), high.tolist())

    def compute_score(self, descriptor: Descriptor) -> tuple[float, OutsideReason]:
        """Return the OOD score, which exceeds 1 outside the region, and its main cause."""
        scores = 1 + (descriptor - self.high) / SCORE_UNITS
        low_scores = 1 + (self.low - descriptor - LOW_MARGIN) / SCORE_UNITS
        score = scores.max()
        reason = DESCRIPTOR_REASONS[scores.argmax()]
        if (low_score := low_scores[1:].max()) > max(score, 1):
            score = low_score
            reason = OutsideReason.CONTENT
        # Darkness makes the other elements unreliable.
        if scores[DESCRIPTOR_REASONS.index(OutsideReason.DARKNESS)] > 1:
            reason = OutsideReason.DARKNESS
        return float(score), reason

    def clip_descriptor(self, descriptor: Descriptor) -> Descriptor:
        """Return the nearest descriptor in the region, so that no model of it extrapolates."""
        return descriptor.clip(self.low, self.high)
