"""`endostream train ood`."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from stages.analysis.field_tracker import detect_fov_mask
from stages.core.backbones import create_timm_backbone
from stages.core.image import RgbImage, to_chw_float
from stages.data.clips import resize_clip, sample_video_clips
from stages.data.dataset import (
    DatasetItem,
    list_dataset_items,
    sample_procedure_files,
    split_by_group,
)
from stages.data.synthetic import generate_scene
from stages.media.readers.images import is_image, read_image
from stages.ood.backbone import Backbone
from stages.ood.network import OodNetwork, crop_to_field
from stages.sr.estimator import PATCH_SIDE
from stages.sr.registry import load_sr
from stages.training import ood_examples
from stages.training.task import Recipe, Task
from stages.training.tasks.sr import ESTIMATOR_SOURCE
from stages.utils.errors import InputError

MAX_IMAGE_COUNT = 2000
MAX_SHORT_SIDE = 576
FRAMES_PER_VIDEO = 8
PATCHES_PER_IMAGE = 3
CONTENT_SIDE = 192
# The sizes of the two replay buffers, for each image.
CONTENTS_PER_IMAGE = 8
DEGRADATIONS_PER_IMAGE = 2
NEW_EXAMPLE_COUNT = 2  # Each step replaces this many examples of each buffer.
CONTENT_BATCH_FACTOR = 4  # The content's features are cached, so a larger batch costs little.
BACKBONE_NAME = "resnet18.a1_in1k"
SYNTHETIC_SCENE_FRACTION = 0.03
TEST_PATTERN_PROBABILITY = 0.05
COLOR_MATCH_PROBABILITY = 0.6


class _Examples:
    """Replay buffers of examples from images of endoscopy and from `negatives`."""

    def __init__(
        self,
        positives: list[RgbImage],
        negatives: list[RgbImage],
        backbone: Backbone,
        device: torch.device,
        rng: Generator,
    ) -> None:
        self.images = positives
        self.positives, self.negatives = (
            [resize_clip(image[None], CONTENT_SIDE, CONTENT_SIDE)[0] for image in images]
            for images in (positives, negatives)
        )
        self.backbone = backbone
        self.device = device
        self.rng = rng
        self.contents = [
            example
            for _ in positives
            for example in self._create_content_examples(CONTENTS_PER_IMAGE)
        ]
        degradation_count = DEGRADATIONS_PER_IMAGE * len(positives)
        self.degradations = [self._create_degradation_example() for _ in range(degradation_count)]

    def refresh_examples(self) -> None:
        for example in self._create_content_examples(NEW_EXAMPLE_COUNT):
            self.contents[self.rng.integers(len(self.contents))] = example
        for index in self.rng.integers(len(self.degradations), size=NEW_EXAMPLE_COUNT):
            self.degradations[index] = self._create_degradation_example()

    def gather_contents(self, indices: Iterable[int]) -> tuple[Tensor, Tensor]:
        """Return the backbone's features, and 1 for each negative."""
        features, labels = zip(*(self.contents[index] for index in indices), strict=True)
        return torch.stack(features), torch.tensor(labels, dtype=torch.float32, device=self.device)

    def gather_degradations(self, indices: Iterable[int]) -> tuple[Tensor, Tensor]:
        """Return sets of patches, and their targets."""
        images, targets = zip(*(self.degradations[index] for index in indices), strict=True)
        patches = np.stack([self._sample_patches(image) for image in images])
        return to_chw_float(patches, self.device), torch.tensor(
            np.stack(targets), device=self.device
        )

    def _create_content_examples(self, count: int) -> Iterable[tuple[Tensor, bool]]:
        thumbnails, labels = zip(*(self._create_thumbnail() for _ in range(count)), strict=True)
        features = self.backbone(to_chw_float(np.stack(thumbnails), self.device))
        return zip(features, labels, strict=True)

    def _sample_patches(self, image: RgbImage) -> RgbImage:
        corners = self.rng.integers(len(image) - PATCH_SIDE + 1, size=(PATCHES_PER_IMAGE, 2))
        return np.stack([image[y : y + PATCH_SIDE, x : x + PATCH_SIDE] for y, x in corners])

    def _select_image(self, images: list[RgbImage]) -> RgbImage:
        return images[self.rng.integers(len(images))]

    def _create_degradation_example(self) -> tuple[RgbImage, NDArray[np.float32]]:
        return ood_examples.create_degradation_example(self._select_image(self.images), self.rng)

    def _create_thumbnail(self) -> tuple[RgbImage, bool]:
        rng = self.rng
        positive = self._select_image(self.positives)
        if rng.random() < 0.5:
            return ood_examples.create_content_example(positive, rng), False
        negative = self._select_image(self.negatives)
        if rng.random() < TEST_PATTERN_PROBABILITY:
            negative = ood_examples.generate_test_pattern(CONTENT_SIDE, rng)
        elif rng.random() < COLOR_MATCH_PROBABILITY:
            negative = ood_examples.match_colors(negative, positive[::8, ::8], rng)
        return ood_examples.create_content_example(negative, rng), True


