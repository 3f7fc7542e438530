"""The families of input for each of which a calibration bounds the miss rate.

Together they span the degradations that the SR models train on, poor light, and narrow-band color.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from stages.data.camera import DEGRADATION_CLASSES, simulate_camera
from stages.data.clips import Clip
from stages.data.degradations import (
    DEGRADATIONS,
    add_noise,
    blur_by_motion,
    blur_clip,
    compress_h264,
    compress_hevc,
    compress_jpeg,
    compress_mpeg2,
    downscale_clip,
)
from stages.data.low_light import DARKENINGS, apply_darkening, simulate_narrow_band

Transform = Callable[[Clip, Generator], Clip]


@dataclass(frozen=True)
class Family:
    """A distribution of inputs for a given scene."""

    degrade: Transform
    """Maps the ground truth to an input of a quarter of its size."""
    relight: Transform | None = None
    """Maps the scene to the ground truth, if they differ."""
    is_sharp: bool = False
    """Whether its scenes should first be made as sharp per pixel as a camera can be."""

    def synthesize_pair(self, scene: Clip, rng: Generator) -> tuple[Clip, Clip]:
        """Return `(inputs, ground_truth)` for `scene`, whose sides are multiples of 8."""
        ground_truth = self.relight(scene, rng) if self.relight else scene
        return self.degrade(ground_truth, rng), ground_truth


def _create_blur(min_sigma: float, max_sigma: float) -> Transform:
    """Return a Gaussian blur whose sigma, in input pixels, is uniform between the arguments."""
    return lambda clip, rng: blur_clip(downscale_clip(clip), rng.uniform(min_sigma, max_sigma))


def _apply_motion_blur(clip: Clip, rng: Generator) -> Clip:
    return blur_by_motion(downscale_clip(clip), rng.uniform(2, 5), rng.uniform(0, np.pi))


def _create_compression(compress: Callable[[Clip, int], Clip], low: int, high: int) -> Transform:
    """Return `compress`, with a setting that is uniform from `low` to `high`."""
    return lambda clip, rng: compress(downscale_clip(clip), int(rng.integers(low, high + 1)))


def _simulate_soft_export(clip: Clip, rng: Generator) -> Clip:
    """Degrade `clip` until it is as soft as most recordings are at their own size."""
    blurred = add_noise(_create_blur(0.9, 2.3)(clip, rng), rng.uniform(0, 2), rng)
    if rng.random() < 0.5:
        return compress_jpeg(blurred, int(rng.integers(60, 99)))
    return compress_h264(blurred, int(rng.integers(14, 30)))


def _simulate_class(class_name: str, clip: Clip, rng: Generator) -> Clip:
    return simulate_camera(clip, class_name, rng)


def _create_random_choice(*transforms: Transform) -> Transform:
    """Return a transform that applies one of `transforms`, with equal probabilities."""
    return lambda clip, rng: transforms[rng.integers(len(transforms))](clip, rng)


def _darken_clip(darkening_name: str, clip: Clip, rng: Generator) -> Clip:
    return apply_darkening(clip, DARKENINGS[darkening_name], rng)


def _recolor_clip(clip: Clip, rng: Generator) -> Clip:
    # As one tall image, all frames get the same colors.
    return simulate_narrow_band(np.concatenate(clip), rng).reshape(clip.shape)


_RANDOM_TRACK = _create_random_choice(*DEGRADATIONS.values())
_RANDOM_BLUR = _create_random_choice(
    _create_blur(0.35, 0.6), _create_blur(0.6, 1.1), _apply_motion_blur, DEGRADATIONS["camera"]
)
_HEAVY_H264 = _create_compression(compress_h264, 26, 35)
_MPEG2 = _create_compression(compress_mpeg2, 2, 12)
_HEVC = _create_compression(compress_hevc, 20, 34)

FAMILIES = {
    **{name: Family(degrade) for name, degrade in DEGRADATIONS.items()},
    "slight blur": Family(_create_blur(0.35, 0.6)),
    "blur": Family(_create_blur(0.6, 1.1)),
    "motion blur": Family(_apply_motion_blur),
    "soft export": Family(_simulate_soft_export),
    "light JPEG": Family(_create_compression(compress_jpeg, 75, 96)),
    "heavy JPEG": Family(_create_compression(compress_jpeg, 40, 74)),
    "light H.264": Family(_create_compression(compress_h264, 16, 25)),
    "heavy H.264": Family(_HEAVY_H264),
    "MPEG-2": Family(_MPEG2),
    "HEVC": Family(_HEVC),
    # The two classes that are left out add nothing to the tracks of the same names.
    **{
        f"{name} class": Family(partial(_simulate_class, name))
        for name in DEGRADATION_CLASSES
        if name not in ("clean", "compressed")
    },
    "dark": Family(_RANDOM_TRACK, partial(_darken_clip, "plain")),
    "uneven": Family(_RANDOM_TRACK, partial(_darken_clip, "uneven")),
    "narrow-band": Family(_RANDOM_TRACK, _recolor_clip),
    "sharp": Family(DEGRADATIONS["clean"], is_sharp=True),
    "sharp compressed": Family(DEGRADATIONS["compressed"], is_sharp=True),
    "sharp blurred": Family(_RANDOM_BLUR, is_sharp=True),
    "sharp heavily compressed": Family(
        _create_random_choice(_HEAVY_H264, _MPEG2, _HEVC), is_sharp=True
    ),
    "sharp dark": Family(_RANDOM_TRACK, partial(_darken_clip, "plain"), is_sharp=True),
}
