"""BRISQUE (Mittal et al., 2012), from about 0 to 100. Lower is better."""

from pathlib import Path

import cv2
import numpy as np

from stages.core.image import RgbImage
from stages.core.weights_io import open_safetensors
from stages.metrics.mscn import (
    NEIGHBOR_OFFSETS,
    UnscorableImageError,
    check_scorable,
    compute_mscn,
    fit_aggd,
    to_grayscale,
)

MIN_SIDE = 32


class Brisque:
    """A support vector regression, fitted by others to opinion scores of natural images."""

    def __init__(self) -> None:
        with open_safetensors(Path(__file__).with_suffix(".safetensors"), "brisque", 1) as (
            header,
            tensors,
        ):
            self.gamma = header["gamma"]
            self.offset = header["offset"]
            self.low, self.high, self.vectors, self.weights = (
                tensors[name].numpy() for name in ("low", "high", "vectors", "weights")
            )

    def __call__(self, image: RgbImage) -> float:
        """Return the score of `image`, or raise `UnscorableImageError`."""
        scaled = 2 * (_compute_features(image) - self.low) / (self.high - self.low) - 1
        rbf_kernel = np.exp(-self.gamma * np.square(self.vectors - scaled).sum(1))
        return float(self.weights @ rbf_kernel + self.offset)


def _compute_features(image: RgbImage) -> np.ndarray:
    """Return the 18 natural scene statistics of `image` at each of two scales."""
    check_scorable(image, MIN_SIDE)
    plane = to_grayscale(image)
    features = []
    half = cv2.resize(plane, [side // 2 for side in plane.shape[::-1]], None, 0, 0, cv2.INTER_CUBIC)
    for scaled_plane in (plane, half):
        mscn = compute_mscn(scaled_plane)[0]
        shape, left, right, _, _ = fit_aggd(mscn[None])
        features += [shape, (left**2 + right**2) / 2]
        height, width = mscn.shape
        padded = np.pad(mscn, 1)
        for y, x in NEIGHBOR_OFFSETS:
            neighbors = padded[1 + y : 1 + y + height, 1 + x : 1 + x + width]
            shape, left, right, _, mean = fit_aggd((mscn * neighbors)[None])
            features += [shape, mean, left**2, right**2]
    feature_vector = np.concatenate(features)
    if not np.isfinite(feature_vector).all():
        raise UnscorableImageError("flat")
    return feature_vector
