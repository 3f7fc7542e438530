"""Checking an accelerated back end against eager float32 before it is used."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pipeline.chain.builder import build_stages
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import create_plan
from pipeline.config.settings import Settings
from pipeline.config.stage_registry import FILTER_STAGES, NETWORK_STAGES
from stages.backends.backend import Backend
from stages.backends.step_runner import StepRunner
from stages.core.frame import Frame, FrameTensors
from stages.core.image import to_chw_float
from stages.core.stage import run_stages
from stages.core.subpixel import to_subpixel
from stages.data.synthetic import generate_scene
from stages.draw.step import Draw
from stages.metrics.psnr import mse_to_psnr
from stages.utils.errors import EndostreamError, format_error

MIN_PIXEL_DB = 45
MAX_LOG_ERROR_BIAS = 0.05  # About 0.2 dB. A bias moves the mask's effective threshold.
MAX_LOG_ERROR_SHIFT = 0.15  # Rounding to int8 adds unbiased noise of up to a third of this.
DEFAULT_CLIP_SIZE = (64, 48)

log = logging.getLogger("endostream")


@dataclass(frozen=True)
class ParityResult:
    """Agreement with eager float32 in the worst frame of a short moving clip, half of it dark."""

    pixel_db: float
    log_error_shift: float
    """The mean absolute difference of the error estimates."""
    log_error_bias: float
    """The magnitude of their mean difference."""

    @property
    def error_message(self) -> str | None:
        """Why the back end fails the check, or None if it passes."""
        if self.pixel_db < MIN_PIXEL_DB:
            return f"agrees with float32 only to {self.pixel_db:.0f} dB"
        if self.log_error_shift > MAX_LOG_ERROR_SHIFT or self.log_error_bias > MAX_LOG_ERROR_BIAS:
            return "shifts the error estimate"
        return None


def select_verified_backend(
    settings: Settings, models: ModelStore, size: tuple[int, int] = DEFAULT_CLIP_SIZE
) -> Settings:
    """Return `settings` with an explicit device and the fastest back end that passes the check."""
    backend = Backend.from_name(settings.backend, settings.device)
    while backend.name != "eager":
        parity_error = _find_parity_error(apply_backend(settings, backend), models, size)
        if not parity_error:
            break
        log.warning(
            "The %s back end %s, so this run uses %s.", backend, parity_error, backend.fallback.name
        )
        backend = backend.fallback
    return apply_backend(settings, backend)


def apply_backend(settings: Settings, backend: Backend) -> Settings:
    """Return a copy of `settings` that names `backend` and its device."""
    return settings.model_copy(update={"backend": backend.name, "device": str(backend.device)})


def _find_parity_error(settings: Settings, models: ModelStore, size: tuple[int, int]) -> str | None:
    try:
        return measure_parity(settings, models, size).error_message
    except EndostreamError:
        raise
    except Exception as error:  # Compilers raise errors of every kind.
        return f"failed ({format_error(error)})"


def measure_parity(
    settings: Settings, models: ModelStore, size: tuple[int, int] = DEFAULT_CLIP_SIZE
) -> ParityResult:
    """Compare the back end of `settings` with eager float32 on a generated clip.

    A back end that compiles is checked at `size`, so the run finds the code in its cache. The
    others get a small clip, which takes less time than caching their result would save.
    """
    plan = create_plan(settings, models, masking=False)
    size = size if plan.backend.requires_compilation else DEFAULT_CLIP_SIZE
    eager_settings = apply_backend(settings, Backend("eager", plan.backend.device))
    expected = _run_clip(create_plan(eager_settings, models, masking=False), models, size)
    actual = _run_clip(plan, models, size)
    errors = []
    shifts = []
    biases = []
    for (outputs, estimate), (references, reference_estimate) in zip(actual, expected, strict=True):
        errors += [(a - b).square().mean().item() for a, b in zip(outputs, references, strict=True)]
        difference = estimate - reference_estimate
        shifts.append(difference.abs().mean().nan_to_num(1).item())
        biases.append(difference.mean().abs().nan_to_num(1).item())
    return ParityResult(mse_to_psnr(np.nan_to_num(errors, nan=1).max()), max(shifts), max(biases))


def _run_clip(
    plan: PipelinePlan, models: ModelStore, size: tuple[int, int]
) -> list[tuple[list[Tensor], Tensor]]:
    """Return each frame's images and masks, in RGB and in YUV, and its error estimate."""
    networks = build_stages(plan, models, NETWORK_STAGES)
    filter_stages = build_stages(plan, models, FILTER_STAGES)
    draws = [
        StepRunner([Draw(plan.settings.overlay, yuv, plan.settings.overlay_options)], plan.backend)
        for yuv in (False, True)
    ]
    outputs = []
    # A real block near the threshold may fall on either side, so draw gets synthetic errors.
    synthetic_log_error = (
        torch.randn(1, 1, *size[::-1], generator=torch.Generator().manual_seed(0)) - 1.5
    )
    for index, image in enumerate(generate_scene(*size, 4, noise=3)):
        frame = run_stages(networks, Frame(index, 0, image // (1 if index < 2 else 3)))
        estimate = (
            torch.zeros(1) if frame.tensors.log_error is None else frame.tensors.log_error.cpu()
        )
        if frame.tensors.log_error is not None:
            frame.tensors.log_error = synthetic_log_error
            frame.trust.threshold = 0.0
        pixels = (
            to_subpixel(to_chw_float(frame.source[None]), 1)
            if frame.tensors.pixels is None
            else frame.tensors.pixels
        )
        tensors = [torch.tensor(float(frame.trust.fallback))]
        for draw in draws:
            draw_inputs = replace(frame.tensors, pixels=pixels.clone())
            drawn = run_stages([draw], replace(frame, tensors=draw_inputs)).tensors
            assert drawn.image is not None
            tensors.append(drawn.image.cpu() / 255)
            tensors += [] if drawn.block_mask is None else [drawn.block_mask.cpu().float()]
        # A filter amplifies small differences, so it gets the same pixels on both back ends.
        for filter_stage in filter_stages:
            filter_inputs = FrameTensors(pixels=to_subpixel(to_chw_float(image[None]), 1))
            filter_frame = Frame(index, 0, image, tensors=filter_inputs)
            filtered = run_stages([filter_stage], filter_frame).tensors
            tensors += [] if filtered.pixels is None else [filtered.pixels.cpu()]
        outputs.append((tensors, estimate))
    return outputs
