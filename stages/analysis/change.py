"""How much each frame differs from the earlier ones, for speeding through similar frames."""

from typing import NamedTuple

import cv2

from stages.core.image import RgbImage
from stages.media.redness import average_cells

# The most by which any 4x4 cell of a similar frame differs from the earlier ones, in 8-bit levels.
MAX_SIMILAR_DIFFERENCE = 10


class FrameChange(NamedTuple):
    mean_difference: float | None
    """From the previous frame, in 8-bit levels. None if there is none of the same size."""
    is_similar: bool
    """Whether every cell is close to that of the previous frame, and of the last dissimilar one."""


class ChangeDetector:
    """Compares consecutive frames in cells of 4x4 pixels.

    One cell that differs makes a frame dissimilar, so a small lesion is not averaged away. A
    frame is also compared with the last dissimilar one, so slow drift cannot accumulate undetected.
    """

    def __init__(self) -> None:
        self._previous: RgbImage | None = None
        self._reference: RgbImage | None = None

    def measure_change(self, image: RgbImage) -> FrameChange:
        """Compare `image`, uint8 RGB of shape (height, width, 3), with the frames before it."""
        cells = average_cells(image)
        previous = self._previous
        self._previous = cells
        if previous is None or self._reference is None or previous.shape != cells.shape:
            self._reference = cells
            return FrameChange(None, False)
        is_similar = all(
            cv2.norm(cells, other, cv2.NORM_INF) <= MAX_SIMILAR_DIFFERENCE
            for other in (self._reference, previous)
        )
        if not is_similar:
            self._reference = cells
        return FrameChange(cv2.norm(cells, previous, cv2.NORM_L1) / cells.size, is_similar)
