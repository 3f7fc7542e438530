"""BasicVSR without its backward branch: flow, warped state, residual trunk, pixel shuffle."""

from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from stages.core.ops import is_eager_on_cpu
from stages.core.quantization import (
    ACTIVATION_MAX,
    QUANT_SCALE,
    ZERO_POINT,
    QuantizedConv2d,
)
from stages.core.subpixel import (
    fold_cells,
)
from stages.sr.estimator import DegradationEstimator
from stages.sr.flow import PyramidFlow, warp_planes
from stages.sr.model import SRModel
from stages.sr.upsamplers import DirectUpsampler, StagedUpsampler, create_conv3x3, project_to_planes
from stages.utils.config import Config


class SRConfig(Config):
    """The hyperparameters of `SRNetwork`. Field names and order are part of the fingerprint."""

    width: int = Field(ge=4, le=256)
    blocks: int = Field(ge=1, le=64)
    block_width: int = Field(ge=4, le=512)
    state_width: int = Field(ge=0, le=256)
    flow: Literal["lucas-kanade", "spynet"]
    upsampler: Literal["direct", "staged"]
    eight_bit: bool = False
    """Whether the trunk's activations are quantized to uint8."""
    weight_sets: tuple[str, ...] = Field((), max_length=16)
    """The classes of degradation that each have a weight set."""
    stateless_sets: tuple[str, ...] = ()
    """The sets that carry no state from frame to frame."""
    shared_blocks: bool = False
    """Whether the sets share the residual blocks' kernels, which keeps a large file small."""
    stride: Literal[1, 2] = 1
    """With 2, the trunk runs on 2x2 cells of pixels at a quarter of the cost, up to scale 2."""

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.state_width > self.width:
            raise ValueError("state_width cannot exceed width")
        if self.stride > 1 and self.upsampler != "direct":
            raise ValueError(f"stride = {self.stride} needs the direct upsampler")
        if self.eight_bit and self.upsampler != "direct":
            raise ValueError("eight_bit needs the direct upsampler")
        if len(set(self.weight_sets)) < len(self.weight_sets):
            raise ValueError(f"weight_sets = {self.weight_sets} names a class twice")
        if unknown_names := set(self.stateless_sets) - set(self.weight_sets):
            raise ValueError(f"stateless_sets has {min(unknown_names)!r}, but weight_sets does not")
        return self


class ResidualBlock(nn.Module):
    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.first = create_conv3x3(width, hidden_width)
        self.second = create_conv3x3(hidden_width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class QuantizedResidualBlock(nn.Module):
    """A residual block with uint8 activations."""

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.first = QuantizedConv2d(width, hidden_width)
        self.second = QuantizedConv2d(hidden_width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features), features)


def _build_trunk(config: SRConfig) -> nn.Sequential:
    in_channels = (8 + config.state_width) * config.stride**2
    width = config.width
    block_type = QuantizedResidualBlock if config.eight_bit else ResidualBlock
    blocks = [block_type(width, config.block_width) for _ in range(config.blocks)]
    if not config.eight_bit:
        return nn.Sequential(
            create_conv3x3(in_channels, width), nn.LeakyReLU(0.1, inplace=True), *blocks
        )
    first = QuantizedConv2d(in_channels, width, first=True)
    assert first.bias is not None
    # No skip connection bypasses this layer, so start it in its linear range.
    first.bias.data += 0.3
    return nn.Sequential(first, *blocks)


class SRNetwork(SRModel):
    """The recurrent SR network.

    Its state holds the previous denoised frame at input resolution, a validity plane, and hidden
    features in [-1, 1]. A validity of zero means that there is no previous frame.
    """

    state_gain: Tensor
    """The validity of each new state: the fraction of the mixture whose sets are recurrent."""
    set_state_gains: Tensor

    config_type = SRConfig

    def __init__(self, config: SRConfig) -> None:
        super().__init__(config)
        self.config = config
        self.feature_width = config.width
        self.stride = config.stride
        self.flow = PyramidFlow(config.flow == "spynet", reduction=2 * config.stride)
        self.trunk = _build_trunk(config)
        # `remember`, a stored tensor name, is the projection from features to the hidden state.
        hidden_count = config.state_width * config.stride**2
        self.remember = nn.Parameter(torch.eye(hidden_count, config.width) / 2)
        self.upsampler = (
            DirectUpsampler(config.width, config.stride)
            if config.upsampler == "direct"
            else StagedUpsampler(config.width)
        )
        block_kernels = [
            name
            for name, _ in self.trunk.named_parameters("trunk")
            if name.endswith(("first.weight", "second.weight"))
        ]
        self.add_weight_sets(config.weight_sets, block_kernels if config.shared_blocks else ())
        if config.weight_sets:
            self.estimator = DegradationEstimator(len(config.weight_sets))
        gains = [0.0 if name in config.stateless_sets else 1.0 for name in config.weight_sets]
        self.register_buffer("set_state_gains", torch.tensor(gains), persistent=False)
        self.register_buffer("state_gain", torch.ones(()), persistent=False)

    def blend_weights(self, mixture: Tensor) -> dict[str, Tensor]:
        weights = super().blend_weights(mixture)
        if self.set_names:
            weights["state_gain"] = (mixture * self.set_state_gains).sum()
        return weights

    def create_initial_state(self, batch: int, height: int, width: int) -> Tensor:
        return self.remember.new_zeros(batch, 4 + self.config.state_width, height, width)

    def forward(self, frame: Tensor, state: Tensor, scale: int = 4) -> tuple[Tensor, ...]:
        # Each uint8 value of the frame maps exactly to a quantization step of an `eight_bit` trunk.
        inputs = frame * ACTIVATION_MAX - ZERO_POINT * QUANT_SCALE
        previous = None
        if not self._can_skip_state(state[:, 3, 0, 0]):
            # The flow network runs in float32, which its sampling grids need.
            warped = warp_planes(state, self.flow(frame, state[:, :3]))
            previous = warped[:, :4]
            difference = (warped[:, :3] - frame) * (4 * warped[:, 3:4])
            mismatch = difference.abs().sum(1, keepdim=True)
            inputs = torch.cat([inputs, difference, mismatch, warped[:, 3:]], dim=1)
        elif not self.config.eight_bit:
            inputs = F.pad(inputs, (0, 0, 0, 0, 0, 5 + self.config.state_width))
        inputs = fold_cells(inputs, self.stride)
        if self.precision != torch.int8:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        with self.reduced_precision(frame):
            features = self.trunk(inputs)
        if isinstance(self.upsampler, DirectUpsampler):
            pixels, denoised = self.upsampler(frame, previous, features, scale)
        else:
            with self.reduced_precision(frame):
                pixels, denoised = self.upsampler(frame, features, scale)
        return pixels, features, self._create_next_state(denoised, features)

    def _create_next_state(self, denoised: Tensor, features: Tensor) -> Tensor:
        if self._can_skip_state(self.state_gain):
            return F.pad(denoised, (0, 0, 0, 0, 0, 1 + self.config.state_width))
        planes = [denoised, self.state_gain.expand_as(denoised[:, :1])]
        if self.config.state_width:
            hidden = project_to_planes(features, self.remember, self.stride, denoised.shape[-2:])
            planes.append(hidden.clamp(-1, 1).mul_(self.state_gain))
        return torch.cat(planes, dim=1)

    def _can_skip_state(self, validity: Tensor) -> bool:
        """Return whether a state of this `validity` is known to have no effect.

        Only eager code on a CPU can test that for free.
        """
        return is_eager_on_cpu(validity) and not self.flow.learned and not validity.any()
