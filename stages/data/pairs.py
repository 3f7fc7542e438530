"""Recordings that are paired with a ground truth of higher resolution or better illumination."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from stages.core.subpixel import SCALES
from stages.data.clips import Clip, sample_video_clips
from stages.data.dataset import DatasetItem, list_dataset_items
from stages.media.readers.images import is_image, read_image
from stages.utils.errors import InputError


def match_ground_truths(
    items: list[DatasetItem], root: Path, ground_truth_root: Path
) -> dict[DatasetItem, DatasetItem]:
    """Map each item to the file with the same relative path under `ground_truth_root`.

    The suffix may differ, but both must be images or both videos.

    Raises:
        InputError: An item does not have exactly one such file.
    """
    candidates_by_stem: dict[Path, list[DatasetItem]] = {}
    for candidate in list_dataset_items(ground_truth_root):
        stem = _get_relative_stem(candidate, ground_truth_root)
        candidates_by_stem.setdefault(stem, []).append(candidate)
    ground_truths = {}
    for item in items:
        stem = _get_relative_stem(item, root)
        matches = [
            candidate
            for candidate in candidates_by_stem.get(stem, [])
            if is_image(candidate.path) == is_image(item.path)
        ]
        if len(matches) != 1:
            raise InputError(
                f"{item.path} needs one truth of its kind named {ground_truth_root / stem}.*, "
                f"and there are {len(matches)}"
            )
        ground_truths[item] = replace(matches[0], group=item.group)
    return ground_truths


def sample_paired_clips(
    item: DatasetItem,
    ground_truth: DatasetItem,
    length: int,
    max_count: int,
    rng: Generator,
    scales: tuple[int, ...] = SCALES,
) -> list[tuple[Clip, Clip]]:
    """Return up to `max_count` pairs `(input, target)` of clips at the same frame indices.

    Raises:
        InputError: The frame counts differ, or the ratio of the frame sizes is not in `scales`.
    """
    seed = int(rng.integers(2**32))
    input_clips, input_frame_count = _sample_clips(item, length, max_count, seed)
    target_clips, target_frame_count = _sample_clips(ground_truth, length, max_count, seed)
    if input_frame_count != target_frame_count:
        raise InputError(f"{item.path} and its truth {ground_truth.path} differ in length")
    pairs = list(zip(input_clips, target_clips, strict=True))
    for input_clip, target_clip in pairs:
        height, width = input_clip.shape[1:3]
        target_size = target_clip.shape[1:3]
        if target_size not in [(height * scale, width * scale) for scale in scales]:
            factors = "" if scales == (1,) else "4, 2 or 1 times "
            raise InputError(
                f"{ground_truth.path} is {target_size[1]}x{target_size[0]}, which is not "
                f"{factors}its input's {width}x{height}"
            )
    return pairs


def _sample_clips(
    item: DatasetItem, length: int, max_count: int, seed: int
) -> tuple[list[Clip], int]:
    """Return up to `max_count` clips, and the total frame count of `item`."""
    if is_image(item.path):
        return [read_image(item.path)[None]], 1
    return sample_video_clips(item, length, max_count, np.random.default_rng(seed))


def _get_relative_stem(item: DatasetItem, root: Path) -> Path:
    if item.path.is_relative_to(root):
        return item.path.relative_to(root).with_suffix("")
    return Path(item.path.name).with_suffix("")  # An index can list files outside `root`.
