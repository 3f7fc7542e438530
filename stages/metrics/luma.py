"""Metrics on studio-range BT.601 luma, as most papers report them."""

from collections.abc import Callable

import cv2
import numpy as np
from torch import Tensor

from stages.core.image import RgbImage
from stages.metrics.psnr import mse_to_psnr

WINDOW_SIDE = 11
WINDOW_SIGMA = 1.5


def compute_luma(image: RgbImage) -> np.ndarray:
    """Return the studio-range luma of `image`, on a scale of 0 to 1."""
    return cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY) * (219 / 255**2) + 16 / 255


def compute_luma_psnr(image: RgbImage, reference: RgbImage) -> float:
    """Return the PSNR in dB between the luma of `image` and of `reference`."""
    return compute_plane_psnr(compute_luma(image), compute_luma(reference))


def compute_plane_psnr(luma: np.ndarray, reference: np.ndarray) -> float:
    """Return the PSNR in dB between two planes from `compute_luma`."""
    return mse_to_psnr(float(np.square(luma - reference).mean()))


def ssim(image: RgbImage, reference: RgbImage) -> float:
    """Return the mean SSIM (Wang et al., 2004) of the windows entirely inside the image."""
    return compute_plane_ssim(compute_luma(image), compute_luma(reference))


def compute_plane_ssim(luma: np.ndarray, reference: np.ndarray) -> float:
    """Return the mean SSIM of two planes from `compute_luma`."""
    margin = min(WINDOW_SIDE - 1, min(reference.shape[:2]) - 1) // 2

    def window_mean(plane: np.ndarray) -> np.ndarray:
        means = cv2.GaussianBlur(plane, (WINDOW_SIDE, WINDOW_SIDE), WINDOW_SIGMA)
        return means[margin : -margin or None, margin : -margin or None]

    return float(compute_ssim_map(luma, reference, window_mean).mean())


def compute_ssim_map[Planes: (np.ndarray, Tensor)](
    a: Planes, b: Planes, window_mean: Callable[[Planes], Planes]
) -> Planes:
    """Return the SSIM of each window, where `window_mean` averages over windows."""
    mean_a = window_mean(a)
    mean_b = window_mean(b)
    product = mean_a * mean_b
    squares = mean_a**2 + mean_b**2
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (window_mean(a * b) - product) + 0.03**2) / (
        window_mean(a**2 + b**2) - squares + 0.03**2
    )
    return luminance * structure
