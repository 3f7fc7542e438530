"""Training pairs of dark and lit images, either synthesized from lit data or recorded."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from stages.core.image import RgbImage
from stages.data.augmentations import add_overlays
from stages.data.clips import (
    VIDEO_MEMORY_BYTES,
    Clip,
    ClipSampler,
    random_flip_rotate,
    read_first_frames,
)
from stages.data.dataset import DatasetItem
from stages.data.degradations import add_noise, compress_jpeg
from stages.data.low_light import (
    DARKENINGS,
    IDENTITY_CURVE,
    Darkening,
    apply_darkening,
    simulate_narrow_band,
    simulate_uneven_light,
    simulate_weak_lamp,
)
from stages.data.pairs import sample_paired_clips
from stages.media.readers.images import is_image
from stages.utils.errors import InputError

NARROW_BAND_SET = "nbi"
"""Items of this `set` are narrow-band footage, which enhancement must leave unchanged."""
LIGHTING_PROBABILITIES = {
    "lit": 0.24,
    "plain": 0.24,
    "noisy": 0.19,
    "lamp": 0.03,
    "uneven": 0.14,
    "obstructed": 0.09,
    "narrow band": 0.07,
}
NARROW_BAND_VARIATION = Darkening(gamma=(0.75, 1.5), gain=(0.6, 1.2))
MAX_SIDE = 640
# Most examples are smaller, because generating them costs as much as training on them.
FULL_SIZE_PROBABILITY = 0.3
REDUCED_SIDES = (144, 352)
CACHED_IMAGE_COUNT = 1536


class Pair(NamedTuple):
    """Two uint8 RGB images of one size, and the lighting of the first."""

    dark: RgbImage
    lit: RgbImage
    is_dark: bool = False
    is_uneven: bool = False
    is_narrow_band: bool = False


class SyntheticPairDataset:
    """Pairs whose dark image is synthesized from a lit one."""

    def __init__(self, items: list[DatasetItem], rng: Generator) -> None:
        white_light_items = [item for item in items if item.set != NARROW_BAND_SET]
        narrow_band_items = [item for item in items if item.set == NARROW_BAND_SET]
        if not white_light_items:
            raise InputError(f"every item is in the set {NARROW_BAND_SET!r}; add white-light data")
        # Exposure is a property of the entire scene, so images are not weighted by their size.
        create_sampler = partial(
            ClipSampler, length=1, rng=rng, video_fraction=0.1, weight_by_pixels=False
        )
        self.sampler = create_sampler(white_light_items)
        self.narrow_band_sampler = create_sampler(narrow_band_items) if narrow_band_items else None
        self.load_image = lru_cache(CACHED_IMAGE_COUNT)(_load_image)

    @staticmethod
    def generate_validation_pairs(item: DatasetItem, rng: Generator) -> Iterator[tuple[str, Pair]]:
        """Yield the name of each darkening, and its pair for the first frame of `item`."""
        lit = read_first_frames(item, 1)[0]
        if item.set == NARROW_BAND_SET:
            yield "lit", Pair(lit, lit)
            return
        for name, darkening in DARKENINGS.items():
            yield name, Pair(apply_darkening(lit, darkening, rng), lit)

    def sample_pair(self, rng: Generator) -> Pair:
        """Return a random augmented pair."""
        lighting = str(rng.choice([*LIGHTING_PROBABILITIES], p=[*LIGHTING_PROBABILITIES.values()]))
        if lighting == "narrow band":
            lit = self._sample_narrow_band_image(rng)
            pair = Pair(lit, lit, is_narrow_band=True)
        else:
            # Illumination is most often insufficient in wide surgical scenes, which videos have.
            clips = self.sampler.video_clips if lighting == "lamp" and rng.random() < 0.4 else []
            image = clips[rng.integers(len(clips))][0] if clips else self._sample_image(rng)
            lit = _augment_image(image, rng, allow_color_cast=lighting == "lit")
            pair = _darken_image(lit, lighting, rng)
        dark, lit = add_overlays(np.stack([pair.dark, pair.lit]), rng)
        # Every class gets noise and compression at times, so that neither indicates the lighting.
        if lighting not in ("noisy", "uneven", "lamp") and rng.random() < 0.25:
            dark = add_noise(dark, rng.uniform(0.5, 3), rng)
        if rng.random() < (0.6 if lighting == "lamp" else 0.08):
            (dark,) = compress_jpeg(dark[None], int(rng.integers(70, 96)))
        return pair._replace(dark=dark, lit=lit)

    def _sample_image(self, rng: Generator) -> RgbImage:
        return self.load_image(self.sampler, self.sampler.sample_index(rng))

    def _sample_narrow_band_image(self, rng: Generator) -> RgbImage:
        if self.narrow_band_sampler and rng.random() < 0.5:
            image = _augment_image(self.narrow_band_sampler.sample_clip(rng)[0], rng, tint=0.08)
        else:
            image = simulate_narrow_band(_augment_image(self._sample_image(rng), rng), rng)
        return apply_darkening(image, NARROW_BAND_VARIATION, rng)


class PairedDataset:
    """Recorded pairs. Images are read when sampled; a uniform sample of each video is cached."""

    def __init__(
        self,
        items: list[DatasetItem],
        ground_truths: dict[DatasetItem, DatasetItem],
        rng: Generator,
    ) -> None:
        self.items = items
        self.ground_truths = ground_truths
        self.video_cache: dict[DatasetItem, list[tuple[Clip, Clip]]] = {}
        video_count = len([item for item in items if not is_image(item.path)])
        # Read every pair now, so that an invalid one is reported before training starts.
        for item in items:
            pair_bytes = 2 * read_first_frames(item, 1).nbytes
            max_count = VIDEO_MEMORY_BYTES // (pair_bytes * max(1, video_count))
            clips = self._sample_clips(item, max(1, max_count), rng)
            if not is_image(item.path):
                self.video_cache[item] = clips

    def generate_validation_pairs(
        self, item: DatasetItem, rng: Generator
    ) -> Iterator[tuple[str, Pair]]:
        """Yield the pairs named `lit` and `dark` for one frame of `item`."""
        dark_clip, lit_clip = self._sample_clips(item, 1, rng)[0]
        yield "lit", Pair(lit_clip[0], lit_clip[0])
        yield "dark", Pair(dark_clip[0], lit_clip[0])

    def sample_pair(self, rng: Generator) -> Pair:
        """Return a random flipped and rotated pair, whose input is sometimes the lit image."""
        item = self.items[rng.integers(len(self.items))]
        clips = self.video_cache.get(item) or self._sample_clips(item, 1, rng)
        dark, lit = random_flip_rotate(np.concatenate(clips[rng.integers(len(clips))]), rng)
        if rng.random() < LIGHTING_PROBABILITIES["lit"]:
            return Pair(lit, lit)
        return Pair(dark, lit, is_dark=True)

    def _sample_clips(
        self, item: DatasetItem, max_count: int, rng: Generator
    ) -> list[tuple[Clip, Clip]]:
        return sample_paired_clips(item, self.ground_truths[item], 1, max_count, rng, scales=(1,))


def _load_image(sampler: ClipSampler, index: int) -> RgbImage:
    return _limit_size(sampler.get_clip(index)[0], MAX_SIDE)


def _limit_size(image: RgbImage, max_side: float) -> RgbImage:
    factor = max_side / max(image.shape[:2])
    if factor >= 1:
        return image
    size = [max(1, round(side * factor)) for side in image.shape[1::-1]]
    # Area interpolation is slow, and a reduction by less than 2 barely aliases without it.
    interpolation = cv2.INTER_AREA if factor < 0.5 else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, size, interpolation=interpolation), np.uint8)


def _darken_image(lit: RgbImage, lighting: str, rng: Generator) -> Pair:
    """Return the pair of `lit` under `lighting`, a white-light key of `LIGHTING_PROBABILITIES`."""
    if lighting == "lit":
        return Pair(lit, lit)
    if lighting == "lamp":
        return Pair(simulate_weak_lamp(lit, rng), lit, is_uneven=True)
    if lighting == "obstructed":
        return Pair(simulate_uneven_light(lit, rng), lit, is_uneven=True)
    darkening = DARKENINGS[lighting]
    dark = apply_darkening(lit, darkening, rng)
    return Pair(dark, lit, is_dark=not darkening.is_uneven, is_uneven=darkening.is_uneven)


def _augment_image(
    image: RgbImage, rng: Generator, allow_color_cast: bool = False, tint: float = 0.025
) -> RgbImage:
    """Randomly crop, downscale, tint and rotate `image`, to imitate another endoscope.

    `tint` is the standard deviation of the log of each channel's gamma.
    """
    if rng.random() < 0.5:
        height, width = (int(size * rng.uniform(0.6, 1)) for size in image.shape[:2])
        top, left = rng.integers(np.subtract(image.shape[:2], (height, width)) + 1)
        image = image[top : top + height, left : left + width]
    is_full_size = rng.random() < FULL_SIZE_PROBABILITY
    image = _limit_size(image, MAX_SIDE if is_full_size else rng.uniform(*REDUCED_SIDES))
    # A per-channel gamma tints the tissue and preserves black and white.
    gammas = np.exp(rng.normal(0, tint, 3))
    if allow_color_cast and rng.random() < 0.1:  # Dyes are not underexposure.
        gammas = np.array([rng.uniform(1, 2.2), *rng.uniform(0.8, 1.2, 2)])
    lut = (255 * IDENTITY_CURVE[None, :, None] ** gammas).round().astype(np.uint8)
    return np.asarray(random_flip_rotate(cv2.LUT(image, lut)[None], rng)[0])
