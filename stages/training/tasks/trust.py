"""`endostream train trust`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from stages.data.dataset import exclude_training_groups
from stages.metrics.psnr import psnr_to_mse
from stages.sr.model import SRModel
from stages.training.patches import PatchStream, run_with_weights
from stages.training.task import Recipe, Task
from stages.training.validation import ValidationClips, ValidationFrame
from stages.trust.losses import compute_likelihood_loss
from stages.trust.network import ErrorConfig, ErrorNetwork, compute_block_errors
from stages.utils.errors import InputError

VALIDATION_FAILURE_DB = 22


class TrustTask(Task):
    """Trains an error network for `sr`, on procedures that `sr` was not trained on."""

    network: ErrorNetwork

    def __init__(self, recipe: Recipe, data: Path, device: torch.device, sr: SRModel) -> None:
        super().__init__(recipe, data, device)
        # The SR network's errors on its own training data are biased low.
        self.training_items = exclude_training_groups(self.training_items, sr)
        if not self.training_items:
            raise InputError(f"the SR model trained on every procedure in {data}; add others")
        self.sr = sr.configure_device(device, torch.float32)
        hyperparameters = derive_hyperparameters(sr, recipe.network)
        self.network = ErrorNetwork(ErrorConfig.parse(hyperparameters, "recipe [network]"))
        recipe.select_degradations(sr.set_names)
        self.network.provenance["sr"] = sr.compute_fingerprint()

    def load_data(self, rng: Generator) -> None:
        self.patches = PatchStream(self.sr, self.training_items, self.recipe, self.device, rng)
        self.validation = ValidationClips(self.held_out)

    def sample_batch(self) -> None:
        self.patches.sample_batch()

    def compute_loss(self) -> Tensor:
        with torch.no_grad():
            pixels, features, target, _ = self.patches.run_network()
        weights = self.network.blend_weights(self.patches.mixture)
        log_error = run_with_weights(self.network, weights, features)
        return compute_likelihood_loss(log_error, pixels, target)

    def compute_validation_scores(self) -> dict[str, float]:
        return score_error_network(self.validation.run_networks(self.sr, self.network, self.device))


def score_error_network(frames: Iterable[ValidationFrame]) -> dict[str, float]:
    """Return the loss, and the area of a mask that covers 90% of the failing blocks."""
    losses = []
    estimates = []
    failures = []
    for _, pixels, estimate, target in frames:
        assert estimate is not None
        losses.append(compute_likelihood_loss(estimate, pixels, target))
        estimates.append(estimate[:, 0].flatten())
        failures.append(
            compute_block_errors(pixels, target).flatten() > psnr_to_mse(VALIDATION_FAILURE_DB)
        )
    scores = {"loss": torch.stack(losses).mean().item()}
    estimate = torch.cat(estimates)
    is_failing = torch.cat(failures)
    if is_failing.any():
        is_masked = estimate >= estimate[is_failing].quantile(0.1)
        scores["area_percent"] = 100 * is_masked.float().mean().item()
    return scores


def derive_hyperparameters(sr: SRModel, hyperparameters: dict[str, Any]) -> dict[str, Any]:
    """Return an error network's `hyperparameters`, with those that `sr` determines."""
    eight_bit = sr.is_quantized and not hyperparameters.get("at_output_size")
    # Batch normalization keeps one set of statistics, which weight sets cannot share.
    set_names = () if hyperparameters.get("at_output_size") else sr.set_names
    return hyperparameters | {
        "feature_width": sr.feature_width,
        "eight_bit": eight_bit,
        "weight_sets": set_names,
        "stride": sr.stride,
    }
