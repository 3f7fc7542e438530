"""Synthetic underexposure of well-lit images and clips. A clip's frames share their parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from stages.core.image import RgbImage

IDENTITY_CURVE = np.arange(256, dtype=np.float32) / 255
READ_NOISE = 1.5 / 255
DISPLAY_GAMMA = 2.2


class Darkening(NamedTuple):
    """The ranges from which `apply_darkening` samples its parameters uniformly."""

    gamma: tuple[float, float]
    gain: tuple[float, float]
    is_noisy: bool = False
    """Whether to add vignetting and sensor noise."""
    is_uneven: bool = False
    """Whether to attenuate one side of the frame, and add read noise."""


DARKENINGS = {
    "lit": Darkening((1, 1), (1, 1)),
    "mild": Darkening((1, 1.5), (0.7, 1)),
    "plain": Darkening((1.5, 3), (0.4, 0.9)),
    "noisy": Darkening((1.5, 3), (0.4, 0.9), is_noisy=True),
    "uneven": Darkening((1, 1), (1, 1), is_uneven=True),
}


def apply_darkening(lit: RgbImage, darkening: Darkening, rng: Generator) -> RgbImage:
    """Return `gain * lit ** gamma` as uint8, for an image or a clip."""
    gain = rng.uniform(*darkening.gain)
    gamma = rng.uniform(*darkening.gamma)
    curve = (gain * IDENTITY_CURVE**gamma).astype(np.float32)
    if not (darkening.is_noisy or darkening.is_uneven):
        return _apply_curve(lit, _quantize_image(curve), np.uint8)
    dark = _apply_curve(lit, curve)
    if darkening.is_noisy:
        dark *= 1 - rng.uniform(0, 0.5) * _compute_squared_radius(lit.shape[-3:-1], (0, 0)) / 2
        dark += rng.standard_normal(lit.shape, np.float32) * _compute_noise_sigma(dark)
    if darkening.is_uneven:
        dark *= generate_light_ramp(lit.shape[-3:-1], rng)
        dark += rng.standard_normal(lit.shape, np.float32) * READ_NOISE
    return _quantize_image(dark)


def simulate_weak_lamp(lit: RgbImage, rng: Generator) -> RgbImage:
    """Darken an image as insufficient illumination does.

    Hues are preserved, distant tissue is attenuated most, and specular highlights stay white.
    """
    red, green, blue = cv2.split(lit)
    falloff = rng.uniform(0, 1.2)
    gain = rng.uniform(0.2, 0.6) + 0.4 * falloff * rng.random()
    channel_max = np.asarray(cv2.max(cv2.max(red, green), blue), np.uint8)
    channel_min = np.asarray(cv2.min(cv2.min(red, green), blue), np.uint8)
    dark = lit * _apply_curve(channel_max, min(1, gain) / 255 * IDENTITY_CURVE**falloff)[..., None]
    dark /= 1 + rng.uniform(0, 0.5) * _compute_squared_radius(
        lit.shape[-3:-1], rng.uniform(-0.4, 0.4, 2)
    )
    highlight_curve = ((IDENTITY_CURVE - 0.85) / 0.15).clip(0, 1) ** 2
    specular_highlight = _apply_curve(channel_min, highlight_curve)[..., None]
    dark += specular_highlight * (1 - dark)
    # Demosaicing and compression leave spatially correlated noise, which is often achromatic.
    noise = rng.standard_normal((*lit.shape[:2], rng.choice([1, 3])), np.float32)
    correlated_noise = cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.2, 0.8)).reshape(noise.shape)
    noise_gain = max(0, rng.uniform(-0.7, 1.5))
    return _quantize_image(dark + correlated_noise * _compute_noise_sigma(dark) * noise_gain)


def simulate_uneven_light(lit: RgbImage, rng: Generator) -> RgbImage:
    """Darken a smooth region of an image, as a lamp that points elsewhere or is obstructed does."""
    return _quantize_image(lit * (generate_light_falloff(lit.shape[:2], rng) / 255))


def generate_light_falloff(size: Sequence[int], rng: Generator) -> np.ndarray:
    """Return (*size, 1) gains that fall around a random center, which may be outside the frame."""
    direction = rng.uniform(0, 2 * np.pi)
    center = rng.uniform(0.2, 3) * np.array([np.sin(direction), np.cos(direction)])
    distance = np.sqrt(_compute_squared_radius(size, center))
    start, end = np.quantile(distance[::4, ::4], rng.uniform((0.15, 0.7), (0.6, 1)))
    ramp = ((distance - start) / (end - start + 1e-6)).clip(0, 1)
    if rng.random() < 0.5:
        ramp = ramp**2 * (3 - 2 * ramp)
    return np.asarray(rng.uniform(0.15, 0.5) ** ramp, np.float32)


def simulate_narrow_band(lit: RgbImage, rng: Generator) -> RgbImage:
    """Recolor a white-light image in the style of narrow-band imaging, from brown to green.

    A scope displays its green band as red, and its blue band as green and blue.
    """
    green = rng.uniform(0.2, 0.55)
    means = green * np.array([np.exp(rng.uniform(-0.45, 0.3)), 1, rng.uniform(0.75, 0.97)])
    mixing = np.array([[rng.uniform(0, 1), 1, 0], [0, 0.5, 1], [0, 0.5, 1]])
    gains = 255 * means / (mixing @ cv2.mean(lit)[:3] + 1)
    return np.asarray(cv2.transform(lit, mixing * gains[:, None]), np.uint8)


def _apply_curve(uint8_values: RgbImage, curve: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    rows = uint8_values.reshape(len(uint8_values), -1)
    return cv2.LUT(rows, curve.astype(dtype)).reshape(uint8_values.shape)


def generate_light_ramp(size: Sequence[int], rng: Generator) -> np.ndarray:
    """Return (*size, 1) gains that fall in a random direction, to 3% to 15% of linear light."""
    floor = rng.uniform(0.03, 0.15)
    angle = rng.uniform(0, 2 * np.pi)
    y, x = _compute_coordinates(size)
    ramp = ((x * np.cos(angle) + y * np.sin(angle) + 0.2) / 0.9).clip(0, 1)
    return np.asarray(floor ** (ramp / DISPLAY_GAMMA), np.float32)


def _compute_coordinates(size: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return `(y, x)`, which span -1 to 1 and broadcast against an RGB image of `size`."""
    y, x = (np.linspace(-1, 1, side) for side in size)
    return y[:, None, None], x[:, None]


def _compute_squared_radius(
    size: Sequence[int], center: tuple[float, float] | np.ndarray
) -> np.ndarray:
    """Return each pixel's squared distance from `center`, where the frame spans -1 to 1."""
    y, x = _compute_coordinates(size)
    return np.asarray((y - center[0]) ** 2 + (x - center[1]) ** 2, np.float32)


def _compute_noise_sigma(signal: np.ndarray) -> np.ndarray:
    """Return the standard deviation of shot and read noise, for a `signal` from 0 to 1."""
    return np.sqrt(4e-4 * signal + READ_NOISE**2)


def _quantize_image(values: np.ndarray) -> RgbImage:
    return (values.clip(0, 1) * 255 + 0.5).astype(np.uint8)
