"""NIQE (Mittal et al., 2013), and EndoQM, which is NIQE fitted on endoscopy. Lower is better."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from safetensors.numpy import save

from stages.core.image import RgbImage
from stages.core.weights_io import build_metadata, open_safetensors
from stages.metrics.mscn import (
    BLACK_LEVEL,
    NEIGHBOR_OFFSETS,
    UnscorableImageError,
    check_scorable,
    compute_mscn,
    fit_aggd,
    split_blocks,
    to_grayscale,
)
from stages.utils.errors import InputError
from stages.utils.files import write_atomic

FORMAT_VERSION = 1
FEATURE_COUNT = 36
# A block with a larger fraction of black pixels is border. If no block passes the first limit, the
# limit rises as far as the second.
MAX_BLACK_FRACTIONS = (0.05, 0.35)
DOWNSCALE_KERNEL = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256  # Bicubic, antialiased.


@dataclass(frozen=True)
class Niqe:
    """A multivariate Gaussian over the block features of pristine images.

    The field names are keys of the model file.
    """

    block: int
    skips_surround: bool
    mean: np.ndarray
    covariance: np.ndarray

    def __call__(self, image: RgbImage) -> float:
        """Return the distance of `image` from the model, or raise `UnscorableImageError`."""
        features = compute_block_features(image, self.block, self.skips_surround)
        difference = features.mean(0) - self.mean
        ddof = 1 if len(features) > 1 else 0
        pooled_covariance = (self.covariance + np.cov(features.T, ddof=ddof)) / 2
        return float(
            np.sqrt(
                abs(difference @ np.linalg.pinv(pooled_covariance, hermitian=True) @ difference)
            )
        )

    @classmethod
    def fit(cls, images: Iterable[RgbImage], block: int) -> "Niqe":
        """Fit a model to the blocks of `images`, which are `block` pixels a side.

        Raises:
            InputError: There are fewer than ten usable blocks per feature.
        """
        block_count = 0
        total = np.zeros(FEATURE_COUNT)
        products = np.zeros((FEATURE_COUNT, FEATURE_COUNT))
        for image in images:
            try:
                features = compute_block_features(image, block, True)
            except UnscorableImageError:
                continue
            block_count += len(features)
            total += features.sum(0)
            products += features.T @ features
        if block_count < 10 * FEATURE_COUNT:
            raise InputError(
                f"the footage has {block_count} usable blocks, and a fit needs "
                f"{10 * FEATURE_COUNT}; add footage, or use a smaller --block"
            )
        mean = total / block_count
        return cls(block, True, mean, (products - np.outer(total, mean)) / (block_count - 1))

    def save(self, path: Path) -> None:
        """Write the model to `path` atomically."""
        header = {"block": self.block, "skips_surround": self.skips_surround}
        arrays = {"mean": self.mean, "covariance": self.covariance}
        write_atomic(path, save(arrays, build_metadata("endoqm", FORMAT_VERSION, header)))

    @classmethod
    def load(cls, path: Path) -> "Niqe":
        """Read and validate the model at `path`."""
        with open_safetensors(path, "endoqm", FORMAT_VERSION) as (header, tensors):
            mean = tensors["mean"].view(FEATURE_COUNT)
            covariance = tensors["covariance"]
            if header["block"] not in range(8, 513, 2) or not (covariance @ mean).isfinite().all():
                raise ValueError("its values are out of range")
            return cls(header["block"], header["skips_surround"], mean.numpy(), covariance.numpy())

    @classmethod
    def load_shipped(cls, name: str) -> "Niqe":
        """Load the shipped model `name`, which is `endoqm` or `niqe`."""
        return cls.load(Path(__file__).parent / f"{name}.safetensors")


def compute_block_features(image: RgbImage, block_side: int, skip_border: bool) -> np.ndarray:
    """Return (usable blocks, 36): each block's 18 features at each of two scales."""
    check_scorable(image, block_side * 2 // 3 if skip_border else block_side)
    block_side = min(
        block_side, min(image.shape[:2]) // 2 * 2
    )  # A small frame is one smaller block.
    rows, columns = (side // block_side for side in image.shape[:2])
    top = image.shape[0] % block_side // 2 if skip_border else 0
    left = image.shape[1] % block_side // 2 if skip_border else 0
    plane = to_grayscale(image[top : top + rows * block_side, left : left + columns * block_side])
    half = cv2.sepFilter2D(
        plane, -1, DOWNSCALE_KERNEL, DOWNSCALE_KERNEL, None, (3, 3), 0, cv2.BORDER_REFLECT
    )
    fine, mean = compute_mscn(plane)
    coarse = compute_mscn(np.ascontiguousarray(half[::2, ::2]))[0]
    black_level = BLACK_LEVEL if skip_border else 0
    black_fractions = split_blocks(mean < black_level, block_side).mean((1, 2))
    is_lit = black_fractions <= np.clip(black_fractions.min(), *MAX_BLACK_FRACTIONS)
    if not is_lit.any():
        raise UnscorableImageError("too dark")
    scales = split_blocks(fine, block_side)[is_lit], split_blocks(coarse, block_side // 2)[is_lit]
    features = np.stack(
        [column for blocks in scales for column in _compute_scale_features(blocks)], axis=1
    )
    usable = np.isfinite(features).all(1)
    if not usable.any():
        raise UnscorableImageError("flat")
    return features[usable]


def _compute_scale_features(blocks: np.ndarray) -> list[np.ndarray]:
    shape, left, right, scale, _ = fit_aggd(blocks)
    features = [shape, (left + right) / 2 * scale]
    for shift in NEIGHBOR_OFFSETS:
        shape, left, right, scale, mean = fit_aggd(blocks * np.roll(blocks, shift, (1, 2)))
        features += [shape, mean, left * scale, right * scale]
    return features
