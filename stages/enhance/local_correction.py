"""The correction that also lifts the dark regions of a frame."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.enhance.correction import RetinexNetwork, RetinexOutput
from stages.enhance.decomposition import Compose
from stages.enhance.frame_statistics import UINT8_STEP, FrameStatistics
from stages.enhance.local_estimator import LocalEstimator
from stages.enhance.low_resolution import (
    LowResolutionCorrection,
    Smoothing,
    compute_output_distance,
)
from stages.enhance.tone_mapping import ToneMapParams

# A correction whose target is the identity ends when it changes brightness by less than this.
MIN_VISIBLE_CHANGE = 0.004
LIFT_SMOOTHING_RATE = 0.1
# The classifier is undecided on slightly dark video, so the curve needs a wider deadband.
CURVE_DEADBAND_FACTOR = 2
# The fields of each group approach their target at one rate.
SMOOTHING_GROUPS = (
    ("power", "toe", "log_white", "log_gain"),
    ("log_lift",),
    ("gates", "limits", "black"),
)


class LocalCorrection(LowResolutionCorrection):
    """A tone map's `amount` is 0 if its other parameters are the identity, and otherwise 1."""

    has_lift = True
    min_smoothing_rate = 0.02
    identity: Tensor
    """The packed parameters of the identity, where `is_arbitrary` is false."""
    is_arbitrary: Tensor
    group_masks: Tensor
    """(3, parameters): 1 for the members of each of `SMOOTHING_GROUPS`."""

    def __init__(self, compose: Compose, side: int) -> None:
        super().__init__(compose, side)
        self.estimator = LocalEstimator()
        masks = [self._pack_fields(dict.fromkeys(names, 1)) for names in SMOOTHING_GROUPS]
        is_arbitrary = self._pack_fields(dict.fromkeys(("toe", "limits", "black"), 1)) > 0
        self.register_buffer("identity", self._pack_fields({"power": 1}), persistent=False)
        self.register_buffer("is_arbitrary", is_arbitrary, persistent=False)
        self.register_buffer("group_masks", torch.cat(masks), persistent=False)

    def get_network_input(self, statistics: FrameStatistics) -> tuple[Tensor, Tensor]:
        # Light varies slowly, so QRNet needs fewer cells than the border does.
        color = F.avg_pool2d(statistics.color, 2)
        peak = F.max_pool2d(statistics.peak.amax(1, keepdim=True), 2)
        white = peak.amax((2, 3), keepdim=True).clamp(min=UINT8_STEP)
        return color / white, peak / white

    def compute_log_gain_map(self, output: RetinexOutput) -> Tensor:
        """Return the (batch, 3, side, side) log gains that QRNet's `output` stands for."""
        change = self.compose(output.after) - self.compose(output.before)
        # Smoothing the gains keeps them from adding texture to the tissue.
        return self._upsample_cells(F.avg_pool2d(change, 3, 1, 1, count_include_pad=False))

    def estimate_params(
        self, statistics: FrameStatistics, output: RetinexOutput, is_known_dark: bool = False
    ) -> ToneMapParams:
        """Return what `LocalEstimator` does for `statistics` and QRNet's `output`."""
        pair = self._upsample_cells(output.after)
        return self.estimator(statistics, pair, self.compute_log_gain_map(output), is_known_dark)

    def _upsample_cells(self, planes: Tensor) -> Tensor:
        return F.interpolate(planes, (self.side, self.side), mode="bilinear")

    def _estimate_target(
        self, statistics: FrameStatistics, network: RetinexNetwork, may_skip: bool
    ) -> Tensor:
        return self.estimate_params(statistics, network(statistics)).to_packed()

    def _smooth_params(
        self, current: Tensor, target: Tensor, color: Tensor, smoothing: Smoothing
    ) -> Tensor:
        was_active = current[:, :1] > 0
        identity = torch.where(self.is_arbitrary, target, self.identity)
        current = torch.where(was_active, current, identity)
        active = self.unpack_params(current)
        desired = self.unpack_params(target)
        assert active.log_lift is not None and desired.log_lift is not None
        curve_distance = compute_output_distance(active, desired, color)
        lift_distance = (desired.log_lift - active.log_lift).abs().mean((2, 3), keepdim=True)
        distances = torch.cat([curve_distance / CURVE_DEADBAND_FACTOR, lift_distance], 1)
        # A moving scene changes its brightness, but that says little about the light's direction.
        lift_rate = smoothing.jump + (1 - smoothing.jump) * LIFT_SMOOTHING_RATE
        rates = torch.cat([smoothing.rate, lift_rate], 1)
        fractions = smoothing._replace(rate=rates).compute_fraction(distances)
        # The identity has no deadband, so that well-lit frames and regions come out unchanged.
        strengths = torch.cat([desired.amount, desired.log_lift.amax((2, 3), keepdim=True)], 1)
        fractions = torch.where(strengths > 0, fractions, rates)
        fractions = torch.cat([fractions, smoothing.rate], 1).flatten(1)
        smoothed = current.lerp(target, fractions @ self.group_masks)

        remainder = (distances.sum(1, keepdim=True) * (1 - smoothing.jump)).flatten(1)
        is_fading = was_active & (remainder > MIN_VISIBLE_CHANGE)
        amount = torch.maximum(target[:, :1], is_fading.float())
        return torch.cat([amount, smoothed[:, 1:]], 1)

    def _pack_fields(self, values: dict[str, float]) -> Tensor:
        """Return packed parameters in which each field has its entry of `values`, or else 0."""
        fields = zip(ToneMapParams._fields, self.field_shapes, strict=True)
        parts = (torch.full((1, *shape), float(values.get(name, 0))) for name, shape in fields)
        return ToneMapParams(*parts).to_packed()
