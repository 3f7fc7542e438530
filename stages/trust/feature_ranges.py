"""The out-of-distribution check of a version 1 calibration, which bounds simple statistics."""

from dataclasses import dataclass
from typing import SupportsFloat

import cv2
import numpy as np
from numpy.typing import NDArray

from stages.analysis.field_of_view import has_square_fov
from stages.core.frame import OutsideReason
from stages.core.image import RgbImage

# In the order of the stored ranges: brightness, four of color, coarse contrast, fine detail, fine
# to coarse detail, noise, blocking, and a square field of view.
FEATURE_REASONS = (
    *7 * [OutsideReason.CONTENT],
    OutsideReason.BLUR,
    OutsideReason.NOISE,
    OutsideReason.COMPRESSION,
    OutsideReason.FIELD_SHAPE,
)
THUMBNAIL_SIDE = 32
WINDOW_SIDE = 128


@dataclass(frozen=True)
class FeatureRange:
    """The bounds of each OOD feature. The field names are keys of the calibration file."""

    low: list[float]
    high: list[float]
    """The last feature is 1 for a square field of view, and otherwise 0."""

    def __post_init__(self) -> None:
        expected_count = len(FEATURE_REASONS)
        if not len(self.low) == len(self.high) == expected_count:
            raise ValueError(
                f"low and high have {len(self.low)} and {len(self.high)} features, "
                f"expected {expected_count}"
            )


def find_outside_reason(
    ranges: list[FeatureRange], image: RgbImage, cut_from_square: bool = False
) -> OutsideReason | None:
    """Return None if any of `ranges` contains the features of `image`, and otherwise a reason.

    The reason is that of the first feature outside the range that contains the most features.
    `cut_from_square` says that `image` was cropped from a frame with a square field of view.
    """
    features = compute_ood_features(image)
    if cut_from_square:
        features[-1] = 1
    is_inside = max(
        ((bounds.low <= features) & (features <= bounds.high) for bounds in ranges), key=np.sum
    )
    return None if is_inside.all() else FEATURE_REASONS[is_inside.argmin()]


def compute_ood_features(image: RgbImage) -> NDArray[np.float64]:
    """Return the features that `FEATURE_REASONS` lists, in constant time."""
    # OpenCV's area interpolation is fast only for integer factors.
    sampled = cv2.resize(image, 2 * [4 * THUMBNAIL_SIDE], interpolation=cv2.INTER_NEAREST)
    thumbnail = cv2.resize(sampled, 2 * [THUMBNAIL_SIDE], interpolation=cv2.INTER_AREA)
    center = thumbnail[5:-5, 5:-5].astype(np.float32) + 8
    contrast = np.abs(cv2.Laplacian(np.log(center[..., 0] + 8), -1)).mean() + 0.01
    features = [
        *_compute_color_features(center),
        np.log(contrast),
        *_compute_detail_features(_crop_green_window(image)),
    ]
    return np.array([*features, has_square_fov(image)], np.float64)


def estimate_noise_level(image: RgbImage) -> float:
    """Estimate the standard deviation of the noise, in uint8 steps.

    Edges barely affect it. Heavy compression and blur reduce it to nearly zero.
    """
    return _estimate_noise(_crop_green_window(image))


def measure_brightness(image: RgbImage) -> float:
    """Return the mean of the brightest channel in the center of `image`, in [0, 255]."""
    sampled = cv2.resize(image, 2 * [THUMBNAIL_SIDE], interpolation=cv2.INTER_NEAREST)
    return float(max(cv2.mean(sampled[5:-5, 5:-5])))


def _crop_green_window(image: RgbImage) -> np.ndarray:
    """Return the green channel of the central window as float32."""
    height, width, _ = image.shape
    top, left = (max(size // 6, (size - WINDOW_SIDE) // 2) for size in (height, width))
    return image[top : height - top, left : width - left, 1].astype(np.float32)


def _compute_color_features(center: NDArray[np.float32]) -> tuple[SupportsFloat, ...]:
    red, green, blue = center.reshape(-1, 3).T
    intensity = red + green + blue
    total = intensity.sum()
    cool_fraction = (np.maximum(green, blue) - red).clip(0).sum() / total
    spread = np.log((red / intensity).std() + 0.003)
    return (
        np.log(total / intensity.size),
        red.sum() / total,
        blue.sum() / total,
        cool_fraction**0.5,
        spread,
    )


def _compute_detail_features(green: np.ndarray) -> tuple[SupportsFloat, ...]:
    fine, coarse = (
        np.abs(cv2.Laplacian(plane, -1)).mean() + 0.1 for plane in (green, cv2.pyrDown(green))
    )
    blockiness = min(_measure_blockiness(green), _measure_blockiness(green.T))
    return np.log(fine), np.log(fine / coarse), np.log(_estimate_noise(green) + 0.1), blockiness


def _estimate_noise(green: np.ndarray) -> float:
    # The kernel's norm is 6, and a normal variable's median absolute value is 0.6745 sigma.
    return float(np.median(np.abs(cv2.Sobel(green, -1, 2, 2)[::2]))) / (6 * 0.6745)


def _measure_blockiness(green: np.ndarray) -> float:
    """Return the log ratio of the row differences on the strongest 8-pixel grid to their mean."""
    if len(green) <= 32:  # With so few rows, sampling noise would dominate.
        return 0.0
    row_differences = np.abs(np.diff(green, axis=0)).clip(max=10).mean(1)
    phases = row_differences[: len(row_differences) // 8 * 8].reshape(-1, 8).mean(0) + 0.2
    return float(np.log(phases.max() / phases.mean()))
