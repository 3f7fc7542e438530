"""A synthetic video of moving tissue, for the demo, the tests and the benchmarks."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from stages.core.image import RgbImage


def generate_scene(
    width: int, height: int, frames: int, *, noise: float = 0, seed: int = 0
) -> Iterator[RgbImage]:
    """Yield uint8 RGB frames of vignetted mucosa that translates, rotates and zooms.

    Args:
        frames: The number of frames.
        noise: The standard deviation of Gaussian noise, on a scale of 0 to 255.
    """
    rng = np.random.default_rng(seed)
    size = max(64, width, height)
    # Small frames are supersampled, so that they contain sub-pixel detail.
    supersampling = 4 if size <= 360 else 2 if size <= 720 else 1
    render_size = (width * supersampling, height * supersampling)
    side = int(1.5 * size * supersampling)
    texture = _generate_tissue_texture(side, rng)
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    vignette = (1 - 0.25 * (x**2 + y**2))[..., None].astype(np.float32)
    for index in range(frames):
        phase = index / 25
        center = side / 2 + side / 10 * np.array([np.sin(0.9 * phase), np.sin(0.7 * phase + 1)])
        transform = cv2.getRotationMatrix2D(
            center.tolist(), 8 * np.sin(0.5 * phase), 1 + np.sin(phase) / 12
        )
        transform[:, 2] = transform[:, 2] + (np.array(render_size) / 2 - center)
        rendered = cv2.warpAffine(texture, transform, render_size, borderMode=cv2.BORDER_REFLECT)
        image = cv2.resize(rendered, (width, height), interpolation=cv2.INTER_AREA) * vignette
        if noise:
            image += noise * rng.standard_normal(image.shape, np.float32)
        yield image.round().clip(0, 255).astype(np.uint8)


def underexpose_image(image: RgbImage) -> RgbImage:
    """Return `image` underexposed, with a gain of 0.75 and a gamma of 1.8."""
    return (0.75 * 255 * (np.arange(256) / 255) ** 1.8).astype(np.uint8)[image]


def apply_capsule_fov(image: RgbImage) -> RgbImage:
    """Return `image` with black outside its inscribed ellipse, as a capsule's field of view has."""
    height, width, _ = image.shape
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    fov_mask = x**2 + y**2 <= 1
    return np.where(fov_mask[..., None], image, 0)


def _generate_tissue_texture(side: int, rng: Generator) -> NDArray[Any]:
    """Return a (side, side, 3) float RGB texture, in which highlights exceed 255."""

    def generate_noise(cell_count: int, octave_count: int = 1) -> NDArray[Any]:
        layers = (
            rng.standard_normal(2 * [cell_count << octave], np.float32) / 2.5**octave
            for octave in range(octave_count)
        )
        return np.sum(
            [cv2.resize(layer, (side, side), interpolation=cv2.INTER_CUBIC) for layer in layers], 0
        )

    folds = np.abs(np.sin(1.6 * generate_noise(4, 2)))
    shading = 0.68 + 0.3 * np.sqrt(folds) + 0.06 * generate_noise(6) + 0.012 * generate_noise(150)
    color = shading[..., None] * np.array([235, 140, 115], np.float32)
    for cell_count, thickness, absorption in ((7, 0.035, 0.4), (14, 0.05, 0.25), (26, 0.08, 0.14)):
        ridges = np.exp(-((generate_noise(cell_count, 4) / thickness) ** 2))
        vessels = ridges * (generate_noise(6) + 0.6).clip(0, 1)
        color *= 1 - absorption * vessels[..., None] * np.array([0.3, 1, 0.9], np.float32)
    specular_highlights = (6 * (generate_noise(70, 2) + 0.8 * generate_noise(8) - 2.9)).clip(0, 1)
    return color + (400 - color) * specular_highlights[..., None]
