"""The interface that the sr stage requires of a model."""

import torch
from torch import Tensor

from stages.core.network import Network
from stages.core.subpixel import SCALES
from stages.sr.estimator import DegradationEstimator
from stages.utils.config import Config
from stages.utils.errors import InputError


class SRModel(Network):
    """A model that maps `(frame, state, scale)` to `(pixels, features, state)`.

    `frame` is (batch, 3, height, width) in [0, 1], and `pixels` is in the sub-pixel layout, (batch,
    3, scale * scale, height, width). `features` is (batch, feature_width, height, width), with
    sides divided by `stride` and rounded up, and is the error network's input.
    """

    kind = "sr"
    feature_width: int
    stride = 1
    """The side of the cell of input pixels that one position of `features` describes."""
    pools = True
    """Whether the output at each smaller scale is the average-pooled largest output."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.estimator: DegradationEstimator | None = None
        """Selects among the weight sets, if the model has any."""

    @property
    def max_scale(self) -> int:
        """The largest scale, at which one position of `features` yields 4x4 output pixels."""
        return SCALES[0] // self.stride

    def require_full_scale(self, purpose: str) -> None:
        """Raise InputError, which names `purpose`, unless the model supports the largest scale."""
        if self.max_scale < SCALES[0]:
            raise InputError(
                f"{purpose} needs a model that enlarges {SCALES[0]} times, but this one has "
                f"stride = {self.stride} and enlarges {self.max_scale} times"
            )

    def create_initial_state(self, batch: int, height: int, width: int) -> Tensor:
        """Return the initial state, which represents no previous frame."""
        raise NotImplementedError


class SingleImageSRModel(SRModel):
    """A non-recurrent model. Its state only signals whether the output was finite."""

    def create_initial_state(self, batch: int, height: int, width: int) -> Tensor:
        return torch.zeros(batch, 1, 1, 1, device=next(self.parameters()).device)

    def forward(self, frame: Tensor, state: Tensor, scale: int = 4) -> tuple[Tensor, ...]:
        pixels, features = self.upscale_frame(frame, scale)
        return pixels, features, pixels.flatten(1).mean(1).view(-1, 1, 1, 1)

    def upscale_frame(self, frame: Tensor, scale: int) -> tuple[Tensor, Tensor]:
        """Return the `(pixels, features)` of `frame` at `scale`."""
        raise NotImplementedError
