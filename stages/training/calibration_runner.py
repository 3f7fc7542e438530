"""Runs the pipeline's steps on calibration examples, and measures each block's error."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from stages.analysis.field_of_view import FieldOfView
from stages.backends.backend import Backend
from stages.backends.step_runner import StepRunner
from stages.core.frame import Frame, FrameTensors
from stages.core.image import RgbImage
from stages.core.stage import run_stages
from stages.core.subpixel import convert_ground_truth, list_scales, pool_subpixels
from stages.enhance.network import QRNet
from stages.enhance.step import Enhance
from stages.sr.model import SingleImageSRModel, SRModel
from stages.sr.step import SuperResolve
from stages.training.calibration_examples import Example
from stages.trust.network import ErrorNetwork, compute_block_errors
from stages.trust.step import EstimateError
from stages.utils.errors import EndostreamError


class BlockErrors(NamedTuple):
    """Each block's estimated log mean squared error, and its actual mean squared error."""

    estimate: Tensor
    actual: Tensor


class FrameScores(NamedTuple):
    """The errors of one frame at one scale, before and after enhancement."""

    scale: int
    unenhanced: BlockErrors
    enhanced: BlockErrors | None
    """None if the enhancer left the frame unchanged."""


class ExampleRunner:
    """Runs the sr and trust steps on a clip, and the enhance step on its scored frames.

    The networks must have been configured for `backend`.
    """

    def __init__(self, sr: SRModel, trust: ErrorNetwork, enhance: QRNet, backend: Backend) -> None:
        self.sr = sr
        self.trust = trust
        # The frame size changes with every example, and each change would capture new CUDA graphs.
        eager = Backend("eager", backend.device)
        self.sr_runners = {
            scale: StepRunner(
                [SuperResolve(sr, scale), EstimateError(trust, None, all_scales=True)], eager
            )
            for scale in list_scales(sr.max_scale)
        }
        self.enhance_step = Enhance(enhance, may_skip=True)
        self.enhance_runner = StepRunner([self.enhance_step], eager)

    @torch.inference_mode()
    def score_example(self, example: Example) -> Iterator[tuple[Frame, FrameScores]]:
        """Yield each scored frame of `example` with its errors, at each scale that it covers.

        Raises:
            EndostreamError: A network's result is not finite.
        """
        scales = list_scales(min(example.scale, self.sr.max_scale))
        # Pooling the largest output equals running the network at a smaller scale, and costs less.
        scale_groups = [scales] if self.sr.pools else [(scale,) for scale in scales]
        indices = self._select_frame_indices(example)
        # A run on a recording detects its field of view beforehand.
        fov_mask = FieldOfView.from_images(list(example.inputs)).create_mask(rim=False)
        self.enhance_step.fov_mask = None if fov_mask.all() else fov_mask
        for scale_group in scale_groups:
            for index in indices:
                frame = Frame(index, 0, example.inputs[index], reset=index == indices[0])
                _run_checked(self.sr_runners[scale_group[0]], frame)
                if index in example.ground_truths:
                    all_scores = self._score_frame(frame, example.ground_truths[index], scale_group)
                    yield from ((frame, scores) for scores in all_scores)

    def _select_frame_indices(self, example: Example) -> list[int]:
        """Return the indices of the scored frames, and of those that build up their state."""
        scored = example.ground_truths.keys()
        indices = list(range(max(scored) + 1))
        if isinstance(self.sr, SingleImageSRModel):
            # The only state is the estimate's moving average, which one preceding frame starts.
            return [index for index in indices if index in scored or index + 1 in scored]
        return indices

    def _score_frame(
        self, frame: Frame, ground_truth: RgbImage, scales: tuple[int, ...]
    ) -> Iterator[FrameScores]:
        pixels = frame.tensors.pixels
        log_errors = frame.tensors.log_error
        assert pixels is not None and log_errors is not None
        estimates = dict(zip(self.trust.scales, log_errors.split(1, dim=1), strict=True))
        # All scales are pooled first, because the enhance step may overwrite its input.
        outputs = _pool_to_scales(pixels, scales)
        targets = _pool_to_scales(convert_ground_truth(ground_truth, pixels), scales)
        for scale, output, target in zip(scales, outputs, targets, strict=True):
            unenhanced = BlockErrors(estimates[scale], compute_block_errors(output, target))
            tensors = FrameTensors(pixels=output, log_error=estimates[scale].clone())
            # The enhancer takes the smaller scales as later frames of one scene, so it reuses its
            # network's result. That depends on the low band, which all scales have in common.
            scaled_frame = Frame(
                frame.index, 0, frame.source, reset=scale == scales[0], scale=scale, tensors=tensors
            )
            enhanced = self._enhance_frame(scaled_frame, target)
            yield FrameScores(scale, unenhanced, enhanced)

    def _enhance_frame(self, frame: Frame, target: Tensor) -> BlockErrors | None:
        """Return the errors of `frame` after enhancement, or None if the enhancer is idle."""
        if not frame.reset:
            # The state of a full-resolution correction is valid for one scale only.
            expected_shape = self.enhance_step.create_initial_state(frame)["enhance_state"].shape
            frame.reset = self.enhance_runner.state["enhance_state"].shape != expected_shape
        _run_checked(self.enhance_runner, frame)
        correction = self.enhance_step.network.correction
        state = self.enhance_runner.state["enhance_state"]
        if correction.is_idle(state):
            return None
        assert frame.tensors.pixels is not None and frame.tensors.log_error is not None
        # The target gets the same correction, since the mask does not assess brightness.
        errors = compute_block_errors(frame.tensors.pixels, correction.apply_to(target, state))
        return BlockErrors(frame.tensors.log_error, errors)


def _pool_to_scales(pixels: Tensor, scales: tuple[int, ...]) -> list[Tensor]:
    """Return `pixels` at each of the descending `scales`, each pooled from the one before."""
    return list(accumulate(scales, pool_subpixels, initial=pixels))[1:]


def _run_checked(runner: StepRunner, frame: Frame) -> None:
    if run_stages([runner], frame).trust.fallback:
        raise EndostreamError("a network gave no finite result; these weights are unusable")
