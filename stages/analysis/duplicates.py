"""Detection of duplicate frames, for which the last processed frame's result is reused."""

import cv2
import numpy as np

from stages.core.image import RgbImage

# Compression noise mostly cancels when averaged over a small lesion's area, and a lesion does not.
LESION_SIDE = 5
# The largest mean differences in Y, Cr and Cb that count as compression noise, in 8-bit levels.
MAX_CODEC_ERROR = (3.5, 3, 4.5)
# A change to less than this fraction of the samples is isolated, and has half the tolerance.
MAX_ISOLATED_FRACTION = 0.005
BAND_ROWS = 24
RGB_TO_YCRCB = np.array([[0.299, 0.587, 0.114], [0.5, -0.419, -0.081], [-0.169, -0.331, 0.5]])


class DuplicateDetector:
    """Detects duplicate frames. With `lossy`, they may differ by compression noise."""

    def __init__(self, lossy: bool) -> None:
        self.lossy = lossy
        self.reference: RgbImage | None = None

    def is_repeat(self, image: RgbImage, forget: bool) -> bool:
        """Return whether `image` duplicates the reference image, which it otherwise replaces.

        The reference is the first of a sequence of duplicates, so that slow changes cannot
        accumulate undetected. With `forget`, the reference is discarded first.
        """
        reference = None if forget else self.reference
        if reference is not None and reference.shape == image.shape:
            max_difference = cv2.norm(image, reference, cv2.NORM_INF)
            if max_difference == 0 or (self.lossy and _is_compression_noise(image, reference)):
                return True
        self.reference = image.copy()  # The caller may reuse its array.
        return False


def _is_compression_noise(image: RgbImage, reference: RgbImage) -> bool:
    # Most frames have moved, which a band of rows shows at a fraction of the cost.
    band = slice(len(image) // 2, len(image) // 2 + BAND_ROWS)
    margin = LESION_SIDE // 2
    band_errors = _compute_local_errors(image[band], reference[band])[margin:-margin]
    if band_errors.size and cv2.norm(band_errors, cv2.NORM_INF) > 1:
        return False
    changed_count = cv2.countNonZero(cv2.absdiff(image, reference).reshape(len(image), -1))
    is_isolated = changed_count < MAX_ISOLATED_FRACTION * image.size
    max_error = cv2.norm(_compute_local_errors(image, reference), cv2.NORM_INF)
    return max_error <= (0.5 if is_isolated else 1)


def _compute_local_errors(image: RgbImage, reference: RgbImage) -> np.ndarray:
    """Return the local mean differences in Y, Cr and Cb, as multiples of `MAX_CODEC_ERROR`."""
    difference = cv2.subtract(image, reference, dtype=cv2.CV_32F)
    normalized_difference = cv2.transform(difference, RGB_TO_YCRCB / np.c_[list(MAX_CODEC_ERROR)])
    return cv2.blur(normalized_difference, (LESION_SIDE, LESION_SIDE))
