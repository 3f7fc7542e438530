"""`endostream train enhance`: the decomposition first, then the rest with it frozen."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from stages.core.image import as_tensor
from stages.core.subpixel import to_rgb_image
from stages.data.low_light_pairs import Pair, PairedDataset, SyntheticPairDataset
from stages.data.pairs import match_ground_truths
from stages.enhance.frame_statistics import FrameStatistics
from stages.enhance.global_correction import GlobalCorrection
from stages.enhance.local_correction import LocalCorrection
from stages.enhance.losses import LossConfig, ReconstructionLoss, compute_decomposition_loss
from stages.enhance.low_resolution import LowResolutionCorrection
from stages.enhance.network import QRNet, QRNetConfig
from stages.enhance.step import Enhance
from stages.metrics.psnr import psnr
from stages.training.curve_examples import CurveExamples
from stages.training.enhance_examples import EnhanceExample, create_example
from stages.training.task import Recipe, Task, compute_rate_factor
from stages.training.tone_map_losses import compute_global_loss, compute_local_loss

REPLAY_BUFFER_BYTES = 1 << 30
NEW_CURVE_EXAMPLE_COUNT = 16
MAX_VALIDATION_ITEMS = 96
VALIDATION_SIDE = 384


class EnhanceRecipe(Recipe):
    decomposition_share: float = Field(0.1, ge=0, lt=1)
    """The fraction of the steps that train the decomposition."""
    samples_per_example: float = Field(12, ge=1)
    """How often, on average, an example is sampled before a new one replaces it."""
    loss: LossConfig = LossConfig()


class EnhanceTask(Task):
    """Trains the enhancer.

    Args:
        truth: The directory of the ground truth for `data`. If None, `data` is well lit, and the
            inputs are synthesized from it.
    """

    network: QRNet
    recipe: EnhanceRecipe

    def __init__(
        self, recipe: EnhanceRecipe, data: Path, device: torch.device, truth: Path | None = None
    ) -> None:
        super().__init__(recipe, data, device)
        items = self.training_items + self.held_out
        self.ground_truths = match_ground_truths(items, data, truth) if truth else {}
        self.network = QRNet(QRNetConfig.parse(recipe.network, "recipe [network]"))
        self.network.record_training_files(
            self.ground_truths[item].key for item in self.training_items if truth
        )
        self.image_loss = ReconstructionLoss(recipe.loss, device)
        self.decomposition_steps = int(recipe.steps * recipe.decomposition_share)

    def load_data(self, rng: Generator) -> None:
        self.rng = rng
        self.pairs = (
            PairedDataset(self.training_items, self.ground_truths, rng)
            if self.ground_truths
            else SyntheticPairDataset(self.training_items, rng)
        )
        self.replay_buffer = [self._sample_example()]
        example_bytes = sum(tensor.nbytes for tensor in self.replay_buffer[0])
        capacity = min(
            REPLAY_BUFFER_BYTES // example_bytes,
            16 * len(self.training_items),
            self.recipe.steps * self.recipe.batch,
        )
        self.replay_buffer += [self._sample_example() for _ in range(capacity - 1)]
        if isinstance(self.network.correction, LocalCorrection):
            self._fill_curve_examples()
        validation_rng = np.random.default_rng(0)
        indices = sorted(validation_rng.permutation(len(self.held_out))[:MAX_VALIDATION_ITEMS])
        self.validation: list[tuple[str, Pair]] = []
        for index in indices:
            item = self.held_out[index]
            self.validation += self.pairs.generate_validation_pairs(item, validation_rng)

    def begin_step(self, step: int) -> float:
        first_phase_steps = self.decomposition_steps
        self.is_decomposition_phase = step <= first_phase_steps
        self.network.decomposition.requires_grad_(self.is_decomposition_phase)
        if self.is_decomposition_phase:
            return compute_rate_factor(step, first_phase_steps)
        return compute_rate_factor(step - first_phase_steps, self.recipe.steps - first_phase_steps)

    def compute_loss(self) -> Tensor:
        correction = self.network.correction
        batch = self._sample_replay_batch().augment_batch(self.rng)
        if self.is_decomposition_phase:
            fields = zip(batch.get_statistics(0), batch.get_statistics(1), strict=True)
            color, peak = correction.get_network_input(FrameStatistics(*map(torch.cat, fields)))
            components, _ = self.network.decompose(color, peak)
            return compute_decomposition_loss(components, color, correction.compose)
        if isinstance(correction, LocalCorrection):
            self.curve_examples.add_batch(batch.select_rows(slice(NEW_CURVE_EXAMPLE_COUNT)))
            head_loss = self.curve_examples.compute_loss(correction.estimator)
            loss = compute_local_loss(self.network, correction, batch, self.image_loss, self.rng)
            return loss + head_loss
        if isinstance(correction, GlobalCorrection):
            return compute_global_loss(self.network, correction, batch, self.image_loss)
        prediction = correction.compose(self.network(batch.get_statistics(0)).after)
        return self.image_loss(prediction, batch.crop[:, 1])

    def compute_validation_scores(self) -> dict[str, float]:
        step = Enhance(self.network)
        scores = defaultdict(list)
        for name, (dark, lit, *_) in self.validation:
            # A full-resolution network would take too long on full frames.
            if not isinstance(self.network.correction, LowResolutionCorrection):
                dark = dark[:VALIDATION_SIDE, :VALIDATION_SIDE]
                lit = lit[:VALIDATION_SIDE, :VALIDATION_SIDE]
            state = self.network.create_initial_state((1, 3, 1, *dark.shape[:2]))
            pixels = step(state, as_tensor(dark).to(self.device))["pixels"]
            scores[f"{name}_db"].append(psnr(to_rgb_image(pixels), lit))
        means = {name: mean(values) for name, values in scores.items()}
        return means | {"worst_lit_db": min(scores["lit_db"])}

    def _sample_replay_batch(self) -> EnhanceExample:
        """Replace some of the buffer's examples, then return a float32 batch on the device."""
        buffer = self.replay_buffer
        new_example_count = math.ceil(self.recipe.batch / self.recipe.samples_per_example)
        for slot in self.rng.integers(len(buffer), size=new_example_count):
            buffer[slot] = self._sample_example()
        slots = self.rng.integers(len(buffer), size=self.recipe.batch)
        return self._stack_examples([buffer[slot] for slot in slots])

    def _fill_curve_examples(self) -> None:
        self.curve_examples = CurveExamples(self.rng, may_darken=not self.ground_truths)
        for examples in batched(self.replay_buffer, 128):
            self.curve_examples.add_batch(self._stack_examples(examples))

    def _stack_examples(self, examples: Sequence[EnhanceExample]) -> EnhanceExample:
        fields = zip(*examples, strict=True)
        return EnhanceExample(*(torch.stack(field).to(self.device).float() for field in fields))

    def _sample_example(self) -> EnhanceExample:
        pair = self.pairs.sample_pair(self.rng)
        return create_example(pair, self.network.correction, self.recipe.patch, self.rng)
