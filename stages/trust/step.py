"""The trust stage."""

import torch
from torch import Tensor

from stages.analysis.field_tracker import FieldTracker
from stages.core.frame import Frame, Status
from stages.core.image import RgbImage
from stages.core.specialization import SpecializedNetwork
from stages.core.stage import StageState
from stages.core.step import Step, StepOutputs, Tensors
from stages.core.subpixel import get_scale
from stages.trust.network import ErrorNetwork
from stages.trust.risk_control import RiskControl

# The weight of a block's previous estimate in the moving average, while the estimate is constant.
EMA_DECAY = 0.85
# The change in log error at which that weight reaches zero.
MAX_SMOOTHED_CHANGE = 1.2
# The state is the estimate minus this offset, so a zero state is too far from any estimate to
# receive weight.
STATE_OFFSET = 20.0


class EstimateError(Step):
    """Estimates each block's error. Given a `RiskControl`, also sets threshold and status.

    Args:
        all_scales: Whether `log_error` has a plane for each of `network.scales`, as calibration
            needs, instead of only the plane for the scale of `pixels`.
        known_fov_mask: A recording's field of view, as `FieldTracker` takes it.
    """

    name = "trust"
    inputs = ("pixels", "features", "fov_mask", "trust_state")
    outputs = ("log_error", "trust_state")
    state_keys = ("trust_state",)

    def __init__(
        self,
        network: ErrorNetwork,
        risk_control: RiskControl | None,
        all_scales: bool = False,
        known_fov_mask: RgbImage | None = None,
    ) -> None:
        super().__init__()
        self.specialized = SpecializedNetwork(network)
        self.network = self.specialized.network
        self.risk_control = risk_control
        self.all_scales = all_scales
        self.field_tracker = FieldTracker(known_fov_mask)
        self.monitor = risk_control.calibration.create_monitor() if risk_control else None

    def prepare_frame(self, frame: Frame) -> None:
        self.specialized.select_mixture(frame.mixture)
        fov_mask = self.field_tracker.update_mask(frame.source, frame.reset)
        frame.tensors.fov_mask = torch.from_numpy(fov_mask)
        if self.risk_control and self.monitor:
            assessment = self.monitor.assess_frame(frame, fov_mask)
            trust = frame.trust
            trust.threshold, trust.reason = self.risk_control.select_threshold(
                frame.scale, assessment
            )
            trust.status = Status.OUTSIDE if trust.reason else Status.CALIBRATED

    def get_host_state(self) -> StageState:
        return self.field_tracker.state_dict() | (self.monitor.state_dict() if self.monitor else {})

    def load_host_state(self, saved: StageState) -> None:
        self.field_tracker.load_state_dict(saved)
        if self.monitor:
            self.monitor.load_state_dict(saved)

    def create_initial_state(self, frame: Frame) -> Tensors:
        return {"trust_state": torch.zeros(1, 1, *frame.source.shape[:2])}

    def forward(
        self, pixels: Tensor, features: Tensor, fov_mask: Tensor, trust_state: Tensor
    ) -> StepOutputs:
        scale = None if self.all_scales else get_scale(pixels)
        estimate = self.network.estimate_frame(features, pixels.shape[-2:], scale)
        if self.network.config.frame_offset:
            estimate = estimate + self.network.compute_frame_offsets(features, fov_mask, scale)
        # The moving average stops noise from making the mask flicker. A large change, such as a
        # new specular highlight, bypasses it.
        change = trust_state + STATE_OFFSET - estimate.contiguous()
        decay = (EMA_DECAY * (1 - (change / MAX_SMOOTHED_CHANGE).square())).clamp(min=0)
        estimate = (change * decay).add_(estimate)
        return {"log_error": estimate, "trust_state": estimate - STATE_OFFSET, "features": None}
