"""Running clips through the pipeline, and pairing each frame's mask with its actual errors."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pipeline.chain.local_pipeline import LocalPipeline
from pipeline.chain.model_selection import match_user_files
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import load_risk_control
from pipeline.chain.resolver import resolve_plan
from pipeline.config.settings import Settings
from stages.analysis.field_tracker import detect_fov_mask
from stages.backends.step_runner import StepRunner
from stages.core.frame import Frame, FrameTensors
from stages.core.image import RgbImage
from stages.core.rendered_frame import Result
from stages.core.stage import Stage
from stages.core.subpixel import convert_ground_truth, to_rgb_image
from stages.data.clips import Clip
from stages.data.degradations import downscale_clip
from stages.trust.calibration import Assessment
from stages.utils.errors import EndostreamError


@dataclass(frozen=True)
class MaskSample:
    """One frame. The arrays are (height, width), at the input's size."""

    result: Result
    assessment: Assessment
    is_initial: bool
    estimate: NDArray[np.float32]
    """Each block's estimated log error as it is thresholded, and -inf in the detected border."""
    unenhanced_estimate: NDArray[np.float32]
    """The same, before the enhancer's gain."""
    errors: NDArray[np.float32]
    """Each block's mean squared error."""


class _TensorRecorder(Stage):
    """Retains what the following stages overwrite or free."""

    name = "record"
    tensors = FrameTensors()

    def process(self, frame: Frame) -> None:
        self.tensors = FrameTensors(**frame.tensors.to_dict())


def resolve_benchmark_plan(settings: Settings, models: ModelStore) -> PipelinePlan:
    """Return a plan with a fixed scale, whose output can be compared with a ground truth."""
    settings = match_user_files(settings, models)
    sr = models.load_sr(PipelinePlan(settings=settings).sr_model_name)
    scale = sr.max_scale if settings.scale == "auto" else settings.scale
    overrides = {"sr": True, "nbi": False, "overlay": False, "side_by_side": False, "crop": None}
    return resolve_plan(settings.model_copy(update=overrides | {"scale": scale}), models)


class MaskRunner:
    """Runs a plan that has a mask."""

    def __init__(self, plan: PipelinePlan, models: ModelStore) -> None:
        plan.require_error_network()
        risk_control = load_risk_control(plan, models)
        assert risk_control
        self.risk_control = risk_control
        self.plan = plan
        self.models = models
        self.recorders = {"enhance": _TensorRecorder(), "draw": _TensorRecorder()}
        self.pipeline = LocalPipeline(plan, models, self.recorders)
        self.monitor = risk_control.calibration.create_monitor()

    def run_clip(self, inputs: Clip, ground_truths: Clip) -> Iterator[MaskSample]:
        """Yield a sample for each frame of `inputs`, starting from an empty state."""
        for index, (image, ground_truth) in enumerate(zip(inputs, ground_truths, strict=True)):
            frame = Frame(index, 0, image, reset=index == 0)
            result = self.pipeline.process(frame).result
            unenhanced, final = (recorder.tensors for recorder in self.recorders.values())
            if final.pixels is None or final.fov_mask is None:
                raise EndostreamError("a network gave no finite result; these weights are unusable")
            fov_mask = final.fov_mask.cpu().numpy()
            target = self._prepare_target(ground_truth, final.pixels)
            yield MaskSample(
                result,
                self.monitor.assess_frame(frame, fov_mask),
                frame.reset,
                _extract_estimate(final, fov_mask),
                _extract_estimate(unenhanced, fov_mask),
                compute_image_block_errors(result.frame, target, frame.scale).numpy(),
            )

    @torch.no_grad()
    def _prepare_target(self, ground_truth: RgbImage, pixels: Tensor) -> RgbImage:
        """Give `ground_truth` the frame's enhancement, since the mask does not assess that."""
        settings = self.plan.settings
        if not settings.enhancing:
            return ground_truth
        runners = (stage for stage in self.pipeline.stages if isinstance(stage, StepRunner))
        state = next(runner.state for runner in runners if "enhance_state" in runner.state)
        enhancer = self.models.load_enhancer(settings.enhance_model, self.plan.backend)
        if enhancer.correction.is_idle(state["enhance_state"]):
            return ground_truth
        target = convert_ground_truth(ground_truth, pixels)
        return to_rgb_image(
            enhancer.correction.apply_to(target, state["enhance_state"], settings.strength)
        )


def detect_scored_region(scene: Clip) -> NDArray[np.bool_]:
    """Return the field of view of the undegraded `scene`, at a quarter of its size.

    Failures count wherever this is true, even if a run takes the block for border.
    """
    return detect_fov_mask(downscale_clip(scene.max(0, keepdims=True))[0])


def compute_image_block_errors(image: RgbImage, ground_truth: RgbImage, scale: int) -> Tensor:
    """Return what `compute_block_errors` does, as (height, width), directly from uint8 images.

    This avoids converting both images to the sub-pixel layout. The sums are exact in float32.
    """
    squares = torch.from_numpy(cv2.absdiff(image, ground_truth)).float().square_()
    row_sums = squares.unflatten(0, (-1, scale)).sum(1)
    block_sums = row_sums.reshape(len(row_sums), -1, 3 * scale).sum(2)
    return block_sums / (3 * scale**2) / 255**2


def _extract_estimate(tensors: FrameTensors, fov_mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    assert tensors.log_error is not None
    return np.where(fov_mask, tensors.log_error[0, 0].cpu().numpy(), np.float32(-np.inf))
