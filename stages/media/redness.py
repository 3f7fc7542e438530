"""The `redness` of an image: a color measure that ranks frames for reading, and no diagnosis."""

import cv2
import numpy as np

from stages.core.image import RgbImage

GRID_SIDE = 56
# Each cell averages this many samples a side, so the cost does not depend on the image's size.
SAMPLES_PER_CELL_SIDE = 4
REDDEST_CELL_COUNT = GRID_SIDE**2 // 100
# In 8-bit levels. It keeps noise in dark cells, and the black border, near 0.
DARK_OFFSET = 64
MAX_UNLIT_RED = 30
# Subtracting this much of the median makes the measure depend less on the camera's white balance.
# A weight of 1 would give a frame that is red all over a value of 0.
MEDIAN_WEIGHT = 0.5


def compute_redness(image: RgbImage) -> float:
    """Return how far the reddest 1% of a 56x56 grid of cells exceeds half the lit cells' median.

    A cell's value is (R - G) / (R + G + 64).

    Args:
        image: uint8 RGB of shape (height, width, 3).

    Returns:
        A value from 0, for an image in which nothing is red, to 0.8.
    """
    sampled_side = GRID_SIDE * SAMPLES_PER_CELL_SIDE
    samples = cv2.resize(image, (sampled_side, sampled_side), interpolation=cv2.INTER_NEAREST)
    cells = average_cells(np.asarray(samples, np.uint8))
    red, green = (cv2.extractChannel(cells, index).ravel().astype(np.float32) for index in (0, 1))
    ratios = (red - green) / (red + green + DARK_OFFSET)
    reddest = np.partition(ratios, -REDDEST_CELL_COUNT)[-REDDEST_CELL_COUNT:]
    lit_ratios = ratios[red > MAX_UNLIT_RED]
    median = max(0.0, float(np.median(lit_ratios))) if lit_ratios.size else 0.0
    return max(0.0, float(reddest.mean()) - MEDIAN_WEIGHT * median)


def average_cells(image: RgbImage) -> RgbImage:
    """Return the mean of each 4x4 cell of uint8 `image`. Edge pixels fill incomplete cells."""
    bottom, right = (-length % SAMPLES_PER_CELL_SIDE for length in image.shape[:2])
    cells = image
    if bottom or right:
        cells = np.asarray(cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE))
    # OpenCV vectorizes only a reduction by 2, so two of those are faster than one by 4.
    for _ in range(2):
        cells = np.asarray(cv2.resize(cells, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return cells
