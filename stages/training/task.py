"""A training recipe, and the part of training that is specific to one network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from numpy.random import Generator
from pydantic import Field, field_validator
from torch import Tensor

from stages.core.network import Network
from stages.core.specialization import SpecializedNetwork
from stages.core.weight_sets import WEIGHT_SET_KEYS, Mixture, create_pure_mixture
from stages.data.augmentations import BORDER_PROBABILITY
from stages.data.camera import DEGRADATION_CLASSES
from stages.data.dataset import DatasetItem, list_dataset_items, select_split, split_by_group
from stages.utils.config import Config
from stages.utils.errors import InputError

# Training visits these classes in turn, so a repeated name gets more of the data.
DEGRADATIONS_WITH_SETS = (
    *("soft", "clean", "blocky", "noisy", "soft", "compressed", "sharpened"),
    *("soft", "clean", "blurred", "noisy", "blocky", "compressed"),
)
# One small set of weights gains little on a wide range of degradations.
DEGRADATIONS_WITHOUT_SETS = ("clean", "noisy", "compressed")


class Recipe(Config):
    """Training hyperparameters. The field names are recipe keys, which checkpoints store."""

    network: dict[str, Any]
    steps: int = Field(ge=1)
    batch: int = Field(ge=1, le=4096)
    patch: int = Field(ge=8, le=1024, multiple_of=8)
    frames: int = Field(1, ge=1, le=64)
    optimiser: Literal["soap", "adamw"] = "soap"
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(0.01, ge=0)
    teacher_share: float = Field(0.7, ge=0, le=1)
    spots: int = Field(1, ge=0, le=64)
    degradations: tuple[str, ...] | None = Field(None, min_length=1, max_length=64)
    refined_sets: bool = False
    """Whether to train only the weight sets that `degradations` names, so no other changes."""
    block_mean_weight: float = Field(0, ge=0)
    """The weight of a second SR loss, on the output at 1x."""
    train_estimator: bool = True
    refresh_every: int = Field(1, ge=1)
    """The number of steps between two refreshes of the replay buffer on a CPU."""
    border_probability: float = Field(BORDER_PROBABILITY, ge=0, le=1)
    compile: bool = False
    error_network: dict[str, Any] | None = None
    validate_every: int = Field(1000, ge=1)
    seed: int = Field(0, ge=0, lt=2**32)

    @field_validator("degradations")
    @classmethod
    def _validate_degradations(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if not set(names or ()) <= DEGRADATION_CLASSES.keys():
            raise ValueError(f"each should be one of {', '.join(DEGRADATION_CLASSES)}")
        return names

    def select_degradations(self, set_names: Sequence[str]) -> list[str]:
        """Return the cycle of classes that trains a network with these weight sets, or with none.

        Raises:
            InputError: A set would get no data.
        """
        default_names = DEGRADATIONS_WITH_SETS if set_names else DEGRADATIONS_WITHOUT_SETS
        names = self.degradations or default_names
        missing_names = [name for name in set_names if name not in names]
        if self.refined_sets and len(missing_names) == len(set_names):
            raise InputError(
                f"refined_sets needs a model with a weight set for {' or '.join(names)}; "
                "name one with --from"
            )
        if missing_names and not self.refined_sets:
            raise InputError(
                f"weight_sets has {missing_names[0]!r}, which is not among the recipe's "
                f"degradations: {', '.join(dict.fromkeys(names))}; add it, or use a "
                "model without weight sets, such as realtime-0.1"
            )
        return [name for name in names if name in set_names or not set_names]


class Task(ABC):
    """The data, loss and validation of one trainable network.

    Args:
        data: The dataset's directory. Without a `val` split, one procedure in 10 is held out.
        items: The items to use instead of all those in `data`.
    """

    network: Network
    error_network: Network | None = None
    """An error network that `compute_loss` trains together with `network`."""
    supports_cuda_graph = False
    """Whether `compute_loss` has static shapes and does no work on the host."""

    def __init__(
        self,
        recipe: Recipe,
        data: Path,
        device: torch.device,
        items: list[DatasetItem] | None = None,
    ) -> None:
        self.recipe = recipe
        self.device = device
        items = items or list_dataset_items(data)
        self.training_items = select_split(items, "train", data)
        self.held_out = select_split(items, "val", data)
        if not self.held_out:
            self.training_items, self.held_out = split_by_group(self.training_items, 10)
        if not self.held_out:
            raise InputError(f"{data} holds one procedure; validation needs a second")
        torch.manual_seed(recipe.seed)
        self.auxiliary_modules: dict[str, torch.nn.Module | torch.optim.Optimizer] = {}
        """Other training state, by its key in the resume file."""

    def get_trained_networks(self) -> list[Network]:
        return [network for network in (self.network, self.error_network) if network]

    def start_from(self, name: str) -> None:
        """Initialize the network from the trained weights that `name` identifies."""
        start = type(self.network).load(name)
        self.network.record_parent(start, "start")
        if not self.network.set_names:
            start = SpecializedNetwork(start).select_mixture(self.select_initial_mixture(start))
        if not copy_matching_weights(start, self.network):
            raise InputError(f"{name} is not of the recipe's size; give its --recipe")

    def select_initial_mixture(self, start: Network) -> Mixture:
        """Return the mixture of the sets of `start` that initializes a network that has none."""
        return create_pure_mixture(0, len(start.set_names))

    @abstractmethod
    def load_data(self, rng: Generator) -> None:
        """Load the data, after the constructor has reported any invalid arguments."""

    def begin_step(self, step: int) -> float:
        """Configure the task for `step`, counted from 1, and return its learning rate factor."""
        return compute_rate_factor(step, self.recipe.steps)

    def sample_batch(self) -> None:  # noqa: B027
        """Choose the next batch on the host, so that `compute_loss` only reads device buffers."""

    @abstractmethod
    def compute_loss(self) -> Tensor:
        """Return the scalar loss of a new batch."""

    def finish_training(self) -> None:  # noqa: B027
        """Fit any weights that the gradient steps do not, after the last step."""

    @abstractmethod
    def compute_validation_scores(self) -> dict[str, float]:
        """Return scores on the held-out items, by name."""


def copy_matching_weights(source: Network, target: Network) -> bool:
    """Initialize `target` from `source` if they are of one size, and return whether they are.

    A `source` without weight sets initializes every set of a `target` that has them.
    """
    excluded_keys = {"stateless_sets"} if source.set_names else WEIGHT_SET_KEYS
    excluded_keys = {*excluded_keys, "frame_offset", "smoothing"}
    source_size, target_size = (
        network.hyperparameters.model_dump(exclude=excluded_keys) for network in (source, target)
    )
    if source_size != target_size:
        return False
    target.load_state_dict(source.state_dict(), strict=False)
    return True


def compute_rate_factor(step: int, step_count: int) -> float:
    """Return the learning rate factor: warm-up, constant, then linear decay over the last 70%."""
    decay_factor = (step_count + 1 - step) / (0.7 * step_count)
    return min(compute_warm_up_factor(step, step_count), decay_factor)


def compute_warm_up_factor(step: int, step_count: int) -> float:
    """Return the fraction of the learning rate that is allowed at `step`, counted from 1."""
    return min(1, step / min(200, step_count / 10))
