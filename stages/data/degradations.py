"""Degradations that turn ground truth into quarter-size, noisy or compressed network inputs."""

import io
import math
from collections.abc import Callable
from fractions import Fraction

import av
import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from stages.data.clips import Clip, resize_clip
from stages.media.colorspace import BT601, ColorConverter

MIN_HEVC_SIDE = 64  # x265 corrupts the heap on frames that are smaller than a coding tree unit.


def downscale_clip(clip: Clip, kernel: Image.Resampling = Image.Resampling.BICUBIC) -> Clip:
    """Downscale each frame by a factor of 4, with antialiasing."""
    size = (clip.shape[2] // 4, clip.shape[1] // 4)
    frames = [Image.fromarray(frame).resize(size, kernel) for frame in clip]
    return np.stack([np.asarray(frame) for frame in frames])


def blur_clip(clip: Clip, sigma: float) -> Clip:
    """Blur each frame with a Gaussian of standard deviation `sigma`, in pixels."""
    return np.stack([cv2.GaussianBlur(frame, (0, 0), sigma) for frame in clip])


def blur_by_motion(clip: Clip, length: float, angle: float = 0) -> Clip:
    """Average each frame along a line of `length` pixels, at `angle` radians from horizontal."""
    radius = math.ceil(length / 2)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    along = np.abs(x * np.cos(angle) + y * np.sin(angle))
    across = np.abs(y * np.cos(angle) - x * np.sin(angle))
    line = ((length + 1) / 2 - along).clip(0, 1) * (1 - across).clip(min=0)
    return np.stack([cv2.filter2D(frame, -1, line / line.sum()) for frame in clip])


def add_noise(clip: Clip, sigma: float | np.ndarray, rng: Generator) -> Clip:
    """Add Gaussian noise with standard deviation `sigma`, on a scale of 0 to 255."""
    noisy = clip + sigma * rng.standard_normal(clip.shape, np.float32)
    return noisy.round().clip(0, 255).astype(np.uint8)


def add_shot_noise(clip: Clip, sigma: float, rng: Generator) -> Clip:
    """Add signal-dependent sensor noise, whose standard deviation is `sigma` near the value 150."""
    return add_noise(clip, sigma * np.sqrt(clip / 160 + 0.05), rng)


def compress_h264(clip: Clip, crf: int) -> Clip:
    """Encode and decode `clip` as H.264 at the constant rate factor `crf`."""
    options = {"crf": str(crf), "preset": "medium", "tune": "zerolatency"}
    return encode_and_decode(clip, "h264", options, "libx264")


def compress_hevc(clip: Clip, crf: int) -> Clip:
    """Encode and decode `clip` as HEVC at the constant rate factor `crf`."""
    options = {"crf": str(crf), "preset": "fast", "x265-params": "log-level=none:pools=none"}
    height, width = clip.shape[1:3]
    padding = [(0, max(0, MIN_HEVC_SIDE - side)) for side in (height, width)]
    padded = np.pad(clip, [(0, 0), *padding, (0, 0)], mode="edge")
    decoded = encode_and_decode(padded, "hevc", options, "libx265")
    return np.ascontiguousarray(decoded[:, :height, :width])


def compress_mpeg2(clip: Clip, quantizer: int) -> Clip:
    """Encode and decode `clip` as MPEG-2 with a fixed `quantizer`."""
    return encode_and_decode(clip, "mpeg2video", dict.fromkeys(("qmin", "qmax"), str(quantizer)))


def compress_mpeg4(clip: Clip, quantizer: int) -> Clip:
    """Encode and decode `clip` as MPEG-4 Part 2 with a fixed `quantizer`."""
    return encode_and_decode(clip, "mpeg4", dict.fromkeys(("qmin", "qmax"), str(quantizer)))


def encode_and_decode(
    clip: Clip, codec: str, options: dict[str, str], encoder_name: str = ""
) -> Clip:
    """Pass `clip` through `codec` in 4:2:0. `encoder_name` is needed if it differs from `codec`."""
    encoder = av.VideoCodecContext.create(encoder_name or codec, "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.height, encoder.width = clip.shape[1:3]
    encoder.pix_fmt = "yuv420p"
    encoder.colorspace = BT601
    encoder.thread_count = 1
    encoder.framerate = Fraction(25)
    encoder.time_base = Fraction(1, 25)
    encoder.options = {**options}
    input_converter = ColorConverter()
    packets = []
    for index, image in enumerate(clip):
        frame = input_converter.to_yuv(np.ascontiguousarray(image), BT601)
        frame.pts = index
        packets += encoder.encode(frame)
    packets += encoder.encode(None)

    decoder = av.VideoCodecContext.create(codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = 1
    output_converter = ColorConverter()
    frames = (frame for packet in [*packets, None] for frame in decoder.decode(packet))
    return np.stack([output_converter.to_rgb(frame) for frame in frames])


def compress_jpeg(clip: Clip, quality: int) -> Clip:
    """Encode and decode each frame as a JPEG, with `quality` from 0 to 100."""
    frames = []
    for image in clip:
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "JPEG", quality=quality)
        frames.append(np.asarray(Image.open(buffer)))
    return np.stack(frames)


def apply_camera_degradation(ground_truth: Clip, rng: Generator) -> Clip:
    """Blur, downscale by area, add weak noise, and compress each frame as a JPEG."""
    blurred = blur_clip(ground_truth, 2.5)
    downscaled = resize_clip(blurred, ground_truth.shape[2] // 4, ground_truth.shape[1] // 4)
    return compress_jpeg(add_noise(downscaled, 2, rng), 75)


DEGRADATIONS: dict[str, Callable[[Clip, Generator], Clip]] = {
    "clean": lambda clip, rng: downscale_clip(clip),
    "noisy": lambda clip, rng: add_noise(downscale_clip(clip), 15, rng),
    "compressed": lambda clip, rng: compress_h264(add_noise(downscale_clip(clip), 3, rng), 23),
    "camera": apply_camera_degradation,
}
"""The fixed degradations that validation, calibration and quality benchmarks use."""
INTERFRAME_DEGRADATIONS = ("compressed",)
"""The degradations whose output for a frame depends on the preceding frames."""
SHARP_DEGRADATIONS = ("clean", "noisy", "compressed")
"""The degradations that have no lens blur."""
