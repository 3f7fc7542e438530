"""A replay buffer of degraded and ground-truth clips, held on the device and refreshed."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, cycle
from math import ceil

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from stages.core.image import as_tensor, tensor_to_chw_float
from stages.data.augmentations import add_overlays, add_spots
from stages.data.camera import DEGRADATION_CLASSES, sample_ground_truth, simulate_camera
from stages.data.clips import Clip, ClipSampler
from stages.data.dataset import DatasetItem
from stages.training.task import Recipe

CLIP_FRAMES = 8
MARGIN = 24  # A clip's side minus a patch's side, in input pixels.
MIN_CAPACITY = 384
CLIPS_PER_BATCH_SLOT = 12
BATCH_SLOTS_PER_NEW_CLIP = 24
# Replacing a clip ends the sequences that read it, which need time to accumulate recurrent state.
MIN_CLIP_LIFETIME_STEPS = 24
FRAME_REPEAT_PROBABILITY = 0.04

Indices = NDArray[np.int64]
Teacher = Callable[[Clip], Clip]
"""Maps a ground-truth clip to its distillation target."""


@dataclass
class _ClipDataset(Dataset[tuple[Tensor, Tensor, Tensor]]):
    """Each index has its own seed, so the clips do not depend on the number of workers."""

    sampler: ClipSampler
    recipe: Recipe
    seed: int
    class_names: list[str]

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the input, its ground truth, and the detail energy of the patch at each offset.

        The input has a fourth channel, with the spot weights of its own and the adjacent frames.
        """
        rng = np.random.default_rng([self.seed, index])
        patch = self.recipe.patch
        class_name = self.class_names[index % len(self.class_names)]
        ground_truth = sample_ground_truth(self.sampler, 4 * (patch + MARGIN), class_name, rng)
        spot_weights = add_spots(ground_truth, self.recipe.spots, rng)[:, 2::4, 2::4, None]
        spot_weights = spot_weights.clip(max=DEGRADATION_CLASSES[class_name].max_spot_weight)
        ground_truth = add_overlays(ground_truth, rng, self.recipe.border_probability)
        inputs = simulate_camera(ground_truth, class_name, rng)
        # A repeated frame repeats its noise, so averaging it gains nothing.
        repeat_count = rng.integers(2, 9) if rng.random() < FRAME_REPEAT_PROBABILITY else 1
        order = np.arange(CLIP_FRAMES) // repeat_count
        # Clips play in both directions, so a spot could leave a trace in either adjacent frame.
        padded = np.pad(spot_weights[order], [(1, 1), (0, 0), (0, 0), (0, 0)])
        spot_weights = np.stack([padded[:-2], padded[1:-1], padded[2:]]).max(0)
        inputs = np.concatenate([inputs[order], spot_weights], axis=-1)
        green = ground_truth[0, ::4, :, 1].astype(np.float32)
        detail = cv2.blur((green[:, ::4] - green[:, 2::4]) ** 2, (patch, patch), anchor=(0, 0))
        return as_tensor(inputs), as_tensor(ground_truth[order]), torch.from_numpy(detail)


