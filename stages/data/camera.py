"""Random degradations of real video: a lens, a sensor, a video processor and an exporter.

They form classes, for each of which a network can have a weight set.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from stages.data import degradations
from stages.data.clips import Clip, ClipSampler, resize_clip

MAX_ZOOM = 2.6

Distribution = tuple[float, float, float]
"""The minimum, mode and maximum of a triangular distribution."""


@dataclass(frozen=True)
class CompressionRange:
    """The settings of each codec, and the probability that a clip is compressed at all."""

    probability: float
    jpeg_quality: Distribution = (58, 78, 99)
    h264_crf: Distribution = (10, 22, 28)
    mpeg_quantizer: Distribution = (1, 3, 7)
    codec_probabilities: tuple[float, ...] = (0.48, 0.26, 0.13, 0.13)
    """Those of JPEG, H.264, MPEG-2 and MPEG-4."""


@dataclass(frozen=True, kw_only=True)
class DegradationClass:
    """The distribution of one class of degradation.

    Attributes:
        zoom_probability: The probability that the ground truth is enlarged first. Footage at its
            own size has larger smooth areas than downscaled footage, and shows its blocks there.
        blur_sigma: The lens blur, in pixels of the ground truth, of which four make an input pixel.
        sharp_probability: The probability of no blur, and an antialiased downscaling instead.
        noise_sigma: The sensor's noise, on a scale of 0 to 255.
        sharpening: The amount of the unsharp mask that models a scope's edge enhancement.
        enlargement_probability: The probability that an exporter enlarges a smaller recording.
        max_spot_weight: The limit on a one-frame spot's loss weight. Under strong noise, a faint
            spot cannot be detected, and a large weight would only keep the noise.
    """

    zoom_probability: float = 0
    blur_sigma: Distribution
    sharp_probability: float = 0
    noise_sigma: Distribution = (0.2, 1.5, 5)
    noise_probability: float = 1
    shot_noise_probability: float = 0.5
    sharpening: Distribution = (0.1, 0.2, 0.45)
    sharpening_probability: float = 0
    enlargement_probability: float = 0
    recompression_probability: float = 0
    compression: CompressionRange = CompressionRange(0.8)
    max_spot_weight: int = 255


DEGRADATION_CLASSES = {
    "clean": DegradationClass(
        blur_sigma=(0.3, 0.5, 1.2),
        sharp_probability=0.92,
        noise_sigma=(0.2, 1, 4),
        noise_probability=0.2,
        compression=CompressionRange(0),
    ),
    "noisy": DegradationClass(
        blur_sigma=(0.5, 1.5, 3.5),
        sharp_probability=0.85,
        noise_sigma=(4, 15, 21),
        max_spot_weight=4,
        shot_noise_probability=0.2,
        compression=CompressionRange(0.12, jpeg_quality=(75, 92, 99), h264_crf=(10, 16, 22)),
    ),
    "compressed": DegradationClass(
        blur_sigma=(0.3, 0.5, 1.2),
        sharp_probability=0.85,
        noise_sigma=(0.2, 2.5, 6),
        shot_noise_probability=0.3,
        compression=CompressionRange(1, codec_probabilities=(0.22, 0.62, 0.08, 0.08)),
    ),
    "soft": DegradationClass(
        blur_sigma=(1.2, 2.4, 3.5),
        noise_probability=0.85,
        sharpening_probability=0.1,
        recompression_probability=0.08,
    ),
    "blurred": DegradationClass(
        zoom_probability=0.2,
        blur_sigma=(3.2, 3.6, 5),
        noise_probability=0.6,
        compression=CompressionRange(0.65),
        sharpening_probability=0.15,
        enlargement_probability=0.4,
        recompression_probability=0.08,
    ),
    "sharpened": DegradationClass(
        blur_sigma=(0.8, 2.2, 4.5),
        sharpening=(0.45, 0.8, 1.6),
        sharpening_probability=1,
        enlargement_probability=0.15,
        recompression_probability=0.08,
    ),
    "blocky": DegradationClass(
        zoom_probability=0.45,
        blur_sigma=(0.8, 2.6, 5),
        noise_probability=0.7,
        sharp_probability=0.08,
        sharpening=(0.2, 0.4, 1.2),
        sharpening_probability=0.2,
        enlargement_probability=0.25,
        recompression_probability=0.2,
        compression=CompressionRange(
            1, (28, 45, 60), (27, 29, 37), (6, 8, 18), (0.3, 0.24, 0.2, 0.26)
        ),
    ),
}


def sample_ground_truth(sampler: ClipSampler, side: int, class_name: str, rng: Generator) -> Clip:
    """Return a random (time, side, side, 3) clip for the class `class_name`."""
    if rng.random() >= DEGRADATION_CLASSES[class_name].zoom_probability:
        return sampler.sample_crop(side, rng)
    clip = sampler.sample_crop(round(side / rng.uniform(1.3, MAX_ZOOM)), rng)
    return _enlarge_clip(clip, side, side, rng)


def simulate_camera(ground_truth: Clip, class_name: str, rng: Generator) -> Clip:
    """Return a random degradation of the class `class_name`, at a quarter of the size.

    Args:
        ground_truth: uint8 RGB, (time, height, width, 3), with sides that are multiples of 8.
    """
    config = DEGRADATION_CLASSES[class_name]
    height, width = (side // 4 for side in ground_truth.shape[1:3])
    if rng.random() < config.sharp_probability:
        # A box filter models a sensor's pixels, which integrate over their area.
        kernel = Image.Resampling.BOX if rng.random() < 0.06 else Image.Resampling.BICUBIC
        clip = _simulate_sensor(degradations.downscale_clip(ground_truth, kernel), config, rng)
    elif rng.random() < config.enlargement_probability:
        factor = rng.uniform(1.15, 1.9)
        sensor_width, sensor_height = (2 * round(side / factor / 2) for side in (width, height))
        blurred = _blur_clip(ground_truth, rng.triangular(*config.blur_sigma), rng)
        clip = _simulate_sensor(resize_clip(blurred, sensor_width, sensor_height), config, rng)
        clip = _enlarge_clip(_compress_clip(clip, config.compression, rng), width, height, rng)
    else:
        blurred = _blur_clip(ground_truth, rng.triangular(*config.blur_sigma), rng)
        clip = _simulate_sensor(resize_clip(blurred, width, height), config, rng)
        if rng.random() < config.recompression_probability:
            clip = _compress_off_grid(clip, config.compression, rng)
    return _compress_clip(clip, config.compression, rng)


def _map_frames(transform: Callable[[Clip], np.ndarray], clip: Clip) -> Clip:
    return cast(Clip, np.stack([transform(frame) for frame in clip]))


def _blur_clip(clip: Clip, sigma: float, rng: Generator) -> Clip:
    if rng.random() < 0.85:
        sigma_y = sigma * rng.uniform(0.85, 1.18)
        return _map_frames(
            lambda frame: cv2.GaussianBlur(frame, (0, 0), sigma, None, sigma_y), clip
        )
    kernel = _build_defocus_kernel(radius=2 * sigma)
    return _map_frames(lambda frame: cv2.filter2D(frame, -1, kernel), clip)


def _build_defocus_kernel(radius: float) -> NDArray[np.float32]:
    """Return a disc whose standard deviation along each axis is about `radius` / 2."""
    offsets = np.arange(-int(radius + 1), int(radius + 1) + 1)
    disc = (radius + 0.5 - np.hypot(offsets[:, None], offsets)).clip(0, 1)
    return (disc / disc.sum()).astype(np.float32)


def _simulate_sensor(clip: Clip, config: DegradationClass, rng: Generator) -> Clip:
    """Add noise, and then the unsharp mask of a scope's edge enhancement."""
    if rng.random() < config.noise_probability:
        is_shot_noise = rng.random() < config.shot_noise_probability
        add_noise = degradations.add_shot_noise if is_shot_noise else degradations.add_noise
        clip = add_noise(clip, rng.triangular(*config.noise_sigma), rng)
    if rng.random() >= config.sharpening_probability:
        return clip
    amount = rng.triangular(*config.sharpening)
    radius = rng.uniform(0.6, 1.5)

    def sharpen_frame(frame: Clip) -> np.ndarray:
        blurred = cv2.GaussianBlur(frame, (0, 0), radius)
        return cv2.addWeighted(frame, 1 + amount, blurred, -amount, 0)

    return _map_frames(sharpen_frame, clip)


