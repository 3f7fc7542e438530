"""Detection of live video that has stopped changing, as with an endoscope's freeze button."""

import cv2
import numpy as np

from stages.core.image import RgbImage

THUMBNAIL_SIDE = 48
MIN_FREEZE_SECONDS = 0.8
# The mean absolute difference, in 8-bit levels. Sensor noise exceeds it, and re-encoding a single
# image does not.
MAX_DIFFERENCE = 0.4


class FreezeDetector:
    def __init__(self) -> None:
        self.reference = np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8)
        self.reference_seconds = np.inf

    def is_frozen(self, image: RgbImage, seconds: float) -> bool:
        """Return whether the image has been unchanged for `MIN_FREEZE_SECONDS` at time `seconds`.

        Only the center is compared, because a burnt-in clock keeps changing.
        """
        height, width, _ = image.shape
        center = image[height // 4 : height - height // 4, width // 4 : width - width // 4]
        thumbnail = cv2.resize(
            center, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_NEAREST
        )
        if (
            seconds < self.reference_seconds
            or cv2.absdiff(thumbnail, self.reference).mean() > MAX_DIFFERENCE
        ):
            self.reference = np.asarray(thumbnail, np.uint8)
            self.reference_seconds = seconds
        return seconds - self.reference_seconds > MIN_FREEZE_SECONDS
