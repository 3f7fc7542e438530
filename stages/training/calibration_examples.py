"""Whole-frame examples: inputs with their ground truth, either synthesized or recorded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from math import ceil

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from stages.analysis.field_of_view import find_inscribed_box
from stages.analysis.field_tracker import detect_fov_mask
from stages.core.image import RgbImage
from stages.data.clips import (
    MIN_SIDE,
    Clip,
    animate_image,
    read_first_frames,
    resize_clip,
    sample_full_frame_clips,
    trim_clip,
)
from stages.data.dataset import DatasetItem
from stages.data.degradations import downscale_clip
from stages.data.families import FAMILIES
from stages.data.pairs import sample_paired_clips
from stages.media.readers.images import is_image

RECORDED_FAMILY = "recorded"
MAX_CLIPS_PER_VIDEO = 4
# Intermediate frames would add time and little information.
SCORED_VIDEO_FRAMES = (0, 3)
SCORED_RECORDED_FRAMES = (0, 1, 4, 7)
SHARP_REDUCTION_RANGE = (2, 4)
ANIMATED_FRAME_COUNT = 2
ANIMATION_INTERVAL = 4  # One in this many of a still's examples is animated.


@dataclass(frozen=True)
class Example:
    """A clip of network inputs, and the ground truth of the frames that are scored."""

    family: str
    inputs: Clip
    ground_truths: dict[int, RgbImage]
    """By frame index."""
    fov_mask: NDArray[np.bool_]
    """The field of view before any degradation, at the size of `inputs`."""

    @property
    def scale(self) -> int:
        return len(self.ground_truths[max(self.ground_truths)]) // self.inputs.shape[1]


class _Scene:
    """A clip from which examples are synthesized."""

    def __init__(self, clip: Clip, scored_indices: Sequence[int]) -> None:
        self.clip = trim_clip(clip)
        self.scored_indices = scored_indices
        self.fov_mask = detect_fov_mask(downscale_clip(self.clip[-1:])[0])

    def create_sharp_copy(self, rng: Generator) -> "_Scene":
        """Reduce the tissue, and tile it with reflections to the scene's size.

        Sharp video hides more detail than its input shows, whatever its size.
        """
        height, width = self.clip.shape[1:3]
        box = find_inscribed_box(self.fov_mask.view(np.uint8))
        x, y, box_width, box_height = (4 * value for value in box)
        tissue = self.clip[:, y : y + box_height, x : x + box_width]
        factor = rng.uniform(*SHARP_REDUCTION_RANGE)
        tile = resize_clip(tissue, ceil(box_width / factor), ceil(box_height / factor))
        padding = [(0, 0), (0, height - tile.shape[1]), (0, width - tile.shape[2]), (0, 0)]
        return _Scene(np.pad(tile, padding, mode="symmetric"), self.scored_indices)

    def create_example(self, family: str, rng: Generator) -> Example:
        inputs, ground_truth = FAMILIES[family].synthesize_pair(self.clip, rng)
        ground_truths = {index: ground_truth[index] for index in self.scored_indices}
        return Example(family, inputs, ground_truths, self.fov_mask)


def generate_synthetic_examples(
    item: DatasetItem, family_names: Sequence[str], rng: Generator
) -> Iterator[Example]:
    """Yield an example of each of `family_names`, with `item` as the ground truth."""
    if is_image(item.path):
        scenes = _create_still_scenes(read_first_frames(item, 1), rng)
    else:
        length = SCORED_VIDEO_FRAMES[-1] + 1
        clips = sample_full_frame_clips(item, length, MAX_CLIPS_PER_VIDEO, rng)
        scenes = [_Scene(clip, SCORED_VIDEO_FRAMES) for clip in clips]
    if len(family_names) < len(scenes):  # Otherwise only the first scenes would ever be used.
        scenes = [scenes[index] for index in rng.permutation(len(scenes))]
    for index, scene in zip(rng.permutation(len(family_names)), cycle(scenes)):
        name = family_names[index]
        if FAMILIES[name].is_sharp:
            scene = scenes[-1].create_sharp_copy(rng)
        yield scene.create_example(name, rng)


def _create_still_scenes(still: Clip, rng: Generator) -> list[_Scene]:
    """Return `ANIMATION_INTERVAL` scenes: a half-size animation, and the `still` itself."""
    initial = _Scene(still, [0])
    height, width = still.shape[1:3]
    if min(height, width) >= 4 * MIN_SIDE:
        # Some video is sharper per pixel than stills, and fails in blocks with lower estimates.
        still = resize_clip(still, width // 2, height // 2)
    animation = animate_image(still[0], ANIMATED_FRAME_COUNT, rng)
    # In reverse, the scored frame is the one that no interpolation has softened.
    animated = _Scene(animation[::-1], [ANIMATED_FRAME_COUNT - 1])
    return [animated, *(ANIMATION_INTERVAL - 1) * [initial]]


def generate_paired_examples(
    item: DatasetItem, ground_truth: DatasetItem, rng: Generator
) -> Iterator[Example]:
    """Yield examples from a recording and its recorded `ground_truth`."""
    length = SCORED_RECORDED_FRAMES[-1] + 1
    for inputs, target in sample_paired_clips(item, ground_truth, length, MAX_CLIPS_PER_VIDEO, rng):
        scored = {index: target[index] for index in SCORED_RECORDED_FRAMES if index < len(target)}
        yield Example(RECORDED_FAMILY, inputs, scored, detect_fov_mask(inputs[0]))
