"""Whole frames with the features and errors that a run of an SR model gives them."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from numpy.random import Generator
from torch import Tensor

from stages.analysis.field_tracker import detect_fov_mask
from stages.backends.backend import Backend
from stages.backends.step_runner import StepRunner
from stages.core.frame import Frame
from stages.core.subpixel import convert_ground_truth, list_scales, pool_subpixels
from stages.core.weight_sets import Mixture
from stages.data.dataset import DatasetItem, sample_procedure_files
from stages.data.families import FAMILIES
from stages.media.readers.images import is_image
from stages.sr.model import SRModel
from stages.sr.step import SuperResolve
from stages.training.calibration_examples import Example, generate_synthetic_examples
from stages.trust.network import compute_block_errors

FAMILIES_PER_STILL = 4
MAX_CACHE_BYTES = 6 << 30


@dataclass(frozen=True)
class CachedFrame:
    """The tensors are on the CPU."""

    group: str
    family: str
    mixture: Mixture
    features: Tensor
    errors: Tensor
    """Each block's mean squared error, (scales, height, width)."""
    fov_mask: Tensor
    """The field of view as a run detects it."""
    scored_mask: Tensor
    """The part of `fov_mask` that is also inside the ground truth's field of view."""


def create_frame_cache(
    sr: SRModel, items: list[DatasetItem], device: torch.device, rng: Generator
) -> list[CachedFrame]:
    """Run `sr` on examples of every family from a random sample of `items`."""
    network = Backend.from_name("auto", str(device)).configure_network(deepcopy(sr))
    runner = StepRunner([SuperResolve(network, sr.max_scale)], Backend("eager", device))
    family_names = cycle(FAMILIES)
    frames: list[CachedFrame] = []
    byte_count = 0
    for item in sample_procedure_files(items, rng):
        family_count = FAMILIES_PER_STILL if is_image(item.path) else len(FAMILIES)
        for example in generate_synthetic_examples(
            item, [*islice(family_names, family_count)], rng
        ):
            for frame in _run_example(runner, example, item.group):
                frames.append(frame)
                byte_count += frame.features.nbytes
        if byte_count > MAX_CACHE_BYTES:
            break
    return frames


@torch.no_grad()
def _run_example(runner: StepRunner, example: Example, group: str) -> Iterator[CachedFrame]:
    for index, image in enumerate(example.inputs):
        frame = Frame(index, 0, image, reset=index == 0)
        runner.process(frame)
        pixels = frame.tensors.pixels
        features = frame.tensors.features
        if index not in example.ground_truths or pixels is None or features is None:
            continue
        target = convert_ground_truth(example.ground_truths[index], pixels)
        errors = [
            compute_block_errors(pool_subpixels(pixels, scale), pool_subpixels(target, scale))[0]
            for scale in list_scales(frame.scale)
        ]
        fov_mask = detect_fov_mask(image)
        yield CachedFrame(
            group,
            example.family,
            frame.mixture,
            features.cpu(),
            torch.cat(errors).cpu(),
            torch.from_numpy(fov_mask),
            torch.from_numpy(fov_mask & example.fov_mask),
        )
