"""Short ground-truth clips, cut from videos or synthesized by warping images."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from stages.core.image import RgbImage
from stages.data.dataset import DatasetItem
from stages.media.readers.factory import read_frames
from stages.media.readers.images import is_image, read_image
from stages.utils.errors import InputError

Clip = RgbImage
"""uint8 RGB frames, (time, height, width, 3)."""

VIDEO_MEMORY_BYTES = 3 << 30
MIN_SIDE = 32
DARKENING_PROBABILITY = 0.12


def trim_clip(clip: Clip) -> Clip:
    """Crop the right and bottom to multiples of 8, so that a quarter-size copy has even sides."""
    return clip[:, : clip.shape[1] // 8 * 8, : clip.shape[2] // 8 * 8]


def animate_image(
    image: RgbImage, length: int, rng: Generator, window: tuple[int, int, int, int] | None = None
) -> Clip:
    """Return `length` frames that translate, rotate, zoom and deform `image`.

    Args:
        window: The (x, y, width, height) that frame 0 shows unchanged. The default is all of it.
    """
    left, top, width, height = window or (0, 0, image.shape[1], image.shape[0])
    y, x = np.mgrid[top : top + height, left : left + width].astype(np.float32)
    grid = np.dstack([x, y])
    speed = rng.choice([0, 0.3, 1.5, 5, 12], p=[0.1, 0.2, 0.3, 0.25, 0.15])  # pixels per frame
    rotation, zoom = rng.normal(0, speed / 500, 2)
    similarity = np.array([[zoom, rotation], [-rotation, zoom]], np.float32)
    deformation = rng.normal(0, speed / 4, (height // 96 + 2, width // 96 + 2, 2))
    flow = (grid - grid[height // 2, width // 2]) @ similarity
    flow += cv2.resize(
        deformation.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC
    )
    velocity = rng.normal(0, speed, 2)
    frames = []
    for _ in range(length):
        frames.append(cv2.remap(image, grid, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT))
        velocity += rng.normal(0, speed / 4, 2)
        grid = cv2.add(grid + flow, (*velocity, 0, 0))
    return np.stack(frames)


def sample_video_clips(
    item: DatasetItem, length: int, max_count: int, rng: Generator
) -> tuple[list[Clip], int]:
    """Return a reservoir sample of up to `max_count` clips, and the video's frame count.

    A clip with fewer than `length` frames is padded by repeating its last frame.
    """
    reservoir: list[Clip] = []
    frame_count = 0
    for clip_count, frames in enumerate(_read_frame_batches(item, length), start=1):
        frame_count += len(frames)
        frames += frames[-1:] * (length - len(frames))
        if len(reservoir) < max_count:
            reservoir.append(np.stack(frames))
        elif (slot := rng.integers(clip_count)) < max_count:
            reservoir[slot] = np.stack(frames)
    return reservoir, frame_count


def _read_frame_batches(item: DatasetItem, length: int) -> Iterator[list[RgbImage]]:
    """Yield batches of consecutive frames, without those whose size differs from the first's."""
    images = (frame.source for frame in read_frames(item.path))
    while batch := list(islice(images, length)):
        batch = [image for image in batch if image.shape == batch[0].shape]
        _check_side(min(batch[0].shape[:2]), item)
        yield batch


def _check_side(side: int, item: DatasetItem) -> None:
    if side < MIN_SIDE:
        raise InputError(f"{item.path} is under {MIN_SIDE} pixels a side; remove it")


def sample_full_frame_clips(
    item: DatasetItem, length: int, max_count: int, rng: Generator
) -> list[Clip]:
    """Return up to `max_count` uncropped clips of `item`, for validation and calibration."""
    if not is_image(item.path):
        clips, _ = sample_video_clips(item, length, max_count, rng)
        return [trim_clip(clip) for clip in clips]
    return [trim_clip(animate_image(read_first_frames(item, 1)[0], length, rng))]


def read_first_frames(item: DatasetItem, max_count: int) -> Clip:
    """Return up to `max_count` frames from the start of a video, or an image as one frame."""
    if not is_image(item.path):
        return np.stack(next(_read_frame_batches(item, max_count)))
    image = read_image(item.path)
    _check_side(min(image.shape[:2]), item)
    return image[None]


