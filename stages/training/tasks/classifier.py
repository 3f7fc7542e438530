"""`endostream train classifier`."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from stages.classify.network import Classifier, ClassifierConfig
from stages.core.image import RgbImage
from stages.data.clips import random_flip_rotate
from stages.data.dataset import DatasetItem
from stages.media.readers.images import read_image
from stages.nbi.profile import Profile
from stages.training.task import Recipe, Task
from stages.utils.errors import InputError

MAX_ROTATION_DEGREES = 30
MAX_ZOOM = 0.2
MAX_SHEAR = 0.2
MAX_SHIFT = 0.1
FEATURE_BATCH_SIZE = 8


class ClassifierRecipe(Recipe):
    patch: int = 8
    frozen: bool = True
    """Whether to train only the head, on features that are computed once."""
    views: int = Field(2, ge=1, le=256)
    """The number of feature vectors per image if `frozen`. All but the first are augmented."""
    pretrained: bool = True


def augment_image(image: RgbImage, rng: Generator) -> RgbImage:
    """Randomly flip, rotate, zoom, shear and shift a square `image`, as in the paper."""
    side = len(image)
    rotation, zoom, shear, *shift = rng.uniform(-1, 1, 5)
    matrix = cv2.getRotationMatrix2D(
        (side / 2, side / 2), MAX_ROTATION_DEGREES * rotation, 1 + MAX_ZOOM * zoom
    )
    matrix[0] += MAX_SHEAR * shear * (matrix[1] - [0, 0, side / 2])
    matrix[:, 2] = matrix[:, 2] + MAX_SHIFT * side * np.array(shift)
    warped = cv2.warpAffine(image, matrix, (side, side), borderMode=cv2.BORDER_REFLECT)
    return random_flip_rotate([np.asarray(warped, np.uint8)], rng)[0]


class ClassifierTask(Task):
    network: Classifier
    recipe: ClassifierRecipe

    def __init__(
        self,
        recipe: ClassifierRecipe,
        data: Path,
        device: torch.device,
        stills: list[DatasetItem],
        profile: Profile | None,
        known: dict[Path, Tensor] | None = None,
    ) -> None:
        """Create a task that classifies `stills` by their labels.

        Args:
            profile: If not None, the network classifies simulated narrow-band images.
            known: A cache of frozen features by path, which several tasks can share.
        """
        super().__init__(recipe, data, device, stills)
        classes = sorted({item.label for item in stills})
        counts = Counter(item.label for item in self.training_items)
        if missing := [name for name in classes if not counts[name]]:
            raise InputError(f"{data} leaves no still of the class {missing[0]!r} to train on")
        # Classes are sampled uniformly, as in the paper's balanced dataset.
        self.probabilities = np.array(
            [1 / (len(classes) * counts[item.label]) for item in self.training_items]
        )
        hyperparameters = recipe.network | {"classes": classes, "nbi": profile is not None}
        self.network = Classifier(
            ClassifierConfig.parse(hyperparameters, "recipe [network]"), recipe.pretrained
        )
        self.network.backbone.requires_grad_(not recipe.frozen)
        if profile:
            self.network.table = torch.from_numpy(profile.table())
        self.feature_cache = {} if known is None else known

    def load_data(self, rng: Generator) -> None:
        self.rng = rng
        # Read every image now, so that a corrupt file is reported before training starts.
        for item in self.training_items:
            if self.recipe.frozen:
                self._get_frozen_features(item)
            else:
                read_image(item.path)
        with torch.no_grad():
            self.network.eval().features(self._load_input(self.training_items[0])[None])

    def compute_loss(self) -> Tensor:
        rng = self.rng
        batch_size = max(2, self.recipe.batch)
        indices = rng.choice(len(self.probabilities), batch_size, p=self.probabilities)
        batch = [self.training_items[index] for index in indices]
        if self.recipe.frozen:
            features = torch.stack(
                [self._get_frozen_features(item)[rng.integers(self.recipe.views)] for item in batch]
            )
        else:
            images = [augment_image(self._load_input(item), rng) for item in batch]
            features = self.network.features(np.stack(images))
        targets = self._encode_labels(batch)
        return F.cross_entropy(self.network(features), targets) + self.network.compute_penalty()

    def compute_validation_scores(self) -> dict[str, float]:
        probabilities = self.predict_probabilities(self.held_out)
        targets = self._encode_labels(self.held_out)
        return {
            "accuracy": (probabilities.argmax(1) == targets).float().mean().item(),
            "loss": F.nll_loss(probabilities.clamp(min=1e-9).log(), targets).item(),
        }

    @torch.no_grad()
    def predict_probabilities(self, items: list[DatasetItem]) -> Tensor:
        """Return the predicted probabilities, as (items, classes)."""
        network = self.network.eval()
        if self.recipe.frozen:
            features = [self._get_frozen_features(item)[:1] for item in items]
        else:
            features = [network.features(self._load_input(item)[None]) for item in items]
        return network(torch.cat(features)).softmax(1)

    def _load_input(self, item: DatasetItem) -> RgbImage:
        return self.network.view(read_image(item.path))

    @torch.no_grad()
    def _get_frozen_features(self, item: DatasetItem) -> Tensor:
        if item.path not in self.feature_cache:
            image = self._load_input(item)
            # Seeding with the content hash makes the augmentations independent of earlier calls.
            rng = np.random.default_rng(int(item.key, 16))
            augmented_images = [augment_image(image, rng) for _ in range(self.recipe.views - 1)]
            images = np.stack([image, *augmented_images])
            self.network.backbone.eval()
            batches = [
                self.network.features(images[start : start + FEATURE_BATCH_SIZE])
                for start in range(0, len(images), FEATURE_BATCH_SIZE)
            ]
            self.feature_cache[item.path] = torch.cat(batches)
        return self.feature_cache[item.path]

    def _encode_labels(self, items: list[DatasetItem]) -> Tensor:
        classes = self.network.config.classes
        return torch.tensor([classes.index(item.label) for item in items], device=self.device)