class ReplayBuffer:
    """A ring buffer of training clips on `device`, which is full once it is constructed.

    The slots hold the degradation classes in `class_names`, cyclically.
    """

    def __init__(
        self,
        items: list[DatasetItem],
        class_names: list[str],
        recipe: Recipe,
        device: torch.device,
        rng: Generator,
        teacher: Teacher | None,
    ) -> None:
        self.teacher = teacher
        self.stored_count = 0
        self.refresh_schedule = cycle([True] + [False] * (recipe.refresh_every - 1))
        clips_per_step = max(1, recipe.batch // BATCH_SLOTS_PER_NEW_CLIP)
        capacity = min(max(MIN_CAPACITY, CLIPS_PER_BATCH_SLOT * recipe.batch), 4 * len(items))
        capacity = max(capacity, MIN_CLIP_LIFETIME_STEPS * clips_per_step)
        capacity = ceil(capacity / len(class_names)) * len(class_names)
        self.capacity = capacity
        side = recipe.patch + MARGIN
        # A row holds an input pixel and its 4x4 ground-truth block, so a patch is a set of rows.
        shape = (capacity, CLIP_FRAMES, side, side, 4 + 48)
        self.rows = torch.empty(shape, dtype=torch.uint8, device=device)
        self.detail = np.empty((capacity, side, side), np.float32)

        sampler = ClipSampler(items, CLIP_FRAMES, rng)
        clips = _ClipDataset(sampler, recipe, int(rng.integers(2**32)), class_names)
        # Training on a GPU leaves the CPU idle. Only a forked process shares the decoded videos.
        can_fork = device.type == "cuda" and "fork" in multiprocessing.get_all_start_methods()
        worker_count = min(torch.get_num_threads() - 1, 4 * clips_per_step) if can_fork else 0
        context = "fork" if worker_count else None
        self.loader = iter(
            DataLoader(
                clips,
                clips_per_step,
                sampler=count(),
                num_workers=worker_count,
                multiprocessing_context=context,
                pin_memory=worker_count > 0,
            )
        )
        while self.stored_count < capacity:
            self._store_clips(*next(self.loader))
        self.prefetcher = ThreadPoolExecutor(1) if worker_count else None
        if self.prefetcher:
            self.pending_clips = self.prefetcher.submit(next, self.loader)

    def refresh_clips(self) -> Indices:
        """Replace the oldest few clips, and return their slots.

        A GPU trains faster than the workers degrade clips, so it never waits for them.
        """
        if not self.prefetcher:
            is_due = next(self.refresh_schedule)
            return self._store_clips(*next(self.loader)) if is_due else np.empty(0, np.int64)
        if not self.pending_clips.done():
            return np.empty(0, np.int64)
        clips = self.pending_clips.result()
        self.pending_clips = self.prefetcher.submit(next, self.loader)
        return self._store_clips(*clips)

    def _store_clips(self, inputs: Tensor, targets: Tensor, detail: Tensor) -> Indices:
        if self.teacher:
            targets = as_tensor(np.stack([self.teacher(clip) for clip in targets.numpy()]))
        slots = (self.stored_count + np.arange(len(targets))) % len(self.rows)
        inputs = inputs.to(self.rows.device, non_blocking=True)
        targets = targets.to(self.rows.device, non_blocking=True)
        blocks = targets.unflatten(3, (-1, 4)).unflatten(2, (-1, 4)).permute(0, 1, 2, 4, 6, 3, 5)
        for slot, rows in zip(slots, torch.cat([inputs, blocks.flatten(4)], dim=-1), strict=True):
            self.rows[slot] = rows  # Indexing with a list would synchronize with the device.
        self.detail[slots] = detail.numpy()
        self.stored_count += len(slots)
        return slots

    def compute_row_indices(self, slot: Indices, frame: Indices, y: Indices, x: Indices) -> Tensor:
        """Return the flat index of each patch's top left position, as an int64 host tensor."""
        indices = np.ravel_multi_index((slot, frame, y, x), self.rows.shape[:4])
        return torch.from_numpy(indices.ravel())

    def gather_patches(self, row_indices: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the inputs, spot weights, and ground truth in the sub-pixel layout.

        The inputs and the ground truth are from 0 to 1.
        """
        offsets = torch.arange(side, device=self.rows.device)
        indices = row_indices[:, None, None] + offsets[:, None] * self.rows.shape[2] + offsets
        rows = self.rows.flatten(0, 3).index_select(0, indices.flatten())
        patches = rows.unflatten(0, indices.shape)
        inputs, spot_weights, targets = map(tensor_to_chw_float, patches.split([3, 1, 48], dim=-1))
        return inputs, spot_weights * 255, targets.unflatten(1, (3, 16))
