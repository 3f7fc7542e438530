"""Masks of a labeled image's lesion and of the surrounding tissue."""

import cv2
import numpy as np
from numpy.typing import NDArray

from stages.core.image import RgbImage
from stages.data.dataset import DatasetItem
from stages.media.readers.images import read_image
from stages.utils.errors import InputError

RING_WIDTH_FRACTION = 1 / 16  # of the image height
MAX_BLACK_VALUE = 20  # in uint8 values


def load_lesion_mask(source: DatasetItem, image: RgbImage) -> NDArray[np.bool_]:
    """Return the (height, width) lesion mask of `source`, all False if it has no mask file."""
    if source.mask is None:
        return np.zeros(image.shape[:2], bool)
    mask = read_image(source.mask).max(2)
    if mask.shape != image.shape[:2]:
        raise InputError(f"the mask {source.mask} is not the size of {source.path}")
    return mask > mask.max() / 2  # Some tools save 1 for white, and some save JPEG.


def compute_ring_mask(lesion: NDArray[np.bool_], image: RgbImage) -> NDArray[np.bool_]:
    """Return the mask of the non-black pixels that surround `lesion`."""
    kernel_size = 2 * round(RING_WIDTH_FRACTION * len(image)) + 1
    dilated = cv2.dilate(lesion.astype(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)) > 0
    return dilated & ~lesion & (image.max(2) > MAX_BLACK_VALUE)
