"""The real-time form of the correction: the networks run on a low band, and give a tone map."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from stages.core.jit import can_use_kernels
from stages.enhance.correction import Correction, RetinexNetwork
from stages.enhance.decomposition import Compose
from stages.enhance.exposure_estimator import Exposure
from stages.enhance.frame_statistics import (
    UINT8_STEP,
    FrameStatistics,
    compute_frame_statistics,
    compute_low_band,
    mask_to_field_of_view,
)
from stages.enhance.kernels import map_tones
from stages.enhance.tone_mapping import ToneMapParams

# A change in log brightness of this size is followed at once, and a smaller one in part.
JUMP_LOG_CHANGE = 0.12
# Otherwise the parameters move only while the two outputs differ by more than the deadband. This
# hides the networks' jitter.
DEADBAND = 0.05
# The rate rises to FAST_SMOOTHING_RATE when log brightness changes by FADE_LOG_CHANGE a frame.
FAST_SMOOTHING_RATE = 0.8
FADE_LOG_CHANGE = 0.04
# An evaluation is reused for MAX_REUSE_FRAMES, or until log brightness changes by
# MAX_REUSE_LOG_CHANGE.
MAX_REUSE_FRAMES = 5
MAX_REUSE_LOG_CHANGE = 0.04


class Smoothing(NamedTuple):
    """How fast the active parameters follow their target. Each field is (batch, 1, 1, 1)."""

    jump: Tensor
    """The fraction of the way that is covered whatever the deadband."""
    rate: Tensor
    """The fraction of the way that is covered outside the deadband."""

    @classmethod
    def from_brightness_change(cls, brightness_change: Tensor, min_rate: float) -> "Smoothing":
        change = brightness_change.view(-1, 1, 1, 1)
        jump = (change / JUMP_LOG_CHANGE).clamp(max=1).square().square()
        rate = FAST_SMOOTHING_RATE * (change / FADE_LOG_CHANGE).square()
        return cls(jump, rate.clamp(min_rate, FAST_SMOOTHING_RATE) * (1 - jump) + jump)

    def compute_fraction(self, distance: Tensor) -> Tensor:
        """Return the fraction of the way for a result of `compute_output_distance`."""
        return self.jump + (self.rate - self.jump) * (distance / DEADBAND - 1).clamp(0, 1)


def compute_output_distance(active: ToneMapParams, desired: ToneMapParams, color: Tensor) -> Tensor:
    """Return the mean relative difference between two curves' outputs for the low band `color`."""
    distance = desired.log_gain - active.log_gain
    distance = distance + (desired.power - active.power) * (color + UINT8_STEP).log()
    mean_color = color.mean((1, 2, 3), keepdim=True) + UINT8_STEP / 9
    return (distance.abs() * color).mean((1, 2, 3), keepdim=True) / mean_color


