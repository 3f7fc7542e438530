"""Full-reference scores of one frame."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from stages.core.image import RgbImage
from stages.metrics.luma import compute_luma, compute_plane_psnr, compute_plane_ssim
from stages.metrics.psnr import psnr


class ScoredImage:
    """An RGB image, with the derived images that several metrics share."""

    def __init__(self, rgb: RgbImage) -> None:
        self.rgb = rgb

    @cached_property
    def luma(self) -> np.ndarray:
        """The studio-range luma, from 0 to 1."""
        return compute_luma(self.rgb)

    @property
    def center(self) -> RgbImage:
        """The middle 60% of each side, which excludes an endoscope's black border."""
        height, width = self.rgb.shape[:2]
        top = height // 5
        left = width // 5
        return self.rgb[top : height - top, left : width - left]


Metrics = dict[str, Callable[[ScoredImage, ScoredImage], float]]
METRICS: Metrics = {
    "RGB dB": lambda image, target: psnr(image.rgb, target.rgb),
    "luma dB": lambda image, target: compute_plane_psnr(image.luma, target.luma),
    "SSIM": lambda image, target: compute_plane_ssim(image.luma, target.luma),
    "centre dB": lambda image, target: psnr(image.center, target.center),
}


def score_images(
    images: Iterable[RgbImage], ground_truth: RgbImage, metrics: Metrics
) -> np.ndarray:
    """Return the scores of `images` against `ground_truth`, of shape (images, metrics)."""
    target = ScoredImage(ground_truth)
    return np.array(
        [
            [metric(image, target) for metric in metrics.values()]
            for image in map(ScoredImage, images)
        ]
    )
