"""Creation of a training task from the arguments of `endostream train`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from stages.backends.devices import find_device
from stages.core.network import MODELS, PREVIOUS_REVISIONS
from stages.core.weight_sets import WEIGHT_SET_KEYS
from stages.data.labels import list_labeled_images
from stages.nbi.profile import Profile
from stages.sr.registry import load_hyperparameters, load_sr
from stages.training.task import Recipe, Task
from stages.training.tasks.classifier import ClassifierRecipe, ClassifierTask
from stages.training.tasks.enhance import EnhanceRecipe, EnhanceTask
from stages.training.tasks.kind import NetworkKind
from stages.training.tasks.ood import OodTask
from stages.training.tasks.sr import SRTask
from stages.training.tasks.trust import TrustTask
from stages.training.tasks.trust_refinement import TrustRefinementTask
from stages.training.tasks.uncapstsr import UnpairedRecipe, UnpairedTask
from stages.trust.network import ErrorNetwork
from stages.utils.config import read_toml
from stages.utils.errors import InputError

DEFAULT_RECIPES = {
    NetworkKind.SR: "realtime",
    NetworkKind.TRUST: "realtime",
    NetworkKind.OOD: "realtime",
    NetworkKind.ENHANCE: "realtime",
    NetworkKind.UNCAPSTSR: "small",
    NetworkKind.CLASSIFIER: "efficientnet-b2",
}


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """What to train, and on which data.

    Attributes:
        recipe: A preset name or a TOML file. None selects the default for `kind`.
        steps: Overrides the recipe's step count.
        trust_output: The file for the error network of an SR recipe.
        sr_model: The SR model whose errors a `TRUST` network learns (`--model`).
        initial_weights: The weights to initialize the network with (`--from`).
        teacher: The SR model to distill into an `SR` network.
        ground_truth_directory: Well-lit counterparts of the data, for `ENHANCE` (`--truth`).
        high_resolution_directory: Unpaired sharp images, for `UNCAPSTSR` (`--high`).
        negative_directory: Images that are not endoscopy, for `OOD` (`--negatives`).
        backbone: A timm model name, for `CLASSIFIER`.
        nbi: Whether a `CLASSIFIER` learns from simulated NBI. `nbi_profile` implies it.
    """

    kind: NetworkKind
    data_directory: Path
    recipe: str | None = None
    steps: int | None = None
    trust_output: Path | None = None
    sr_model: str | None = None
    initial_weights: str | None = None
    teacher: str | None = None
    ground_truth_directory: Path | None = None
    high_resolution_directory: Path | None = None
    negative_directory: Path | None = None
    backbone: str | None = None
    nbi: bool = False
    nbi_profile: str | None = None
    device: str | None = None

    @property
    def recipe_name(self) -> str:
        return self.recipe or DEFAULT_RECIPES[self.kind]

    def with_previous_revisions(self) -> Self:
        """Return a copy whose names of shipped networks mean release 0.1.0's."""
        if self.kind == NetworkKind.CLASSIFIER:
            return self
        is_trust = self.kind == NetworkKind.TRUST
        sr_model = self.sr_model or (self.recipe_name if is_trust else None)
        sr_model, initial_weights, teacher = (
            PREVIOUS_REVISIONS.get(name or "", name)
            for name in (sr_model, self.initial_weights, self.teacher)
        )
        options = replace(self, sr_model=sr_model, initial_weights=initial_weights, teacher=teacher)
        if self.kind == NetworkKind.ENHANCE:
            return replace(options, recipe=PREVIOUS_REVISIONS.get(self.recipe_name, self.recipe))
        return options


def create_task(options: TaskOptions) -> Task:
    """Create the task for `options.kind`, with its initial weights loaded.

    Raises:
        InputError: The recipe is invalid, or an option does not apply to `options.kind`.
    """
    recipe_values = read_toml(options.recipe_name, "train", f"{options.kind}-")
    if options.steps is not None:
        recipe_values["steps"] = options.steps
    device = find_device(options.device or "auto")
    _validate_options(options, has_error_network="error_network" in recipe_values)
    if options.kind in (NetworkKind.SR, NetworkKind.UNCAPSTSR) and "network" not in recipe_values:
        recipe_values["network"] = load_hyperparameters(options.initial_weights)
    if options.kind == NetworkKind.SR and options.initial_weights:
        _inherit_weight_sets(recipe_values["network"], options.initial_weights)
    task = _TASK_FACTORIES[options.kind](options, recipe_values, device)
    if options.initial_weights:
        task.start_from(options.initial_weights)
    return task


def _inherit_weight_sets(hyperparameters: Any, start_name: str) -> None:
    """Give `hyperparameters` the weight sets of the model `start_name`, unless they name any."""
    start = load_sr(start_name)
    # `Recipe.parse` rejects any other type.
    if (
        start.set_names
        and isinstance(hyperparameters, dict)
        and "weight_sets" not in hyperparameters
    ):
        hyperparameters |= start.hyperparameters.model_dump(include=WEIGHT_SET_KEYS)


