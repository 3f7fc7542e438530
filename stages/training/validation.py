"""Held-out clips with the fixed degradations, for the SR and error networks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stages.core.image import to_chw_float
from stages.core.network import Network
from stages.core.specialization import SpecializedNetwork
from stages.core.subpixel import pool_subpixels, to_subpixel
from stages.data.clips import sample_full_frame_clips
from stages.data.dataset import DatasetItem
from stages.data.degradations import DEGRADATIONS
from stages.sr.model import SRModel
from stages.sr.selector import estimate_mixture

MAX_ITEM_COUNT = 16
CLIP_FRAMES = 4
MAX_SIDE = 384


class ValidationFrame(NamedTuple):
    """One frame's SR output and ground truth in the sub-pixel layout, and its error estimate."""

    degradation: str
    pixels: Tensor
    log_error: Tensor | None
    target: Tensor


class ValidationClips:
    """Center crops of a fixed random sample of `items`, with each degradation."""

    def __init__(self, items: list[DatasetItem]) -> None:
        rng = np.random.default_rng(0)
        self.pairs = []
        for index in rng.permutation(len(items))[:MAX_ITEM_COUNT]:
            clip = sample_full_frame_clips(items[index], CLIP_FRAMES, 1, rng)[0]
            top, left = (max(0, size - MAX_SIDE) // 2 for size in clip.shape[1:3])
            clip = clip[:, top : top + MAX_SIDE, left : left + MAX_SIDE].copy()
            self.pairs += [
                (name, degrade(clip, rng), clip) for name, degrade in DEGRADATIONS.items()
            ]

    def run_networks(
        self, sr: SRModel, error_network: Network | None, device: torch.device
    ) -> Iterator[ValidationFrame]:
        """Yield each frame's outputs, from the weight set that the estimator selects."""
        specialized_sr = SpecializedNetwork(sr)
        specialized_error_network = SpecializedNetwork(error_network) if error_network else None
        for degradation, input_clip, target_clip in self.pairs:
            mixture = estimate_mixture(sr.estimator, input_clip[0])
            inputs = to_chw_float(input_clip, device)
            targets = to_subpixel(to_chw_float(target_clip, device), 4)
            targets = pool_subpixels(targets, sr.max_scale)
            state = sr.create_initial_state(1, *inputs.shape[-2:])
            for frame, target in zip(inputs.split(1), targets.split(1), strict=True):
                network = specialized_sr.select_mixture(mixture)
                pixels, features, state = network(frame, state, sr.max_scale)
                log_error = None
                if specialized_error_network:
                    log_error = specialized_error_network.select_mixture(mixture)(features)
                yield ValidationFrame(degradation, pixels, log_error, target)
