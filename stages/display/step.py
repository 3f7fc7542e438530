"""The display stage."""

import torch
from torch import Tensor

from stages.core.frame import Frame, OutsideReason
from stages.core.gain import compute_mean_gain, estimate_mean_level
from stages.core.image import RgbImage, as_tensor, tensor_to_chw_float
from stages.core.jit import can_use_kernels
from stages.core.step import Step, StepOutputs, Tensors
from stages.core.subpixel import get_center_subpixels
from stages.display.adjustment import adjust_pixels
from stages.display.border import ABOVE_WHITE, BorderDetector
from stages.display.kernels import adjust_pixels_fused, compute_structure_fused
from stages.display.shadows import MIN_LEVEL
from stages.display.structure import (
    Structure,
    compute_block_luma,
    compute_local_statistics,
    compute_structure,
    estimate_coring_threshold,
)


class Display(Step):
    """Lifts shadows and sharpens the field of view, and scales the error estimate to match."""

    name = "display"
    inputs = ("display_hull", "source_bytes", "pixels", "log_error", "mean_gain")
    outputs = ("display_hull", "pixels", "log_error", "mean_gain")
    state_keys = ("display_hull",)
    shadow_lift: Tensor
    sharpen: Tensor
    black_level: Tensor | None

    def __init__(
        self, shadow_lift: float, sharpen: float, fov_mask: RgbImage | None = None
    ) -> None:
        """Create the step.

        Args:
            shadow_lift: The setting, from 0 to 1.
            sharpen: The setting, from 0 to 1.
            fov_mask: A (height, width) mask that is 1 in the field of view. Without one of the
                frame's size, the border is detected in the frames.
        """
        super().__init__()
        self.is_sharpening = sharpen > 0
        # A compiler would specialize on a float, and so compile again for each slider position.
        self.register_buffer("shadow_lift", torch.tensor(float(shadow_lift)))
        self.register_buffer("sharpen", torch.tensor(float(sharpen)))
        black_level = None
        if fov_mask is not None:
            black_level = torch.where(as_tensor(fov_mask)[None, None] > 0, 0, ABOVE_WHITE)
        self.register_buffer("black_level", black_level)
        self.border_detector = BorderDetector()

    def prepare_frame(self, frame: Frame) -> None:
        frame.trust.mark_outside(OutsideReason.DISPLAY_CONTROL)

    def create_initial_state(self, frame: Frame) -> Tensors:
        return {"display_hull": self.border_detector.create_empty_hull()}

    def forward(
        self,
        display_hull: Tensor,
        source_bytes: Tensor | None = None,
        pixels: Tensor | None = None,
        log_error: Tensor | None = None,
        mean_gain: Tensor | None = None,
    ) -> StepOutputs:
        if pixels is None:
            assert source_bytes is not None
            pixels = tensor_to_chw_float(source_bytes[None])[:, :, None]
        planes = get_center_subpixels(pixels)
        black_level = self.black_level
        if black_level is None or black_level.shape[-2:] != planes.shape[-2:]:
            black_level, display_hull = self.border_detector(planes, display_hull)
        structure = self._analyze_structure(pixels, black_level) if self.is_sharpening else None
        adjust = adjust_pixels_fused if can_use_kernels(pixels) else adjust_pixels
        adjusted = adjust(pixels, black_level, self.shadow_lift, structure)
        if log_error is not None:
            # The mask refers to errors in the output, and both controls amplify them.
            error_gain = _compute_factors(planes, get_center_subpixels(adjusted)).square_()
            if structure is not None:
                error_gain *= structure.error_gain
            log_error = error_gain.log_().add_(log_error)
        return {
            "display_hull": display_hull,
            "source_bytes": None,
            "pixels": adjusted,
            "log_error": log_error,
            "mean_gain": compute_mean_gain(estimate_mean_level(pixels), adjusted, mean_gain),
        }

    def _analyze_structure(self, pixels: Tensor, black_level: Tensor) -> Structure:
        luma = compute_block_luma(pixels)
        statistics = compute_local_statistics(luma)
        threshold = estimate_coring_threshold(luma, statistics, black_level)
        compute = compute_structure_fused if can_use_kernels(pixels) else compute_structure
        return compute(statistics, black_level, threshold, self.sharpen)


def warm_up_kernels() -> None:
    """Compile or load the CPU kernels, so that the first adjusted frame is not delayed."""
    step = Display(shadow_lift=1, sharpen=1)
    with torch.inference_mode():
        step(step.border_detector.create_empty_hull(), pixels=torch.zeros(1, 3, 1, 8, 8))


def _compute_factors(planes: Tensor, adjusted_planes: Tensor) -> Tensor:
    """Return the factor that turned each pixel of RGB `planes` into that of `adjusted_planes`."""
    # All channels have the same factor, and red is the brightest in tissue.
    return adjusted_planes[:, :1].clamp(min=MIN_LEVEL).div_(planes[:, :1].clamp(min=MIN_LEVEL))