def _validate_options(options: TaskOptions, has_error_network: bool) -> None:
    kind = options.kind
    if options.teacher and kind != NetworkKind.SR:
        raise InputError("--teacher is for `train sr`")
    if has_error_network and kind != NetworkKind.SR:
        raise InputError(
            f"{options.recipe_name} has an [error_network] table, which is for `train sr`"
        )
    if bool(options.trust_output) != has_error_network:
        raise InputError("--trust-output and a recipe with an [error_network] table go together")
    if options.ground_truth_directory and kind != NetworkKind.ENHANCE:
        raise InputError("--truth is for `train enhance`")
    if (options.backbone or options.nbi or options.nbi_profile) and kind != NetworkKind.CLASSIFIER:
        raise InputError("--backbone, --nbi and --nbi-profile are for `train classifier`")
    if bool(options.high_resolution_directory) != (kind == NetworkKind.UNCAPSTSR):
        raise InputError("`train uncapstsr`, and it alone, needs --high: a folder of sharp footage")
    if bool(options.negative_directory) != (kind == NetworkKind.OOD):
        raise InputError("`train ood`, and it alone, needs --negatives: images of other things")
    if options.sr_model and kind != NetworkKind.TRUST:
        raise InputError("--model is for `train trust`; --recipe sets a network's size")
    if kind == NetworkKind.TRUST and not options.sr_model and options.recipe_name not in MODELS:
        raise InputError("name the SR model whose errors it should learn, with --model")


def _create_sr_task(
    options: TaskOptions, recipe_values: dict[str, Any], device: torch.device
) -> Task:
    teacher = load_sr(options.teacher) if options.teacher else None
    recipe = Recipe.parse(recipe_values, options.recipe_name)
    return SRTask(recipe, options.data_directory, device, teacher)


def _create_trust_task(
    options: TaskOptions, recipe_values: dict[str, Any], device: torch.device
) -> Task:
    recipe = Recipe.parse(recipe_values, options.recipe_name)
    sr_model = load_sr(options.sr_model or options.recipe_name)
    if not recipe.network.get("frame_offset"):
        return TrustTask(recipe, options.data_directory, device, sr_model)
    if options.initial_weights:
        start = ErrorNetwork.load(options.initial_weights).hyperparameters.model_dump()
        recipe = recipe.model_copy(update={"network": start | recipe.network})
    return TrustRefinementTask(recipe, options.data_directory, device, sr_model)


def _create_ood_task(
    options: TaskOptions, recipe_values: dict[str, Any], device: torch.device
) -> Task:
    assert options.negative_directory  # Checked by `_validate_options`.
    recipe = Recipe.parse(recipe_values, options.recipe_name)
    task = OodTask(recipe, options.data_directory, device, options.negative_directory)
    if not options.initial_weights:
        task.start_from_pretrained()
    return task


def _create_enhance_task(
    options: TaskOptions, recipe_values: dict[str, Any], device: torch.device
) -> Task:
    recipe = EnhanceRecipe.parse(recipe_values, options.recipe_name)
    return EnhanceTask(recipe, options.data_directory, device, options.ground_truth_directory)


def _create_uncapstsr_task(
    options: TaskOptions, recipe_values: dict[str, Any], device: torch.device
) -> Task:
    assert options.high_resolution_directory  # Checked by `_validate_options`.
    return UnpairedTask(
        UnpairedRecipe.parse(recipe_values, options.recipe_name),
        options.data_directory,
        device,
        options.high_resolution_directory,
        options.initial_weights,
    )


def _create_classifier_task(
    options: TaskOptions, recipe_values: dict[str, Any], device: torch.device
) -> Task:
    if options.backbone:
        hyperparameters = recipe_values.setdefault("network", {})
        if isinstance(hyperparameters, dict):  # `ClassifierRecipe.parse` rejects any other type.
            hyperparameters["backbone"] = options.backbone
    profile = Profile.load(options.nbi_profile) if options.nbi or options.nbi_profile else None
    recipe = ClassifierRecipe.parse(recipe_values, options.recipe_name)
    labeled_images = list_labeled_images(options.data_directory)
    return ClassifierTask(recipe, options.data_directory, device, labeled_images, profile)


_TASK_FACTORIES = {
    NetworkKind.SR: _create_sr_task,
    NetworkKind.TRUST: _create_trust_task,
    NetworkKind.OOD: _create_ood_task,
    NetworkKind.ENHANCE: _create_enhance_task,
    NetworkKind.UNCAPSTSR: _create_uncapstsr_task,
    NetworkKind.CLASSIFIER: _create_classifier_task,
}
