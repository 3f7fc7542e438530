"""`endostream train trust` for a network with a frame offset, which learns from whole frames."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from stages.core.specialization import SpecializedNetwork
from stages.metrics.psnr import psnr_to_mse
from stages.sr.model import SRModel
from stages.training.frame_cache import CachedFrame, create_frame_cache
from stages.training.histograms import (
    EDGES,
    Counts,
    Floats,
    count_below_edges,
    count_failing_below_edges,
)
from stages.training.patches import run_with_weights
from stages.training.quantile_regression import fit_thresholds
from stages.training.task import Recipe, Task
from stages.training.tasks.trust import VALIDATION_FAILURE_DB, derive_hyperparameters
from stages.trust.losses import FAILURE_LEVEL_WEIGHTS, compute_failure_loss
from stages.trust.network import ErrorConfig, ErrorNetwork

VALIDATION_MISS_RATE = 0.1
RIDGE_PENALTY = 0.1


class TrustRefinementTask(Task):
    """Trains an error network on what runs see: every family, under the selected weight sets.

    Procedures on which `sr` trained are used too, since calibration corrects their bias.
    """

    network: ErrorNetwork

    def __init__(self, recipe: Recipe, data: Path, device: torch.device, sr: SRModel) -> None:
        super().__init__(recipe, data, device)
        self.sr = sr
        hyperparameters = derive_hyperparameters(sr, recipe.network)
        self.network = ErrorNetwork(ErrorConfig.parse(hyperparameters, "recipe [network]"))
        self.network.provenance["sr"] = sr.compute_fingerprint()

    def load_data(self, rng: Generator) -> None:
        self.rng = rng
        self.frames = create_frame_cache(self.sr, self.training_items, self.device, rng)
        self.validation_frames = create_frame_cache(self.sr, self.held_out, self.device, rng)
        # The guarantee weights procedures equally, but one with more frames is more informative.
        frame_counts = Counter(frame.group for frame in self.frames)
        self.frame_weights = np.array([frame_counts[frame.group] ** -0.5 for frame in self.frames])
        self.failure_rates = [_measure_failure_rates(frame) for frame in self.frames]
        self.indices_by_mixture = defaultdict(list)
        for index, frame in enumerate(self.frames):
            self.indices_by_mixture[frame.mixture].append(index)

    def compute_loss(self) -> Tensor:
        """Return the loss of patches from frames that share a mixture."""
        (anchor,) = self._sample_indices(list(range(len(self.frames))), 1)
        mixture = self.frames[anchor].mixture
        indices = self._sample_indices(self.indices_by_mixture[mixture], self.recipe.batch)
        side = min(self.recipe.patch, *(min(self.frames[i].fov_mask.shape) for i in indices))
        patches = (self._sample_patch(self.frames[index], side) for index in indices)
        features, errors, masks = (
            torch.stack(part).to(self.device) for part in zip(*patches, strict=True)
        )
        weights = self.network.blend_weights(torch.tensor(mixture, device=self.device))
        log_error = run_with_weights(self.network, weights, features.permute(0, 3, 1, 2))
        rates = torch.stack([self.failure_rates[index] for index in indices]).to(self.device)
        return compute_failure_loss(log_error, errors, masks, rates)

    def _sample_indices(self, candidates: list[int], count: int) -> list[int]:
        weights = self.frame_weights[candidates]
        return list(self.rng.choice(candidates, count, p=weights / weights.sum()))

    def _sample_patch(self, frame: CachedFrame, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return channels-last features, errors and the scored mask, of at most `side` pixels."""
        stride = self.sr.stride
        cell_count = side // stride
        top, left = (
            self.rng.integers(size // stride - cell_count + 1) for size in frame.fov_mask.shape
        )
        features = frame.features[0, :, top : top + cell_count, left : left + cell_count]
        rows, columns = (slice(stride * at, stride * (at + cell_count)) for at in (top, left))
        errors = frame.errors[:, rows, columns]
        return features.permute(1, 2, 0), errors, frame.scored_mask[rows, columns]

    def finish_training(self) -> None:
        """Fit the frame offsets, so that one threshold gives all frames a similar miss rate."""
        statistics, _, failing_counts = self._measure_frames(self.frames)
        # The mixture is only a nuisance here, since a calibration has its own term for it.
        covariates = np.hstack([statistics, np.array([frame.mixture for frame in self.frames])])
        for index in range(len(self.network.scales)):
            counts = failing_counts[:, index]
            weights = self.frame_weights * (counts[:, -1] > 0)
            subset_weights = weights[None] / (weights.sum() or 1)
            coefficients = fit_thresholds(covariates, counts, subset_weights, RIDGE_PENALTY)
            offset_weights = -coefficients[: statistics.shape[1]]
            offset_weights[0] -= (statistics @ offset_weights).mean()
            self.network.offset_weights[index] = torch.from_numpy(offset_weights)

    def compute_validation_scores(self) -> dict[str, float]:
        """Return the area at which one threshold, without frame offsets, meets the miss rate."""
        _, block_counts, failing_counts = self._measure_frames(self.validation_frames)
        failing = failing_counts[failing_counts[:, 0, -1] > 0, 0]
        if not len(failing):
            return {}
        miss_rates = (failing[:, :-1] / failing[:, -1:]).mean(0)
        areas = 1 - (block_counts[:, :-1] / block_counts[:, -1:].clip(min=1)).mean(0)
        threshold = np.interp(VALIDATION_MISS_RATE, miss_rates, EDGES)
        return {"area_percent": 100 * float(np.interp(threshold, EDGES, areas))}

    @torch.no_grad()
    def _measure_frames(self, frames: list[CachedFrame]) -> tuple[Floats, Counts, Counts]:
        """Return each frame's statistics, and histograms of its blocks and, by scale, failures."""
        specialized = SpecializedNetwork(self.network.eval())
        rows = {}
        for index in sorted(range(len(frames)), key=lambda index: frames[index].mixture):
            frame = frames[index]
            network = specialized.select_mixture(frame.mixture)
            features = frame.features.to(self.device)
            mask = frame.scored_mask.numpy()
            estimates = network.estimate_frame(features, mask.shape)[0].cpu().numpy()
            failing = [
                count_failing_below_edges(estimate[mask], errors[mask], [VALIDATION_FAILURE_DB])[0]
                for estimate, errors in zip(estimates, frame.errors.numpy(), strict=True)
            ]
            statistics = network.compute_frame_statistics(features, frame.fov_mask.to(self.device))
            rows[index] = (statistics.tolist(), count_below_edges(estimates[0][mask]), failing)
        columns = zip(*(rows[index] for index in range(len(frames))), strict=True)
        all_statistics, block_counts, failing_counts = map(np.array, columns)
        return all_statistics, block_counts, failing_counts


def _measure_failure_rates(frame: CachedFrame) -> Tensor:
    """Return the fraction of the scored blocks that fail, as (failure levels, scales)."""
    errors = frame.errors.numpy()[:, frame.scored_mask.numpy()]
    counts = [(errors > psnr_to_mse(level)).sum(1) for level in FAILURE_LEVEL_WEIGHTS]
    return torch.from_numpy(np.array(counts, np.float32)) / max(errors.shape[1], 1)
