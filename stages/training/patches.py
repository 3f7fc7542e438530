"""An infinite stream of input and ground-truth patches, for the SR and error networks."""

from itertools import cycle
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from stages.core.network import Network
from stages.core.subpixel import pool_subpixels
from stages.data.dataset import DatasetItem
from stages.sr.estimator import PATCH_SIDE
from stages.sr.model import SRModel
from stages.training.replay_buffer import CLIP_FRAMES, MARGIN, Indices, ReplayBuffer, Teacher
from stages.training.task import Recipe

# For each batch slot, cyclically: the probability that its sequence ends after a batch. Most end at
# once, since the first frame is the hardest.
END_PROBABILITIES = (0.2, 1, 1, 1, 0.3, 1, 1, 0.05, 1, 0.2, 1, 1)
UNDETECTED_CUT_PROBABILITY = 0.1
PLAYBACK_PERIOD = 2 * CLIP_FRAMES - 2  # Clips play forward, then in reverse.
# Some batches use a mixture of their own weight set and up to this fraction of another.
MIXTURE_PROBABILITY = 0.1
MAX_FOREIGN_FRACTION = 0.5
LABELED_PATCHES_PER_BATCH_SLOT = 3


def run_with_weights(network: Network, weights: dict[str, Tensor], *inputs: Any) -> Any:
    """Call `network` on `inputs`, with `weights` in place of its parameters of the same names."""
    return torch.func.functional_call(network, weights, inputs, tie_weights=False)


