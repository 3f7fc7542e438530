"""The enhance stage."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.core.frame import Frame
from stages.core.gain import compute_mean_gain, estimate_mean_level
from stages.core.image import RgbImage, as_tensor, tensor_to_chw_float
from stages.core.jit import can_use_kernels
from stages.core.step import Step, StepOutputs, Tensors
from stages.enhance.network import QRNet

FOV_GRID_SIZE = 24  # The side of the downsampled field-of-view mask, `enhance_field`, in cells.


class Enhance(Step):
    """Applies the low-light correction, and scales the error estimate by its gain."""

    name = "enhance"
    inputs = ("enhance_state", "enhance_field", "source_bytes", "pixels", "log_error")
    outputs: tuple[str, ...] = ("enhance_state", "pixels", "log_error", "mean_gain")
    state_keys = ("enhance_state", "enhance_field")

    def __init__(
        self,
        network: QRNet,
        may_skip: bool = False,
        strength: float = 1,
        fov_mask: RgbImage | None = None,
        preserves_input: bool = False,
    ) -> None:
        """Create the step.

        Args:
            may_skip: Whether `forward` may branch on values, to reuse estimates and to leave
                well-lit frames untouched.
            strength: The fraction of the correction to apply, from 0 to 1.
            fov_mask: A (height, width) mask that is 1 in the field of view.
            preserves_input: Whether the input `pixels` must not be overwritten.
        """
        super().__init__()
        self.network = network
        self.may_skip = may_skip
        self.strength = strength
        self.fov_mask = fov_mask
        self.preserves_input = preserves_input

    def create_initial_state(self, frame: Frame) -> Tensors:
        pixels_shape = (1, 3, frame.scale**2, *frame.source.shape[:2])
        state = {"enhance_state": self.network.create_initial_state(pixels_shape)}
        if self.fov_mask is not None and self.fov_mask.shape == pixels_shape[-2:]:
            # Max pooling includes every cell that overlaps the field of view.
            fov_mask = as_tensor(self.fov_mask)[None, None].float()
            state["enhance_field"] = F.adaptive_max_pool2d(fov_mask, FOV_GRID_SIZE)
        return state

    def forward(
        self,
        enhance_state: Tensor,
        source_bytes: Tensor | None = None,
        pixels: Tensor | None = None,
        log_error: Tensor | None = None,
        enhance_field: Tensor | None = None,
    ) -> StepOutputs:
        state = self._compute_state(enhance_state, source_bytes, pixels, enhance_field)
        return {"enhance_state": state, **self.apply_state(state, source_bytes, pixels, log_error)}

    def apply_state(
        self,
        state: Tensor,
        source_bytes: Tensor | None = None,
        pixels: Tensor | None = None,
        log_error: Tensor | None = None,
    ) -> StepOutputs:
        """Return the outputs other than `enhance_state`, for the frame that gave `state`."""
        correction = self.network.correction
        if self.may_skip and correction.is_idle(state):
            return {}
        # This precedes `enhance_frame`, which may overwrite `pixels`.
        input_level = estimate_mean_level(*_select_input(source_bytes, pixels))
        if pixels is None:
            assert source_bytes is not None
            planes = tensor_to_chw_float(source_bytes[None])
            pixels = correction.reduce_noise(planes, state, self.strength)[:, :, None]
        elif self.preserves_input and can_use_kernels(pixels):
            pixels = pixels.clone(memory_format=torch.contiguous_format)
        pixels, log_error = correction.enhance_frame(pixels, log_error, state, self.strength)
        return {
            "source_bytes": None,
            "pixels": pixels,
            "log_error": log_error,
            "mean_gain": compute_mean_gain(input_level, pixels),
        }

    def _compute_state(
        self,
        state: Tensor,
        source_bytes: Tensor | None,
        pixels: Tensor | None,
        fov_mask: Tensor | None,
    ) -> Tensor:
        input_pixels, white_level = _select_input(source_bytes, pixels)
        return self.network.correction.compute_next_state(
            input_pixels, white_level, state, self.network, self.may_skip, fov_mask
        )


class TrackExposure(Enhance):
    """Updates the enhancer's state for the viewer's branch, and changes no pixel."""

    name = "view"
    outputs = ("enhance_state",)

    def forward(
        self,
        enhance_state: Tensor,
        source_bytes: Tensor | None = None,
        pixels: Tensor | None = None,
        log_error: Tensor | None = None,
        enhance_field: Tensor | None = None,
    ) -> StepOutputs:
        state = self._compute_state(enhance_state, source_bytes, pixels, enhance_field)
        # The runner would replace the frame of every output if this state were not finite.
        return {"enhance_state": torch.where(state.isfinite().all(), state, 0)}


def _select_input(source_bytes: Tensor | None, pixels: Tensor | None) -> tuple[Tensor, int]:
    """Return the frame in the sub-pixel layout, and the value of white in it."""
    if pixels is not None:
        return pixels, 1
    assert source_bytes is not None
    return source_bytes.movedim(-1, 0)[None, :, None], 255
