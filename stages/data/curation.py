"""UnCapsTSR's dataset filtering, which removes near-duplicates, empty frames and borders."""

import logging

import cv2
import numpy as np
from numpy.random import Generator

from stages.analysis.field_of_view import Box, FieldOfView, find_inscribed_box
from stages.core.image import RgbImage
from stages.data.clips import Clip, ClipSampler, animate_image, random_flip_rotate
from stages.data.dataset import DatasetItem
from stages.utils.errors import InputError

THUMBNAIL_SIDE = 16
MEMORY_FRACTION = 1 / 3  # Training holds three datasets.
# These thresholds apply to thumbnails, on a scale of 0 to 255.
MIN_BRIGHTNESS = 16
MIN_CONTRAST = 2
MIN_RMS_DISTANCE = 3

log = logging.getLogger("endostream")


class FilteredDataset:
    """The frames that are usable for training, each cropped to its field of view.

    Args:
        min_side: The minimum width and height of a cropped frame, in pixels.
        name: The dataset's name in messages.

    Raises:
        InputError: No frame is usable.
    """

    def __init__(self, items: list[DatasetItem], min_side: int, name: str, rng: Generator) -> None:
        self.sampler = ClipSampler(items, 1, rng, memory_fraction=MEMORY_FRACTION)
        self.entries: list[tuple[int, Box]] = []
        """Each retained frame's index in `sampler`, and its crop."""
        frame_count = len(self.sampler.probabilities)
        descriptors = np.empty((frame_count, 3 * THUMBNAIL_SIDE**2), np.float32)
        drop_counts = dict.fromkeys(("empty", "too small", "near-duplicates"), 0)
        for index in range(frame_count):
            image = self.sampler.get_clip(index)[0]
            box = find_inscribed_box(FieldOfView.from_images([image]).create_mask(rim=False))
            x, y, width, height = box
            crop = image[y : y + height, x : x + width]
            thumbnail = cv2.resize(crop, 2 * [THUMBNAIL_SIDE], interpolation=cv2.INTER_AREA)
            descriptor = thumbnail.flatten().astype(np.float32)
            if _is_empty(thumbnail):
                drop_counts["empty"] += 1
            elif min(width, height) < min_side:
                drop_counts["too small"] += 1
            elif _is_duplicate(descriptor, descriptors[: len(self.entries)]):
                drop_counts["near-duplicates"] += 1
            else:
                descriptors[len(self.entries)] = descriptor
                self.entries.append((index, box))
        summary = ", ".join(f"{count} {cause}" for cause, count in drop_counts.items())
        if not self.entries:
            raise InputError(
                f"no {name} frame is usable ({summary}); each needs {min_side} pixels a side "
                "inside its field of view"
            )
        log.info(
            "Kept %d of %d %s frames; dropped %s.", len(self.entries), frame_count, name, summary
        )

    def get_image(self, index: int) -> RgbImage:
        """Return the cropped frame at `index` among the retained frames."""
        sampler_index, (x, y, width, height) = self.entries[index]
        return self.sampler.get_clip(sampler_index)[0, y : y + height, x : x + width]

    def sample_patch(self, side: int, length: int, rng: Generator) -> Clip:
        """Return a (length, side, side, 3) clip at native scale, randomly flipped and rotated.

        Frames after the first have synthetic motion.
        """
        image = np.ascontiguousarray(self.get_image(int(rng.integers(len(self.entries)))))
        y, x = (int(rng.integers(size - side + 1)) for size in image.shape[:2])
        if length == 1:
            return random_flip_rotate([image[y : y + side, x : x + side]], rng)
        return random_flip_rotate(animate_image(image, length, rng, (x, y, side, side)), rng)


def _is_empty(thumbnail: np.ndarray) -> bool:
    return thumbnail.max(2).mean() < MIN_BRIGHTNESS or thumbnail.std((0, 1)).max() < MIN_CONTRAST


def _is_duplicate(descriptor: np.ndarray, retained_descriptors: np.ndarray) -> bool:
    if not len(retained_descriptors):
        return False
    distances, _ = cv2.batchDistance(descriptor[None], retained_descriptors, cv2.CV_32F, K=1)
    return float(distances[0, 0]) / len(descriptor) ** 0.5 < MIN_RMS_DISTANCE
