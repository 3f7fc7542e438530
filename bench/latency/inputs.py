"""Preparation of the input clip that all benchmark targets of one size share."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from stages.core.image import RgbImage
from stages.data.synthetic import generate_scene, underexpose_image
from stages.media.colorspace import get_image_size
from stages.media.readers.factory import read_frames
from stages.media.writers.video import write_video

Size = tuple[int, int]
DEFAULT_SIZE = (180, 144)
NOISE_SIGMA = 3  # in uint8 values


def prepare_input(
    input_path: Path | None,
    size: Size | None,
    frame_count: int,
    dark: bool,
    directory: Path,
    pattern: str | None = None,
) -> tuple[Path, Size]:
    """Return the path of the benchmark's input and its (width, height).

    `input_path` is used directly unless it must be resized or darkened. If it is None, a synthetic
    scene is generated. New clips are written to `directory`.
    """
    images: Iterator[RgbImage]
    if input_path:
        is_unmodified = not size and not dark
        size = size or get_image_size(next(read_frames(input_path, pattern=pattern)).source)
        if is_unmodified:
            return input_path, size
        images = (
            np.asarray(cv2.resize(frame.source, size, interpolation=cv2.INTER_AREA), np.uint8)
            for frame in islice(read_frames(input_path, pattern=pattern), frame_count)
        )
    else:
        size = size or DEFAULT_SIZE
        images = generate_scene(*size, frame_count, noise=NOISE_SIGMA)
    write_video(directory / "in.mp4", map(underexpose_image, images) if dark else images)
    return directory / "in.mp4", size
