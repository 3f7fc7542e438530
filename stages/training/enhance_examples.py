"""The enhancer's training examples, which are small enough to keep thousands in memory."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from stages.core.image import RgbImage, as_tensor, to_chw_float
from stages.data.low_light_pairs import Pair
from stages.enhance.correction import Correction
from stages.enhance.frame_statistics import FrameStatistics
from stages.enhance.low_resolution import LowResolutionCorrection

TINT = 0.025  # The standard deviation of the log of each channel's gamma.


class EnhanceExample(NamedTuple):
    """One example or a batch of them. Images are stacked as (dark, lit) after the batch axis."""

    color: Tensor
    peak: Tensor
    noise_statistics: Tensor
    thumbnail: Tensor
    """The full frames, resized to a patch."""
    crop: Tensor
    """A patch at native resolution, which retains the noise and detail."""
    crop_transform: Tensor
    """The position of `crop`, as a matrix for `affine_grid`."""
    lighting: Tensor
    """Whether the pair is dark, narrow-band and unevenly lit, each 0 or 1."""

    def get_statistics(self, index: int) -> FrameStatistics:
        """Return a batch's statistics of the dark (`index` 0) or lit (`index` 1) images."""
        return FrameStatistics(
            self.color[:, index], self.peak[:, index], self.noise_statistics[:, index]
        )

    def select_rows(self, indices: Tensor | slice) -> "EnhanceExample":
        """Return the examples of a batch at `indices`."""
        return EnhanceExample(*(field[indices] for field in self))

    def augment_batch(self, rng: Generator) -> "EnhanceExample":
        """Return a batch after a random tint, and one of the eight flips and rotations."""
        gammas = self.crop.new_tensor(rng.lognormal(0, TINT, (len(self.crop), 1, 3, 1, 1)))
        names = ("color", "peak", "thumbnail", "crop")
        images = {name: (getattr(self, name).log() * gammas).exp() for name in names}
        transform = self.crop_transform.clone()
        for row, dim in enumerate((-1, -2)):
            if rng.random() < 0.5:
                images = {name: image.flip(dim) for name, image in images.items()}
                transform[:, row, 2] *= -1
        if rng.random() < 0.5:
            images = {name: image.mT.contiguous() for name, image in images.items()}
            transform = transform.flip(1)[..., [1, 0, 2]]
        return self._replace(crop_transform=transform, **images)


def create_example(pair: Pair, correction: Correction, side: int, rng: Generator) -> EnhanceExample:
    """Reduce `pair` to what `correction` trains on, with patches of `side` pixels, as float16."""
    images = np.stack([pair.dark, pair.lit])
    crop, crop_transform = _crop_images(images, side, rng)
    inputs = images if isinstance(correction, LowResolutionCorrection) else crop
    statistics = correction.compute_statistics(as_tensor(inputs).movedim(-1, 1)[:, :, None], 255)
    # Resize as float32, since a dark image has few distinct uint8 values.
    thumbnails = [
        cv2.resize(image * np.float32(1 / 255), (side, side), None, 0, 0, cv2.INTER_AREA)
        for image in images
    ]
    thumbnail = torch.from_numpy(np.stack(thumbnails)).movedim(-1, 1).contiguous()
    lighting = torch.tensor([pair.is_dark, pair.is_narrow_band, pair.is_uneven])
    fields = (*statistics, thumbnail, to_chw_float(crop), crop_transform, lighting)
    return EnhanceExample(*(field.half() for field in fields))


def _crop_images(images: RgbImage, side: int, rng: Generator) -> tuple[RgbImage, Tensor]:
    """Return one random square of both images, padded by reflection, and its affine transform."""
    height, width = images.shape[1:3]
    top, left = (int(rng.integers(max(1, size - side + 1))) for size in (height, width))
    crop = images[:, top : top + side, left : left + side]
    padding = [(0, side - size) for size in crop.shape[1:3]]
    center_x = (2 * left + side) / width - 1
    center_y = (2 * top + side) / height - 1
    transform = torch.tensor([[side / width, 0, center_x], [0, side / height, center_y]])
    return np.pad(crop, [(0, 0), *padding, (0, 0)], "reflect"), transform
