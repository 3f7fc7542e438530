"""Peak signal-to-noise ratio."""

import math

import cv2

from stages.core.image import RgbImage

IDENTICAL_DB = 100.0


def psnr_to_mse(db: float) -> float:
    """Return the mean squared error, for values in [0, 1], at a PSNR of `db`."""
    return 10 ** (-db / 10)


def mse_to_psnr(mean_squared_error: float) -> float:
    """Return the PSNR in dB of `mean_squared_error`, for values in [0, 1].

    It is capped at `IDENTICAL_DB`, so that one exact frame cannot dominate a mean.
    """
    return -10 * math.log10(max(mean_squared_error, psnr_to_mse(IDENTICAL_DB)))


def psnr(image: RgbImage, reference: RgbImage) -> float:
    """Return the RGB PSNR in dB between two uint8 images, with no border cropped."""
    return mse_to_psnr(cv2.norm(image, reference, cv2.NORM_L2SQR) / reference.size / 255**2)