class ClipSampler:
    """Samples clips, weighting each item by its frame count.

    Images are read when sampled. Videos are decoded once, and a uniform sample stays in memory.

    Args:
        length: The number of frames in a clip.
        video_fraction: The probability of sampling a video, if `items` has both kinds.
        weight_by_pixels: Whether to weight each item by its frame size too.
        memory_fraction: The fraction of `VIDEO_MEMORY_BYTES` that decoded video may use.
    """

    def __init__(
        self,
        items: list[DatasetItem],
        length: int,
        rng: Generator,
        *,
        video_fraction: float = 0.4,
        weight_by_pixels: bool = True,
        memory_fraction: float = 1,
    ) -> None:
        self.length = length
        self.image_items = [item for item in items if is_image(item.path)]
        # Decode every image now, so that a corrupt file is reported before training starts.
        sizes = [read_image(item.path).shape[:2] for item in self.image_items]
        for item, size in zip(self.image_items, sizes, strict=True):
            _check_side(min(size), item)
        image_weights = [width * height if weight_by_pixels else 1 for height, width in sizes]

        video_items = [item for item in items if not is_image(item.path)]
        memory_bytes = int(VIDEO_MEMORY_BYTES * memory_fraction)
        self.video_clips: list[Clip] = []
        video_weights = []
        for item in video_items:
            clip_bytes = next(read_frames(item.path)).source.nbytes * length
            max_count = max(1, memory_bytes // len(video_items) // clip_bytes)
            clips, frame_count = sample_video_clips(item, length, max_count, rng)
            self.video_clips += clips
            frame_weight = clip_bytes if weight_by_pixels else 1
            video_weights += [frame_weight * frame_count / len(clips)] * len(clips)

        strata = ((image_weights, 1 - video_fraction), (video_weights, video_fraction))
        probabilities = np.concatenate(
            [np.divide(weights, sum(weights)) * fraction for weights, fraction in strata if weights]
        )
        self.probabilities = probabilities / probabilities.sum()
        """The probability of each clip: the images first, then `video_clips`."""

    def sample_index(self, rng: Generator) -> int:
        """Return a random argument for `get_clip`."""
        return int(rng.choice(len(self.probabilities), p=self.probabilities))

    def sample_clip(self, rng: Generator) -> Clip:
        """Return a random clip at its original size."""
        return self.get_clip(self.sample_index(rng))

    def get_clip(self, index: int) -> Clip:
        """Return the clip at `index`. An image is a clip of one frame."""
        if index < len(self.image_items):
            return read_image(self.image_items[index].path)[None]
        return self.video_clips[index - len(self.image_items)]

    def sample_crop(self, side: int, rng: Generator) -> Clip:
        """Return a (length, side, side, 3) clip, randomly downscaled, rotated and tinted."""
        clip = self.sample_clip(rng)
        # Downscaling gives blurred video the per-pixel sharpness of a high-quality endoscope.
        span = min(*clip.shape[1:3], round(side * rng.choice([1, rng.uniform(1, 2)])))
        top, left = (int(rng.integers(size - span + 1)) for size in clip.shape[1:3])
        if len(clip) > 1:
            clip = resize_clip(clip[:, top : top + span, left : left + span], side, side)
        else:
            factor = side / span
            height, width = (max(side, round(size * factor)) for size in clip.shape[1:3])
            window = (int(left * factor), int(top * factor), side, side)
            clip = animate_image(resize_clip(clip, width, height)[0], self.length, rng, window)
        is_darkened = rng.random() < DARKENING_PROBABILITY
        gain, gamma = rng.uniform((0.3, 1), (1, 3)) if is_darkened else (1, 1)
        # A per-channel gamma leaves highlights saturated, as they are in real video.
        curves = np.linspace(0, 1, 256)[None, :, None] ** (gamma * rng.uniform(0.8, 1.25, 3))
        lut = (curves * gain * 255).round().astype(np.uint8)
        time_direction = rng.choice([1, -1])
        frames = [cast(RgbImage, cv2.LUT(frame, lut)) for frame in clip[::time_direction]]
        return random_flip_rotate(frames, rng)


def random_flip_rotate(frames: Iterable[RgbImage], rng: Generator) -> Clip:
    """Apply one of the eight combinations of flips and 90-degree rotations to all `frames`."""
    flip_code = int(rng.integers(-1, 3))  # OpenCV's codes are -1 to 1, and 2 means no flip.
    should_transpose = rng.random() < 0.5
    if flip_code < 2:
        frames = [cast(RgbImage, cv2.flip(frame, flip_code)) for frame in frames]
    if should_transpose:
        frames = [cast(RgbImage, cv2.transpose(frame)) for frame in frames]
    return np.stack(list(frames))


def resize_clip(clip: Clip, width: int, height: int) -> Clip:
    """Resize each frame by area interpolation."""
    frames = [cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA) for frame in clip]
    return cast(Clip, np.stack(frames))
