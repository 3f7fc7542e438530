"""Augmentations for what real frames contain: black borders, text, and single-frame lesions."""

import string

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from stages.data.clips import Clip

BORDER_PROBABILITY = 0.15
TEXT_PROBABILITY = 0.08
SPOT_PROBABILITY = 0.4
MIN_WEIGHTED_CONTRAST = 0.2
CHARACTERS = list(string.ascii_letters + string.digits * 4 + ":/.-  ")


def add_overlays(
    clip: Clip, rng: Generator, border_probability: float = BORDER_PROBABILITY
) -> Clip:
    """Randomly draw a border and text on `clip` in place, and return it.

    A video processor draws these, so their brightness does not depend on the scene's.
    """
    size = clip.shape[1:3]
    if rng.random() < border_probability:
        border_mask = _generate_border_mask(size, rng)
        black_level = rng.choice([0, rng.uniform(0, 25)])
        _blend_color(clip, border_mask, np.full(3, black_level), rng)
    if rng.random() < TEXT_PROBABILITY:
        tint = rng.uniform(0, 1, 3) if rng.random() < 0.2 else np.ones(3)
        _blend_color(clip, _generate_text_mask(size, rng), tint * rng.uniform(170, 255), rng)
    return clip


def add_spots(clip: Clip, spot_count: int, rng: Generator) -> NDArray[np.uint8]:
    """With `SPOT_PROBABILITY`, draw `spot_count` spots on each frame of a square `clip`, in place.

    Returns:
        (time, height, width) loss weights, which are 0 outside the spots.
    """
    spot_weights = np.zeros(clip.shape[:3], np.uint8)
    if rng.random() < SPOT_PROBABILITY:
        for image, frame_weights in [*zip(clip, spot_weights, strict=True)] * spot_count:
            _add_spot(image, frame_weights, rng)
    return spot_weights


def _blend_color(clip: Clip, mask: Clip, color: np.ndarray, rng: Generator) -> None:
    """Blend `color` into each frame in place. It is opaque where `mask` is 255."""
    alpha = cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), rng.uniform(0.2, 1))
    fill = np.full(clip.shape[1:], color.round(), np.uint8)
    for image in clip:
        image[:] = cv2.blendLinear(fill, image, alpha, 1 - alpha)


def _generate_border_mask(size: tuple[int, ...], rng: Generator) -> Clip:
    """Return a mask of the area outside a circular, square or octagonal field of view."""
    y, x = np.indices(size, np.float32) - (rng.uniform(0.2, 0.8, 2) * size)[:, None, None]
    if rng.random() < 0.4:
        angle = rng.uniform(0, 2 * np.pi)
        radius = rng.uniform(100, 600)
        distance = np.hypot(x + radius * np.cos(angle), y + radius * np.sin(angle)) - radius
    else:
        first_angle = rng.integers(4) * np.pi / 2
        second_angle = first_angle + rng.choice([0, rng.normal(0.8, 0.1), np.pi / 2])
        edges = [x * np.cos(angle) + y * np.sin(angle) for angle in (first_angle, second_angle)]
        combine_edges = np.minimum if rng.random() < 0.25 else np.maximum
        distance = combine_edges(*edges)
    return ((distance * rng.choice([1, 50]) + 0.5).clip(0, 1) * 255).astype(np.uint8)


def _generate_text_mask(size: tuple[int, ...], rng: Generator) -> Clip:
    mask = np.zeros(size, np.uint8)
    font_scale = rng.uniform(0.4, 1.1)
    font = int(rng.integers(5))
    thickness = int(rng.integers(1, 3))
    for top in rng.integers(size[0], size=3):
        text = "".join(rng.choice(CHARACTERS, 10))
        left = int(rng.integers(size[1] // 2))
        cv2.putText(mask, text, (left, int(top)), font, font_scale, (255,), thickness, cv2.LINE_AA)
    return mask


def _add_spot(image: Clip, weights: NDArray[np.uint8], rng: Generator) -> None:
    """Draw a disc, usually red, that temporal averaging must neither attenuate nor propagate."""
    radius = int(rng.integers(3, 9))
    width = 2 * radius + 7
    top, left = rng.integers(len(image) - width + 1, size=2)
    patch = image[top : top + width, left : left + width]
    mask = np.zeros((width, width), np.uint8)
    cv2.circle(mask, (width // 2, width // 2), radius, (255,), cv2.FILLED, cv2.LINE_AA)
    green_blue_gain = rng.triangular(0.2, 0.8, 0.88)
    gain = (
        (rng.triangular(0.7, 1, 1.1), green_blue_gain, green_blue_gain)
        if rng.random() < 0.8
        else rng.uniform(0.4, 1.5)
    )
    # Weighting by the inverse squared contrast makes a faint spot count as much as a strong one.
    contrast = max(np.abs(np.subtract(gain, 1)).max(), MIN_WEIGHTED_CONTRAST)
    weights[top : top + width, left : left + width][mask > 0] = round(1.3 / contrast**2)
    _blend_color(patch[None], mask, (patch.mean((0, 1)) * gain).clip(0, 255), rng)
