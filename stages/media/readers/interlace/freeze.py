"""Recognition of a combed frame that is shown again, exactly or with noise."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_MEAN_CHANGE = 3  # In 8-bit levels, over all cells.
# Both are relative to the reference's alternation. Motion changes a cell by about twice that.
MAX_CHANGE_FRACTION = 0.5
MIN_ALTERNATION_FRACTION = 0.5


class FreezeReference(NamedTuple):
    """The first frame of a possible freeze. It is not updated, so slow motion accumulates."""

    responses: NDArray[np.float32]
    """Each cell's mean at index 0, and its alternation at index 1."""
    weights: NDArray[np.float32]
    """The strength of each cell's combing."""

    def matches_frame(self, responses: NDArray[np.float32]) -> bool:
        """Return whether the frame with `responses` has the same combing and no motion."""
        change = np.abs(responses[0] - self.responses[0])
        if change.mean() > MAX_MEAN_CHANGE:
            return False
        signed_weights = self.weights * np.sign(self.responses[1])
        reference_alternation = np.vdot(signed_weights, self.responses[1])
        return bool(
            np.vdot(self.weights, change) < MAX_CHANGE_FRACTION * reference_alternation
            and np.vdot(signed_weights, responses[1])
            > MIN_ALTERNATION_FRACTION * reference_alternation
        )