class LowResolutionCorrection(Correction):
    """Evaluates the networks on some frames, and smooths their tone map over time.

    The state concatenates the active parameters, the target parameters, the log brightness of the
    previous frame and of the last evaluated frame, and the age of that evaluation (from 1).
    """

    has_lift: ClassVar[bool]
    min_smoothing_rate: ClassVar[float]
    """The fraction of the way to the target that a frame covers in steady light."""

    def __init__(self, compose: Compose, side: int) -> None:
        super().__init__(compose)
        self.side = side
        self.field_shapes = ToneMapParams.get_field_shapes(side, self.has_lift)
        self.param_count = sum(torch.Size(shape).numel() for shape in self.field_shapes)

    @abstractmethod
    def _estimate_target(
        self, statistics: FrameStatistics, network: RetinexNetwork, may_skip: bool
    ) -> Tensor:
        """Return the packed parameters for a frame alone."""

    @abstractmethod
    def _smooth_params(
        self, current: Tensor, target: Tensor, color: Tensor, smoothing: Smoothing
    ) -> Tensor:
        """Move the packed parameters `current` toward `target`, for the low band `color`."""

    def get_state_shape(self, pixels_shape: Sequence[int]) -> tuple[int, ...]:
        return pixels_shape[0], 2 * self.param_count + 3

    def compute_statistics(self, pixels: Tensor, white_level: int) -> FrameStatistics:
        return compute_frame_statistics(pixels, white_level, self.side)

    def get_network_input(self, statistics: FrameStatistics) -> tuple[Tensor, Tensor]:
        exposure = Exposure.from_statistics(statistics)
        color = exposure.normalize_exposure(statistics.color)
        peak = exposure.normalize_exposure(statistics.peak.amax(1, keepdim=True))
        return color, peak

    def compute_next_state(
        self,
        pixels: Tensor,
        white_level: int,
        state: Tensor,
        network: RetinexNetwork,
        may_skip: bool,
        fov_mask: Tensor | None,
    ) -> Tensor:
        current, target, previous_brightness, evaluated_brightness, age = state.split(
            [self.param_count, self.param_count, 1, 1, 1], dim=1
        )
        color = compute_low_band(pixels, white_level, self.side, 2)
        brightness = (color.mean((1, 2, 3))[:, None] + UINT8_STEP).log()
        is_steady = (brightness - evaluated_brightness).abs() < MAX_REUSE_LOG_CHANGE
        reuses_target = is_steady & (age > 0) & (age <= MAX_REUSE_FRAMES)
        if not (may_skip and reuses_target.all()):
            statistics = mask_to_field_of_view(
                self.compute_statistics(pixels, white_level), fov_mask
            )
            estimate = self._estimate_target(statistics, network, may_skip)
            target = torch.where(reuses_target, target, estimate)

        if not (may_skip and self.is_idle(torch.cat([current, target], dim=1))):
            brightness_change = torch.where(age > 0, (brightness - previous_brightness).abs(), 1)
            smoothing = Smoothing.from_brightness_change(brightness_change, self.min_smoothing_rate)
            current = self._smooth_params(current, target, color, smoothing)
        evaluated_brightness = torch.where(reuses_target, evaluated_brightness, brightness)
        age = torch.where(reuses_target, age, 0) + 1
        return torch.cat([current, target, brightness, evaluated_brightness, age], dim=1)

    def apply_to(self, pixels: Tensor, state: Tensor, strength: float = 1) -> Tensor:
        if can_use_kernels(pixels) and len(pixels) == 1:
            return self.enhance_frame(pixels.clone(), None, state, strength)[0]
        return self._get_active_params(state, strength).apply_tone_map(pixels)

    def enhance_frame(
        self, pixels: Tensor, log_error: Tensor | None, state: Tensor, strength: float
    ) -> tuple[Tensor, Tensor | None]:
        if not can_use_kernels(pixels):
            return super().enhance_frame(pixels, log_error, state, strength)
        params = self._get_active_params(state, strength)
        pixels = pixels.contiguous()
        log_error = (
            None if log_error is None else log_error.clone(memory_format=torch.contiguous_format)
        )
        curve = [value.item() for value in params.compute_curve()]
        map_tones(pixels, log_error, params.compute_maps(), curve)
        return pixels, log_error

    def reduce_noise(self, planes: Tensor, state: Tensor, strength: float = 1) -> Tensor:
        return self._get_active_params(state, strength).reduce_noise(planes)

    def is_idle(self, state: Tensor) -> Tensor:
        return state[:, : 2 * self.param_count : self.param_count].sum() == 0

    def unpack_params(self, packed: Tensor) -> ToneMapParams:
        """Split (batch, `param_count`) `packed` into fields."""
        return ToneMapParams.from_packed(packed, self.field_shapes)

    def _get_active_params(self, state: Tensor, strength: float) -> ToneMapParams:
        """Return the tone map that `state` applies, scaled by `strength`."""
        params = self.unpack_params(state[:, : self.param_count])
        return params._replace(amount=params.amount * strength)