def _compress_clip(clip: Clip, config: CompressionRange, rng: Generator) -> Clip:
    if rng.random() >= config.probability:
        return clip
    codecs = [
        (degradations.compress_jpeg, config.jpeg_quality),
        (degradations.compress_h264, config.h264_crf),
        (degradations.compress_mpeg2, config.mpeg_quantizer),
        (degradations.compress_mpeg4, config.mpeg_quantizer),
    ]
    compress, distribution = codecs[rng.choice(len(codecs), p=config.codec_probabilities)]
    return compress(clip, int(rng.triangular(*distribution)))


def _compress_off_grid(clip: Clip, config: CompressionRange, rng: Generator) -> Clip:
    """Compress on a shifted block grid, as when a recording is cropped before its export."""
    top, left = map(int, rng.integers(8, size=2))
    padded = np.pad(clip, [(0, 0), (top, 8 - top), (left, 8 - left), (0, 0)], mode="edge")
    height, width = clip.shape[1:3]
    compressed = _compress_clip(padded, config, rng)
    return np.ascontiguousarray(compressed[:, top : top + height, left : left + width])


def _enlarge_clip(clip: Clip, width: int, height: int, rng: Generator) -> Clip:
    method = int(rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4]))
    return _map_frames(lambda frame: cv2.resize(frame, (width, height), interpolation=method), clip)