class PatchStream:
    """Each batch slot follows one patch of a clip over several batches.

    The recurrent state persists between batches (truncated backpropagation through time), so the
    network sees the states of long sequences at the cost of short ones.

    If `sr` has weight sets, each batch holds one class of degradation, and each set has sequences
    of its own. Otherwise every batch holds all classes.
    """

    def __init__(
        self,
        sr: SRModel,
        items: list[DatasetItem],
        recipe: Recipe,
        device: torch.device,
        rng: Generator,
        teacher: Teacher | None = None,
    ) -> None:
        self.sr = sr
        self.recipe = recipe
        self.rng = rng
        class_names = recipe.select_degradations(sr.set_names)
        self.buffer = ReplayBuffer(items, class_names, recipe, device, rng, teacher)
        set_indices = [sr.set_names.index(name) if sr.set_names else 0 for name in class_names]
        self.set_schedule = cycle(set_indices)
        set_count = max(len(sr.set_names), 1)
        slot_sets = np.resize(set_indices, self.buffer.capacity)
        self.slots_by_set = {
            index: np.flatnonzero(slot_sets == index) for index in sorted(set(set_indices))
        }
        self.has_all_sets = len(self.slots_by_set) == set_count
        self.end_probability = np.resize(END_PROBABILITIES, recipe.batch)
        self.cursors = np.zeros((set_count, 4, recipe.batch), np.int64)
        for index, slots in self.slots_by_set.items():
            self.cursors[index] = self._sample_cursors(slots)
        self.is_replaced = np.zeros((set_count, recipe.batch), bool)

        # `run_network` reads only these buffers, so that a CUDA graph can replay it.
        patch_count = recipe.frames * recipe.batch
        self.row_indices = torch.zeros(patch_count, dtype=torch.long, device=device)
        self.keep_state = torch.zeros(recipe.batch, 1, 1, 1, dtype=torch.bool, device=device)
        self.set_index = torch.zeros(1, dtype=torch.long, device=device)
        self.mixture = torch.zeros(set_count, device=device)
        labeled_count = LABELED_PATCHES_PER_BATCH_SLOT * recipe.batch
        self.labeled_rows = torch.zeros(2, labeled_count, dtype=torch.long, device=device)
        state = sr.create_initial_state(recipe.batch, recipe.patch, recipe.patch)
        self.states = torch.stack([state] * set_count).to(device)

    def sample_batch(self) -> None:
        """Advance every batch slot of the next weight set to its next frames, or to a new clip."""
        rng = self.rng
        recipe = self.recipe
        set_index = next(self.set_schedule)
        self.is_replaced |= np.isin(self.cursors[:, 0], self.buffer.refresh_clips())
        has_ended = self.is_replaced[set_index] | (rng.random(recipe.batch) < self.end_probability)
        self.is_replaced[set_index] = False
        cursors = self.cursors[set_index]
        cursors[:, has_ended] = self._sample_cursors(self.slots_by_set[set_index])[:, has_ended]
        slots, y, x, time = cursors  # These are views.
        times = time + np.arange(recipe.frames)[:, None]
        time += recipe.frames
        frames = np.minimum(times % PLAYBACK_PERIOD, -times % PLAYBACK_PERIOD)
        row_indices = self.buffer.compute_row_indices(slots, frames, y, x)
        self.row_indices.copy_(row_indices, non_blocking=True)
        keep_state = ~has_ended | (rng.random(recipe.batch) < UNDETECTED_CUT_PROBABILITY)
        self.keep_state.view(-1).copy_(torch.from_numpy(keep_state), non_blocking=True)
        if self.sr.set_names:
            self.set_index.fill_(set_index)
            self.mixture.copy_(self._sample_mixture(set_index), non_blocking=True)
        if self.sr.set_names and self.has_all_sets:
            self.labeled_rows.copy_(self._sample_labeled_rows(), non_blocking=True)

    def run_network(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Run `sr` on the batch, and return its pixels and features, targets and spot weights."""
        recipe = self.recipe
        inputs, spot_weights, targets = self.buffer.gather_patches(self.row_indices, recipe.patch)
        state = self.states.index_select(0, self.set_index)[0] * self.keep_state
        forward = run_with_weights
        if recipe.compile:
            # The first frame then shares the compiled code of the later ones.
            state.requires_grad_(torch.is_grad_enabled())
            forward = torch.compile(forward, dynamic=False)
        weights = self.sr.blend_weights(self.mixture)
        outputs = []
        for frame in inputs.chunk(recipe.frames):
            *output, state = forward(self.sr, weights, frame, state.contiguous(), self.sr.max_scale)
            outputs.append(output)
        self.states.index_copy_(0, self.set_index, state.detach()[None])
        pixels, features = map(torch.cat, zip(*outputs, strict=True))
        return pixels, features, pool_subpixels(targets, self.sr.max_scale), spot_weights

    def gather_labeled_patches(self) -> tuple[Tensor, Tensor]:
        """Return input patches of all classes for the estimator, and each one's set index."""
        row_indices, set_indices = self.labeled_rows
        inputs, _, _ = self.buffer.gather_patches(row_indices, PATCH_SIDE)
        return inputs, set_indices

    def _sample_mixture(self, set_index: int) -> Tensor:
        mixture = torch.zeros(len(self.mixture))
        if self.rng.random() < MIXTURE_PROBABILITY:
            mixture[self.rng.integers(len(mixture))] = self.rng.uniform(0, MAX_FOREIGN_FRACTION)
        mixture[set_index] += 1 - mixture.sum()
        return mixture

    def _sample_labeled_rows(self) -> Tensor:
        """Return (2, count): the row indices and the set indices, with equally likely classes."""
        rng = self.rng
        count = self.labeled_rows.shape[1]
        set_indices = rng.integers(len(self.slots_by_set), size=count)
        candidates = np.stack([rng.choice(slots, count) for slots in self.slots_by_set.values()])
        slots = candidates[set_indices, np.arange(count)]
        y, x = rng.integers(self.recipe.patch + MARGIN - PATCH_SIDE + 1, size=(2, count))
        frames = rng.integers(CLIP_FRAMES, size=count)
        row_indices = self.buffer.compute_row_indices(slots, frames, y, x)
        return torch.stack([row_indices, torch.from_numpy(set_indices)])

    def _sample_cursors(self, allowed_slots: Indices) -> Indices:
        """Return (4, batch) start positions: the buffer slot, top, left and time."""
        rng = self.rng
        batch_size = self.recipe.batch
        slots = rng.choice(allowed_slots, (2, batch_size))
        y, x = rng.integers(MARGIN + 1, size=(2, 2, batch_size))
        # Most tissue is smooth and uninformative, so half the batch selects the more detailed of
        # two candidates.
        candidate = self.buffer.detail[slots, y, x].argmax(0) * rng.integers(2, size=batch_size)
        # Half start at frame 0, the only one that is an unwarped image or a keyframe.
        time = rng.integers(2, size=batch_size) * rng.integers(CLIP_FRAMES - 1, size=batch_size)
        selected = [values[candidate, np.arange(batch_size)] for values in (slots, y, x)]
        return np.stack([*selected, time])
