"""`endostream train uncapstsr`: unpaired training, on data that has no ground truth."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import mean, mode

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from stages.core.image import to_chw_float
from stages.core.network import Network
from stages.core.specialization import SpecializedNetwork
from stages.core.subpixel import from_subpixel, to_rgb_image
from stages.core.weight_sets import WEIGHT_SET_KEYS, Mixture
from stages.data.clips import read_first_frames
from stages.data.curation import FilteredDataset
from stages.data.dataset import list_split_items
from stages.metrics.mscn import UnscorableImageError
from stages.metrics.niqe import Niqe
from stages.metrics.vgg import HUB_NAME, VggDistance
from stages.sr import losses
from stages.sr.discriminator import MIN_PATCH_SIDE, Discriminator
from stages.sr.model import SRModel
from stages.sr.registry import MISSING_INITIAL_MODEL_MESSAGE, build_sr, load_sr
from stages.sr.selector import estimate_mixture
from stages.training.task import Recipe, Task
from stages.utils.errors import InputError

MAX_VALIDATION_FRAMES = 16
VALIDATION_SIDE = 160


class UnpairedRecipe(Recipe):
    """The defaults are the paper's. A weight of 0 disables its loss."""

    patch: int = Field(ge=MIN_PATCH_SIDE // 4, le=1024, multiple_of=8)
    colour: float = Field(1, ge=0)
    detail_adversarial: float = Field(1, ge=0)
    picture_adversarial: float = Field(1, ge=0)
    texture: float = Field(1e-4, ge=0)
    variation: float = Field(1e-2, ge=0)
    grid: float = Field(0, ge=0)
    """Penalizes a pattern that repeats in every block, the easiest texture to hallucinate."""
    drift: float = Field(0, ge=0)
    """Penalizes the mean squared difference from the output of the `--from` model."""

    colour_size: losses.ColorLossResolution = "output"
    distance: losses.Distance = "absolute"
    adversarial_from: int = Field(0, ge=0)
    discriminator_width: int = Field(64, ge=1, le=256)
    discriminator_rate: float = Field(1e-3, gt=0)
    high_pass_sigma: float = Field(0.8**0.5, ge=0.3, le=4)
    texture_depth: int = Field(3, ge=0, le=5)
    """The number of VGG16 stages. With 0, the Gram matrix is of the RGB values."""
    vgg: str = HUB_NAME
    variation_radius: int = Field(5, ge=1, le=16)
    halving: bool = True
    """Whether learning rates halve after each fifth of the steps, or use the default schedule."""
    match_colour: bool = False
    """Whether to give real patches the inputs' mean color, so that only texture differs."""


class UnpairedTask(Task):
    """Trains an SR network adversarially.

    Args:
        data: The directory of low-resolution inputs.
        high: The directory of unrelated high-resolution data.
        start: The model that the `drift` loss compares with.
    """

    network: SRModel
    recipe: UnpairedRecipe

    def __init__(
        self,
        recipe: UnpairedRecipe,
        data: Path,
        device: torch.device,
        high: Path,
        start: str | None,
    ) -> None:
        super().__init__(recipe, data, device)
        self.hr_items = list_split_items(high, "train")
        hr_keys = {item.key for item in self.hr_items}
        if overlap := [item.path for item in self.training_items if item.key in hr_keys]:
            raise InputError(
                f"{overlap[0]} is in both folders; --high takes other, sharper footage"
            )
        self.initial_network = None
        if start:
            source = load_sr(start).to(device)
            mixture = self.select_initial_mixture(source)
            self.initial_network = SpecializedNetwork(source).select_mixture(mixture)
        if recipe.drift and not self.initial_network:
            raise InputError(MISSING_INITIAL_MODEL_MESSAGE)
        # Unpaired data has no degradation labels, so it trains a single set of weights.
        hyperparameters = {
            key: value for key, value in recipe.network.items() if key not in WEIGHT_SET_KEYS
        }
        self.network = build_sr(hyperparameters, "recipe [network]")
        self.network.require_full_scale("unpaired training")
        self.network.record_training_files(hr_keys)

        high_pass_sigmas = {
            "detail_adversarial": recipe.high_pass_sigma,
            "picture_adversarial": None,
        }
        self.discriminators = nn.ModuleDict(
            {
                name: Discriminator(recipe.discriminator_width, sigma)
                for name, sigma in high_pass_sigmas.items()
                if getattr(recipe, name)
            }
        ).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not (self.discriminators or recipe.colour or recipe.texture or recipe.variation):
            raise InputError("the recipe gives every loss a weight of 0")
        self.discriminator_optimizer = torch.optim.Adam(
            [{"params": self.discriminators.parameters()}], betas=(0.5, 0.99)
        )
        # Resume files store these keys.
        self.auxiliary_modules = {
            "judges": self.discriminators,
            "judges' optimiser": self.discriminator_optimizer,
        }

    def select_initial_mixture(self, start: Network) -> Mixture:
        """Return the mixture that most of a sample of the low-resolution inputs select."""
        assert isinstance(start, SRModel)
        items = self.training_items[:: 1 + len(self.training_items) // MAX_VALIDATION_FRAMES]
        return mode(
            estimate_mixture(start.estimator, read_first_frames(item, 1)[0]) for item in items
        )

    def load_data(self, rng: Generator) -> None:
        recipe = self.recipe
        self.rng = rng
        self.vgg: VggDistance | None = None
        if recipe.texture and recipe.texture_depth:
            self.vgg = VggDistance.load(recipe.vgg, recipe.texture_depth).to(self.device)
        self.lr_dataset = FilteredDataset(self.training_items, recipe.patch, "low-resolution", rng)
        self.hr_dataset = FilteredDataset(self.hr_items, 4 * recipe.patch, "high-resolution", rng)
        validation_dataset = FilteredDataset(self.held_out, recipe.patch, "validation", rng)
        frame_count = len(validation_dataset.entries)
        sample_count = min(frame_count, MAX_VALIDATION_FRAMES)
        self.validation = [
            validation_dataset.get_image(index)[:VALIDATION_SIDE, :VALIDATION_SIDE]
            for index in np.linspace(0, frame_count - 1, sample_count, dtype=int)
        ]

    def begin_step(self, step: int) -> float:
        recipe = self.recipe
        if recipe.halving:
            rate_factor = 0.5 ** (5 * (step - 1) // recipe.steps)
        else:
            rate_factor = super().begin_step(step)
        self.discriminator_optimizer.param_groups[0]["lr"] = recipe.discriminator_rate * rate_factor
        self.is_adversarial_phase = step > recipe.adversarial_from
        return rate_factor

    def compute_loss(self) -> Tensor:
        recipe = self.recipe
        length = int(self.rng.integers(recipe.frames)) + 1
        clips = self._sample_clips(self.lr_dataset, recipe.patch, length)
        inputs = clips[-1]
        prediction = _predict_last_frame(self.network, clips)
        (real,) = self._sample_clips(self.hr_dataset, 4 * recipe.patch, 1)
        if recipe.match_colour:
            real = _match_mean_color(real, inputs)

        total = recipe.colour * losses.compute_color_loss(prediction, inputs, recipe.colour_size)
        if recipe.grid:
            total += recipe.grid * losses.compute_grid_loss(prediction, inputs)
        if recipe.drift and self.initial_network:
            self.initial_network.precision = self.network.precision
            initial_prediction = _predict_last_frame(self.initial_network, clips)
            total += recipe.drift * F.mse_loss(prediction, initial_prediction)
        if recipe.variation:
            total += recipe.variation * losses.compute_bilateral_total_variation(
                prediction, recipe.variation_radius
            )
        if recipe.texture:
            with self.network.reduced_precision(prediction):
                total += recipe.texture * losses.compute_texture_loss(
                    self._extract_features(prediction), self._extract_features(real)
                )
        if self.is_adversarial_phase and self.discriminators:
            return total + self._run_adversarial_step(prediction, real)
        return total

    def compute_validation_scores(self) -> dict[str, float]:
        endoqm = Niqe.load_shipped("endoqm")
        scores = defaultdict(list)
        for image in self.validation:
            inputs = to_chw_float(image[None], self.device)
            prediction = _predict_last_frame(self.network, inputs[None])
            color_error = losses.compute_color_loss(prediction, inputs, "input").item()
            scores["colour_levels"].append(255 * color_error)
            scores["grid_levels"].append(255 * losses.compute_grid_loss(prediction, inputs).item())
            with suppress(UnscorableImageError):
                scores["endoqm"].append(endoqm(to_rgb_image(prediction[:, :, None])))
        return {name: mean(values) for name, values in scores.items()}

    def _sample_clips(self, dataset: FilteredDataset, side: int, length: int) -> Tensor:
        """Return (length, batch, 3, side, side). The two datasets are sampled independently."""
        clips = [dataset.sample_patch(side, length, self.rng) for _ in range(self.recipe.batch)]
        return to_chw_float(np.stack(clips, axis=1), self.device)

    def _extract_features(self, images: Tensor) -> Iterable[Tensor]:
        return self.vgg.compute_stage_features(images) if self.vgg else [images]

    def _run_adversarial_step(self, prediction: Tensor, real: Tensor) -> Tensor:
        """Update the discriminators, and return the generator's loss.

        One forward pass serves both, so the generator's gradient is computed before the update.
        """
        recipe = self.recipe
        fake = prediction.detach().requires_grad_()
        generator_loss = prediction.new_zeros(())
        discriminator_loss = prediction.new_zeros(())
        for name, discriminator in self.discriminators.items():
            fake_input = discriminator.view(fake)
            real_input = discriminator.view(real)
            with self.network.reduced_precision(prediction):
                fake_scores, real_scores = discriminator(fake_input, real_input)
            weight = getattr(recipe, name)
            generator_loss += weight * losses.compute_gan_loss(fake_scores, 1, recipe.distance)
            for scores, target in ((fake_scores, 0), (real_scores, 1)):
                discriminator_loss += losses.compute_gan_loss(scores, target, recipe.distance) / 2
        (gradient,) = torch.autograd.grad(generator_loss, fake, retain_graph=True)
        self.discriminator_optimizer.zero_grad()
        discriminator_loss.backward(inputs=list(self.discriminators.parameters()))
        self.discriminator_optimizer.step()
        # The second term is zero, and backpropagates `gradient` into the generator.
        return generator_loss.detach() + ((prediction - prediction.detach()) * gradient).sum()


def _predict_last_frame(network: SRModel, clips: Tensor) -> Tensor:
    state = network.create_initial_state(clips.shape[1], *clips.shape[-2:])
    for inputs in clips:
        pixels, _, state = network(inputs, state)
    return from_subpixel(pixels)


def _match_mean_color(images: Tensor, references: Tensor) -> Tensor:
    """Scale each image to the mean color of the reference at the same batch index."""
    target_mean = F.adaptive_avg_pool2d(references, 1) + 0.01
    current_mean = F.adaptive_avg_pool2d(images, 1) + 0.01
    return (images * (target_mean / current_mean)).clamp_(0, 1)
