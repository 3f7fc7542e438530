"""Detection of scene cuts: frames that are unrelated to the previous frame."""

import cv2
import numpy as np
from numpy.typing import NDArray

from stages.core.image import RgbImage

THUMBNAIL_SIDE = 16
# Mean absolute differences, in 8-bit levels. Only between the two does the correlation decide,
# so that two flat frames, whose correlation is meaningless, are not a cut.
MIN_DIFFERENCE = 6
MAX_DIFFERENCE = 40
MIN_CORRELATION = 0.6


class SceneCutDetector:
    """Compares thumbnails of the center, because border and text are the same across a cut."""

    def __init__(self) -> None:
        self.shape: tuple[int, ...] = ()
        self.previous_thumbnail: NDArray[np.float32]

    def is_cut(self, image: RgbImage) -> bool:
        """Return whether `image` is the first, changes size, or is unrelated to the last one."""
        height, width, _ = image.shape
        center = image[height // 8 : height - height // 8, width // 8 : width - width // 8]
        subsampled = cv2.resize(
            center, (4 * THUMBNAIL_SIDE, 4 * THUMBNAIL_SIDE), interpolation=cv2.INTER_NEAREST
        )
        thumbnail = cv2.resize(
            subsampled, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA
        ).astype(np.float32)
        is_cut = image.shape != self.shape or _are_unrelated(thumbnail, self.previous_thumbnail)
        self.shape = image.shape
        self.previous_thumbnail = thumbnail
        return is_cut


def _are_unrelated(first: NDArray[np.float32], second: NDArray[np.float32]) -> bool:
    difference = np.abs(first - second).mean()
    if not MIN_DIFFERENCE < difference < MAX_DIFFERENCE:
        return bool(difference >= MAX_DIFFERENCE)
    a, b = (thumbnail - thumbnail.mean((0, 1)) for thumbnail in (first, second))
    return bool((a * b).sum() <= MIN_CORRELATION * np.sqrt((a * a).sum() * (b * b).sum()))
