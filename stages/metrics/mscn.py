"""Mean-subtracted contrast-normalized (MSCN) coefficients, shared by NIQE, BRISQUE and PIQE."""

import math
from functools import cache

import cv2
import numpy as np

from stages.core.image import RgbImage

WINDOW_SIDE = 7
WINDOW_SIGMA = 7 / 6
# Both are in uint8 steps.
BLACK_LEVEL = 10
MIN_DYNAMIC_RANGE = 3
NEIGHBOR_OFFSETS = ((0, 1), (1, 0), (1, 1), (1, -1))  # (y, x)


class UnscorableImageError(Exception):
    """The metric is undefined for an image. The message gives the reason."""


def check_scorable(image: RgbImage, min_side: int) -> None:
    """Raise `UnscorableImageError` if `image` is too dark, flat, or under `min_side` a side."""
    if min(image.shape[:2]) < min_side:
        raise UnscorableImageError(f"under {min_side} pixels a side")
    darkest, brightest, *_ = cv2.minMaxLoc(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    if brightest < BLACK_LEVEL:
        raise UnscorableImageError("too dark")
    if brightest - darkest < MIN_DYNAMIC_RANGE:
        raise UnscorableImageError("flat")


def to_grayscale(image: RgbImage) -> np.ndarray:
    """Convert a uint8 RGB `image` to float64 gray in [0, 255]."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float64)


def compute_mscn(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the MSCN coefficients of `plane`, and its local mean."""
    mean, mean_square = (
        cv2.GaussianBlur(
            moment, (WINDOW_SIDE, WINDOW_SIDE), WINDOW_SIGMA, borderType=cv2.BORDER_REPLICATE
        )
        for moment in (plane, plane * plane)
    )
    deviation = cv2.sqrt(cv2.absdiff(mean_square, mean * mean))
    centered = (plane - mean).astype(np.float32)
    centered *= np.abs(centered) > 1e-9  # Rounding error would give flat areas a sign.
    return centered / (deviation.astype(np.float32) + 1), mean


def split_blocks(plane: np.ndarray, side: int) -> np.ndarray:
    """Split `plane`, whose sides are multiples of `side`, into (count, side, side) blocks."""
    return (
        plane.reshape(-1, side, plane.shape[1] // side, side).swapaxes(1, 2).reshape(-1, side, side)
    )


def fit_aggd(values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Fit an asymmetric generalized Gaussian (AGGD) to each of (count, ...) by its moments.

    Returns:
        The shape, the left and right standard deviations, the ratio of a side's scale to its
            standard deviation, and the mean. A side with no values gives NaN.
    """
    rows = values.reshape(len(values), -1)
    sides = np.minimum(rows, 0), np.maximum(rows, 0)
    squares = np.array([np.einsum("ij,ij->i", side, side) for side in sides], np.float64)
    absolute_sum = sides[1].sum(1, np.float64) - sides[0].sum(1, np.float64)
    shapes, ratios, scales, means = _build_aggd_table()
    with np.errstate(all="ignore"):
        left, right = np.sqrt(squares / [np.count_nonzero(side, axis=1) for side in sides])
        skew = left / right
        ratio = absolute_sum**2 / (rows.shape[1] * squares.sum(0))
        ratio *= (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shape, scale, mean = (np.interp(ratio, ratios, column) for column in (shapes, scales, means))
    return shape, left, right, scale, (right - left) * scale * mean


@cache
def _build_aggd_table() -> tuple[np.ndarray, ...]:
    shapes = np.geomspace(0.2, 10, 1000)
    gamma_1, gamma_2, gamma_3 = (
        np.array([math.gamma(n / shape) for shape in shapes]) for n in (1, 2, 3)
    )
    return shapes, gamma_2**2 / (gamma_1 * gamma_3), np.sqrt(gamma_1 / gamma_3), gamma_2 / gamma_1