class OodTask(Task):
    """Trains an OOD network on the endoscopy in `data`, against the images in `negatives`."""

    network: OodNetwork

    def __init__(self, recipe: Recipe, data: Path, device: torch.device, negatives: Path) -> None:
        super().__init__(recipe, data, device)
        self.negative_splits = split_by_group(list_dataset_items(negatives), 10)
        if not self.negative_splits[1]:
            raise InputError(f"{negatives} holds one group of images; validation needs a second")
        self.network = OodNetwork.build(recipe.network, "recipe [network]")

    def start_from_pretrained(self) -> None:
        """Initialize from the SR model's estimator, and from a backbone that is downloaded."""
        self.network.backbone.copy_resnet(create_timm_backbone(BACKBONE_NAME, pretrained=True))
        self.network.provenance["backbone"] = BACKBONE_NAME
        donor = load_sr(ESTIMATOR_SOURCE)
        assert donor.estimator
        convolutions = donor.estimator.convolutions.state_dict()
        self.network.estimator.convolutions.load_state_dict(convolutions)
        self.network.record_parent(donor, "estimator")

    def load_data(self, rng: Generator) -> None:
        self.rng = rng
        training_negatives, held_out_negatives = self.negative_splits
        positives = _load_images(self.training_items, rng)
        # The demo's simulated tissue counts as endoscopy.
        for seed in rng.integers(2**32, size=int(SYNTHETIC_SCENE_FRACTION * len(positives))):
            positives += generate_scene(400, 320, 1, seed=int(seed))
        backbone = self.network.backbone
        negatives = _load_images(training_negatives, rng)
        self.training = _Examples(positives, negatives, backbone, self.device, rng)
        positives, negatives = (
            _load_images(items, rng) for items in (self.held_out, held_out_negatives)
        )
        self.validation = _Examples(positives, negatives, backbone, self.device, rng)

    def compute_loss(self) -> Tensor:
        examples = self.training
        examples.refresh_examples()
        batch_size = self.recipe.batch
        features, labels = examples.gather_contents(
            self.rng.integers(len(examples.contents), size=CONTENT_BATCH_FACTOR * batch_size)
        )
        patches, targets = examples.gather_degradations(
            self.rng.integers(len(examples.degradations), size=batch_size)
        )
        logits = self.network.content_head(features)[:, 0]
        estimates = self.network.estimate_degradations(patches)
        content_loss = F.binary_cross_entropy_with_logits(logits, labels)
        return content_loss + F.smooth_l1_loss(estimates, targets, beta=0.2)

    def compute_validation_scores(self) -> dict[str, float]:
        examples = self.validation
        features, labels = examples.gather_contents(range(len(examples.contents)))
        patches, targets = examples.gather_degradations(range(len(examples.degradations)))
        is_correct = (self.network.content_head(features)[:, 0] > 0) == labels.bool()
        errors = (self.network.estimate_degradations(patches) - targets).abs().mean(0).tolist()
        names = ("blur_error", "noise_error", "compression_error")
        accuracy = is_correct.float().mean().item()
        return {"content_accuracy": accuracy} | dict(zip(names, errors, strict=True))


def _load_images(items: list[DatasetItem], rng: Generator) -> list[RgbImage]:
    """Return a bounded random sample of the images of `items`, and of their videos' frames."""
    images: list[RgbImage] = []
    for item in sample_procedure_files(items, rng):
        if is_image(item.path):
            clips = [read_image(item.path)[None]]
        else:
            clips, _ = sample_video_clips(item, 1, FRAMES_PER_VIDEO, rng)
        for clip in clips:
            clip = crop_to_field(clip[0], detect_fov_mask(clip[0]))[None]
            height, width = clip.shape[1:3]
            factor = min(1, MAX_SHORT_SIDE / min(height, width))
            images.extend(resize_clip(clip, round(width * factor), round(height * factor)))
        if len(images) >= MAX_IMAGE_COUNT:
            break
    return images
