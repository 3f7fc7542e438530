"""The sr stage."""

from torch import Tensor

from stages.core.frame import Frame
from stages.core.image import tensor_to_chw_float
from stages.core.specialization import SpecializedNetwork
from stages.core.stage import StageState
from stages.core.step import Step, StepOutputs, Tensors
from stages.core.subpixel import SCALES, list_scales
from stages.sr.model import SRModel
from stages.sr.selector import WeightSetSelector
from stages.utils.errors import InputError

MAX_AUTO_SHORT_SIDE = 2304
MAX_AUTO_LONG_SIDE = 3840
MAX_OUTPUT_PIXELS = 8192 * 4352  # The largest frame size that H.264 specifies.


def select_auto_scale(width: int, height: int, max_scale: int = SCALES[0]) -> int:
    """Return the largest scale whose output fits 3840x2304 in either orientation, or else 1."""
    short_side, long_side = sorted((width, height))
    for scale in list_scales(max_scale):
        if short_side * scale <= MAX_AUTO_SHORT_SIDE and long_side * scale <= MAX_AUTO_LONG_SIDE:
            return scale
    return 1


class SuperResolve(Step):
    """Upscales the source by `scale`, or by `select_auto_scale` up to the model's limit.

    Args:
        may_switch: Whether the weight set may change while the frame size stays the same.
    """

    name = "sr"
    inputs = ("source_bytes", "sr_state")
    outputs = ("pixels", "features", "sr_state")
    state_keys = ("sr_state",)

    def __init__(self, network: SRModel, scale: int | None, may_switch: bool = True) -> None:
        super().__init__()
        self.specialized = SpecializedNetwork(network)
        self.network = self.specialized.network
        estimator = network.estimator
        self.selector = WeightSetSelector(estimator, may_switch) if estimator else None
        self.scale = scale

    def prepare_frame(self, frame: Frame) -> None:
        height, width, _ = frame.source.shape
        frame.scale = self._resolve_scale(width, height)
        if width * height * frame.scale**2 > MAX_OUTPUT_PIXELS:
            raise InputError(
                f"{width}x{height} at {frame.scale}x is over the output limit, the area of "
                "8192x4352; use a smaller --scale, or --crop"
            )
        if self.selector:
            frame.mixture = self.selector.update_mixture(frame.source, frame.reset)
            self.specialized.select_mixture(frame.mixture)

    def get_host_state(self) -> StageState:
        return self.selector.state_dict() if self.selector else {}

    def load_host_state(self, saved: StageState) -> None:
        if self.selector:
            self.selector.load_state_dict(saved)

    def create_initial_state(self, frame: Frame) -> Tensors:
        return {"sr_state": self.network.create_initial_state(1, *frame.source.shape[:2])}

    def forward(self, source_bytes: Tensor, sr_state: Tensor) -> StepOutputs:
        height, width, _ = source_bytes.shape
        planes = tensor_to_chw_float(source_bytes[None])
        pixels, features, state = self.network(planes, sr_state, self._resolve_scale(width, height))
        return {"pixels": pixels, "features": features, "sr_state": state, "source_bytes": None}

    def _resolve_scale(self, width: int, height: int) -> int:
        return self.scale or select_auto_scale(width, height, self.network.max_scale)
