"""Training examples for the OOD network: images with known content and known degradations."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from stages.core.image import RgbImage
from stages.data import degradations
from stages.data.augmentations import add_overlays
from stages.data.clips import Clip, animate_image, random_flip_rotate, resize_clip
from stages.data.low_light import DARKENINGS, apply_darkening, simulate_narrow_band
from stages.data.synthetic import apply_capsule_fov
from stages.ood.network import create_thumbnail

DEGRADED_SIDE = 80
# A target is the logarithm of a strength plus its offset, below which strengths look alike. The
# strengths are the blur's sigma in pixels, the noise's sigma in levels, and the quantizer's step
# relative to that of JPEG at quality 50.
TARGET_OFFSETS = (0.4, 2, 0.2)
MAX_STRENGTHS = (4.0, 50, 8)
DEGRADATION_PROBABILITY = 0.65
MOTION_BLUR_PROBABILITY = 0.15
MOTION_LENGTH_PER_SIGMA = 4  # A line of this length loses about as much detail as the Gaussian.


def create_degradation_example(
    image: RgbImage, rng: Generator
) -> tuple[RgbImage, NDArray[np.float32]]:
    """Return a degraded square of `DEGRADED_SIDE` from `image`, and its three targets."""
    span = min(*image.shape[:2], round(DEGRADED_SIDE * rng.uniform(3, 6)))
    top, left = (rng.integers(side - span + 1) for side in image.shape[:2])
    crop = _relight_image(image[top : top + span, left : left + span], rng)
    # A second frame shows a video codec's prediction.
    clip = animate_image(crop, 2, rng) if rng.random() < 0.3 else crop[None]
    clip = degradations.downscale_clip(resize_clip(clip, *2 * [4 * DEGRADED_SIDE]))
    offsets = np.array(TARGET_OFFSETS)
    strengths = offsets * ((1 + np.divide(MAX_STRENGTHS, offsets)) ** rng.random(3) - 1)
    strengths[rng.random(3) > DEGRADATION_PROBABILITY] = 0
    blur_sigma, noise_sigma, step = strengths
    if blur_sigma and rng.random() < MOTION_BLUR_PROBABILITY:
        length = 1 + MOTION_LENGTH_PER_SIGMA * blur_sigma
        clip = degradations.blur_by_motion(clip, length, rng.uniform(0, np.pi))
    elif blur_sigma:
        clip = degradations.blur_clip(clip, blur_sigma)
    clip = degradations.add_noise(clip, noise_sigma, rng)
    if step:
        clip = _compress_clip(clip, step, rng)
    return clip[-1], np.log(strengths + offsets).astype(np.float32)


def _compress_clip(clip: Clip, step: float, rng: Generator) -> Clip:
    """Compress `clip` with a random codec, whose quantizer has about the relative `step`."""
    choice = rng.random()
    crf = max(1, round(29 + 6 * np.log2(step)))
    if choice < 0.3:
        return degradations.compress_jpeg(clip, round(50 / step if step > 1 else 100 - 50 * step))
    if choice < 0.55:
        return degradations.compress_h264(clip, crf)
    if choice < 0.85:
        return degradations.compress_hevc(clip, crf)
    return degradations.compress_mpeg2(clip, int(np.clip(round(8 * step), 1, 31)))


def create_content_example(image: RgbImage, rng: Generator) -> RgbImage:
    """Return a thumbnail of a random view of `image`, with a random light, border and quality."""
    height, width = (round(side * rng.choice([1, rng.uniform(0.5, 1)])) for side in image.shape[:2])
    top = rng.integers(image.shape[0] - height + 1)
    left = rng.integers(image.shape[1] - width + 1)
    side = int(rng.choice([56, 96, 128, 128]))
    clip = resize_clip(image[None, top : top + height, left : left + width], side, side)
    if rng.random() < 0.4:
        clip = _simulate_processor(clip[0], rng)[None]
    clip = _relight_image(clip[0], rng)[None]
    if rng.random() < 0.25:
        clip = apply_capsule_fov(clip[0])[None]
    clip = add_overlays(clip, rng)
    if rng.random() < 0.3:
        clip = degradations.blur_clip(clip, rng.uniform(0.4, 2))
    if rng.random() < 0.35:
        clip = degradations.add_noise(clip, rng.uniform(2, 20), rng)
    if rng.random() < 0.35:
        clip = degradations.compress_jpeg(clip, int(rng.integers(25, 90)))
    return create_thumbnail(random_flip_rotate(clip, rng)[0])


def _simulate_processor(image: RgbImage, rng: Generator) -> RgbImage:
    """Change the white balance and raise the local contrast, as capsule readers do."""
    gains = np.exp(rng.uniform((-0.15, -0.05, -0.5), (0, 0.25, 0.2)))
    balanced = cv2.transform(image, np.diag(gains))
    gray = cv2.cvtColor(balanced, cv2.COLOR_RGB2GRAY).astype(np.float32) + 8
    surround = cv2.GaussianBlur(gray, (0, 0), len(image) * rng.uniform(0.02, 0.12))
    contrast_gains = (gray / surround) ** rng.uniform(0, 1.5)
    return np.asarray(cv2.convertScaleAbs(balanced * contrast_gains[..., None]), np.uint8)


def _relight_image(image: RgbImage, rng: Generator) -> RgbImage:
    if rng.random() < 0.12:
        image = simulate_narrow_band(image, rng)
    darkening_name = rng.choice(["lit", "mild", "plain", "uneven"], p=[0.65, 0.15, 0.12, 0.08])
    return apply_darkening(np.ascontiguousarray(image), DARKENINGS[str(darkening_name)], rng)


def match_colors(image: RgbImage, reference: RgbImage, rng: Generator) -> RgbImage:
    """Give `image` the mean color of `reference`, so that color alone cannot separate them."""
    gray = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    saturation = rng.uniform(0.1, 1)
    muted = cv2.addWeighted(image, saturation, gray, 1 - saturation, 0)
    gains = np.divide(cv2.mean(reference)[:3], np.add(cv2.mean(muted)[:3], 1))
    return np.asarray(cv2.transform(muted, np.diag(gains)), np.uint8)


def generate_test_pattern(side: int, rng: Generator) -> RgbImage:
    """Return a random grid of flat colors, such as color bars or a blank screen."""
    row_count = rng.choice([1, 1, 2, 3, 8])
    column_count = rng.choice([1, 3, 7, 7, 8, 16])
    colors = rng.uniform(0, 1, (row_count, column_count, 3))
    if rng.random() < 0.6:
        colors = colors.round() * rng.uniform(0.5, 1)
    cells = (255 * colors).astype(np.uint8)
    return np.asarray(cv2.resize(cells, (side, side), interpolation=cv2.INTER_NEAREST), np.uint8)
