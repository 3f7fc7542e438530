"""`endostream train sr`."""

from collections import defaultdict
from pathlib import Path
from statistics import mean

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from stages.backends.backend import Backend
from stages.core.image import to_chw_float
from stages.core.specialization import SpecializedNetwork
from stages.core.subpixel import pool_subpixels, to_rgb_image
from stages.data.clips import Clip
from stages.data.dataset import split_by_group
from stages.data.degradations import downscale_clip
from stages.metrics.psnr import mse_to_psnr
from stages.sr.model import SRModel
from stages.sr.network import SRNetwork
from stages.sr.registry import build_sr, load_sr
from stages.sr.selector import estimate_mixture
from stages.training.patches import PatchStream, run_with_weights
from stages.training.task import Recipe, Task, copy_matching_weights
from stages.training.tasks.trust import derive_hyperparameters, score_error_network
from stages.training.validation import ValidationClips
from stages.trust.losses import compute_likelihood_loss
from stages.trust.network import ErrorNetwork

ESTIMATOR_SOURCE = "realtime"  # The estimator does not depend on the size of its network.
OVERSHOOT_DISCOUNT = 0.8
# All losses share one limit on the gradient's norm.
ERROR_LOSS_WEIGHT = 0.02
ESTIMATOR_LOSS_WEIGHT = 0.002


class SRTask(Task):
    """Trains an SR network, optionally with distillation from `teacher` and an error network."""

    network: SRModel

    def __init__(
        self, recipe: Recipe, data: Path, device: torch.device, teacher: SRModel | None = None
    ) -> None:
        super().__init__(recipe, data, device)
        self.network = build_sr(recipe.network, "recipe [network]")
        class_names = recipe.select_degradations(self.network.set_names)
        if recipe.error_network is None:
            # `train trust` learns from procedures that this network never saw.
            self.training_items, _ = split_by_group(self.training_items, 5)
        else:
            hyperparameters = derive_hyperparameters(self.network, recipe.error_network)
            self.error_network = ErrorNetwork.build(hyperparameters, "recipe [error_network]")
            self.auxiliary_modules["error_network"] = self.error_network
        if recipe.refined_sets:
            for network in self.get_trained_networks():
                network.freeze_except_sets(class_names)
        self.trains_estimator = recipe.train_estimator and not recipe.refined_sets
        self._copy_shipped_estimator()
        self.supports_cuda_graph = (
            isinstance(self.network, SRNetwork) and not self.network.flow.learned
        )
        self.teacher = None
        if teacher:
            teacher.require_full_scale("--teacher")
            self.network.record_parent(teacher, "teacher")
            Backend.from_name("auto", str(device)).configure_network(teacher)
            self.teacher = SpecializedNetwork(teacher)

    def start_from(self, name: str) -> None:
        """Also initialize the error network, from a shipped one that fits."""
        super().start_from(name)
        if self.error_network is None:
            return
        for shipped in map(ErrorNetwork.load, ErrorNetwork.list_trained_sizes()):
            is_paired = shipped.provenance["sr"] == self.network.provenance["start"]["fingerprint"]
            if is_paired and copy_matching_weights(shipped, self.error_network):
                self.error_network.record_parent(shipped, "start")

    def _copy_shipped_estimator(self) -> None:
        """Start from the shipped estimator if its classes match. `start_from` overrides it."""
        if self.network.estimator is None:
            return
        donor = load_sr(ESTIMATOR_SOURCE)
        if donor.estimator and donor.set_names == self.network.set_names:
            self.network.estimator.load_state_dict(donor.estimator.state_dict())
            self.network.record_parent(donor, "estimator")

    def load_data(self, rng: Generator) -> None:
        teacher = self._compute_distillation_target if self.teacher else None
        self.patches = PatchStream(
            self.network, self.training_items, self.recipe, self.device, rng, teacher
        )
        self.validation = ValidationClips(self.held_out)

    @torch.no_grad()
    def _compute_distillation_target(self, ground_truth: Clip) -> Clip:
        """Blend the teacher's output into `ground_truth`, with the weight `teacher_share`.

        That output lacks the detail that no network could predict, so training converges faster.
        """
        assert self.teacher
        clip = downscale_clip(ground_truth)
        teacher = self.teacher.select_mixture(
            estimate_mixture(self.teacher.source.estimator, clip[0])
        )
        inputs = to_chw_float(clip, self.device)
        state = teacher.create_initial_state(1, *inputs.shape[-2:])
        weight = self.recipe.teacher_share
        targets = []
        for frame, image in zip(inputs.split(1), ground_truth, strict=True):
            pixels, _, state = teacher(frame, state)
            targets.append(cv2.addWeighted(to_rgb_image(pixels), weight, image, 1 - weight, 0))
        return np.stack(targets)

    def sample_batch(self) -> None:
        self.patches.sample_batch()

    def compute_loss(self) -> Tensor:
        loss_function = self._compute_sr_loss
        if self.recipe.compile:
            loss_function = torch.compile(loss_function, dynamic=False)
        mixture = self.patches.mixture
        error_weights = self.error_network.blend_weights(mixture) if self.error_network else {}
        loss = loss_function(*self.patches.run_network(), error_weights)
        if self.network.estimator is None or not self.trains_estimator:
            return loss
        patches, set_indices = self.patches.gather_labeled_patches()
        estimator_loss = F.cross_entropy(self.network.estimator(patches), set_indices)
        return loss + ESTIMATOR_LOSS_WEIGHT * estimator_loss

    def _compute_sr_loss(
        self,
        pixels: Tensor,
        features: Tensor,
        target: Tensor,
        spot_weights: Tensor,
        error_weights: dict[str, Tensor],
    ) -> Tensor:
        # Values outside [0, 1] are clamped for display, so their error is discounted.
        discounted = pixels + OVERSHOOT_DISCOUNT * (pixels.clamp(0, 1) - pixels).detach()
        loss = _compute_patch_loss(discounted, target, spot_weights)
        if weight := self.recipe.block_mean_weight:
            means, target_means = (pool_subpixels(image, 1) for image in (discounted, target))
            loss = loss + weight * _compute_patch_loss(means, target_means, spot_weights)
        if self.error_network is None:
            return loss
        log_error = run_with_weights(self.error_network, error_weights, features.detach())
        return loss + ERROR_LOSS_WEIGHT * compute_likelihood_loss(
            log_error, pixels.detach(), target
        )

    def compute_validation_scores(self) -> dict[str, float]:
        scores = defaultdict(list)
        frames = list(self.validation.run_networks(self.network, self.error_network, self.device))
        for degradation, pixels, _, target in frames:
            mse = (pixels.clamp(0, 1) - target).square().mean().item()
            scores[degradation].append(mse_to_psnr(mse))
        means = {f"{degradation}_db": mean(values) for degradation, values in scores.items()}
        if self.error_network is None:
            return means
        trust_scores = score_error_network(frames)
        return means | {f"trust_{name}": score for name, score in trust_scores.items()}


def _compute_patch_loss(pixels: Tensor, target: Tensor, spot_weights: Tensor) -> Tensor:
    errors = F.mse_loss(pixels, target, reduction="none").mean((1, 2))
    # Averaging over time lowers the mean error, but weakens a brief lesion and leaves a trace.
    errors = (errors * (1 + spot_weights[:, 0])).mean((1, 2))
    # Use each patch's RMSE. With MSE, specular highlights would dominate smooth tissue.
    return (errors + 1e-5).sqrt().mean()
