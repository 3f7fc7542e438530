"""The error network: from SR features to each block's expected error."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from stages.core.jit import can_use_kernels
from stages.core.network import Network
from stages.core.quantization import QUANT_SCALE, QuantizedConv2d
from stages.core.subpixel import SCALES, list_scales, unfold_cells
from stages.trust.kernels import measure_block_errors
from stages.trust.smoothing import smooth_estimate
from stages.utils.config import Config

TYPICAL_LOG_ERROR = -8.0
SAMPLES_PER_SIDE = 48  # The features are sampled on a grid of at least about this side.
# The frame's pixel count is clamped to this range, in which frame offsets are fitted.
PIXEL_COUNT_RANGE = (56 * 56, 200 * 150)
# A larger offset would mask all of a smooth frame, to cover the few failures that it may hide.
FRAME_OFFSET_RANGE = (-1.5, 0.4)


class ErrorConfig(Config):
    """The error network's hyperparameters. Field names and order are part of the fingerprint."""

    feature_width: int = Field(ge=1, le=256)
    width: int = Field(ge=1, le=256)
    blocks: int = Field(ge=1, le=16)
    at_output_size: bool = False
    """Whether to use the paper's form: bicubic upscaling first, and batch normalization."""
    eight_bit: bool = False
    weight_sets: tuple[str, ...] = Field((), max_length=16)
    """Those of the SR model, whose mixture it follows."""
    stride: Literal[1, 2] = 1
    """That of the SR model."""
    frame_offset: bool = False
    """Whether statistics of the entire frame add an offset to every block's estimate."""
    smoothing: bool = False
    """Whether `estimate_frame` filters the estimate, so that the mask has fewer specks."""


class ErrorNetwork(Network):
    """Maps SR features to log mean squared error at input resolution, a plane per scale.

    With a `stride`, the planes cover whole cells, and so may exceed the frame by a row or column.
    """

    kind = "trust"
    config_type = ErrorConfig

    def __init__(self, config: ErrorConfig) -> None:
        super().__init__(config)
        self.config = config
        self.scales = list_scales(SCALES[0] // config.stride)
        """The scale of each output plane."""
        layers: list[nn.Module] = []
        for block_index in range(config.blocks):
            is_first = block_index == 0
            in_channels = config.feature_width if is_first else config.width
            # The features already have a wide receptive field, so the widest layer can be 1x1.
            kernel_size = 1 if is_first and not config.at_output_size else 3
            if config.eight_bit:
                layers.append(QuantizedConv2d(in_channels, config.width, kernel_size))
                continue
            layers += [
                nn.Conv2d(in_channels, config.width, kernel_size, padding=kernel_size // 2),
                nn.ReLU(True),
            ]
            if config.at_output_size:
                layers.append(nn.BatchNorm2d(config.width))
        last = partial(QuantizedConv2d, last=True) if config.eight_bit else nn.Conv2d
        output_count = len(self.scales) * config.stride**2
        self.layers = nn.Sequential(*layers, last(config.width, output_count, 1))
        self.add_weight_sets(config.weight_sets)
        if config.frame_offset:
            # This is fitted after the gradient steps, and all weight sets share it.
            weights = torch.zeros(len(self.scales), 2 * config.feature_width + 2)
            self.offset_weights = nn.Parameter(weights, requires_grad=False)

    def forward(self, features: Tensor, scale: int | None = None) -> Tensor:
        """Return the plane of `scale` or, if it is None, those of all `scales`."""
        if features.dtype == torch.uint8 and self.precision != torch.int8:
            features = features * QUANT_SCALE
        with self.reduced_precision(features):
            if self.config.at_output_size:
                upscaled = F.interpolate(features, scale_factor=4, mode="bicubic")
                estimate = F.avg_pool2d(self.layers(upscaled), 4)
            else:
                estimate = self.layers(features)
        stride = self.config.stride
        if scale is not None:
            estimate = estimate.split(stride**2, dim=1)[self.scales.index(scale)]
        estimate = unfold_cells(estimate, stride, [stride * side for side in estimate.shape[-2:]])
        return estimate.float() + TYPICAL_LOG_ERROR

    def estimate_frame(
        self, features: Tensor, size: Sequence[int], scale: int | None = None
    ) -> Tensor:
        """Return the planes of `forward` for one frame of `size`, which is (height, width)."""
        estimate: Tensor = self(features, scale)[..., : size[0], : size[1]]
        return smooth_estimate(estimate) if self.config.smoothing else estimate

    def compute_frame_offsets(
        self, features: Tensor, fov_mask: Tensor, scale: int | None = None
    ) -> Tensor:
        """Return the offsets to add to the planes of `forward`, as (1, planes, 1, 1).

        A block's neighborhood cannot tell how much detail the input has lost without a trace, such
        as highlights smaller than a pixel. That depends on the scene and the endoscope.
        """
        weights: Tensor = self.offset_weights
        if scale is not None:
            weights = weights[self.scales.index(scale), None]
        offsets = (weights * self.compute_frame_statistics(features, fov_mask)).sum(1)
        return offsets.clamp(*FRAME_OFFSET_RANGE).view(1, -1, 1, 1)

    def compute_frame_statistics(self, features: Tensor, fov_mask: Tensor) -> Tensor:
        """Return 1, the log pixel count, and each feature's mean and deviation, in constant time.

        Args:
            features: Those of one frame.
            fov_mask: Boolean (height, width) at input size, which selects the blocks that count.
        """
        # An odd step visits every position within a codec's blocks.
        row_step, column_step = (side // SAMPLES_PER_SIDE | 1 for side in features.shape[-2:])
        samples = features[0, :, ::row_step, ::column_step].permute(1, 2, 0).flatten(0, 1).float()
        stride = self.config.stride
        is_inside = fov_mask[:: stride * row_step, :: stride * column_step].float().view(1, -1)
        weights = is_inside / is_inside.sum().clamp(min=1)
        means = weights @ samples
        deviations = (weights @ (samples - means).square_()).sqrt()
        moments = torch.cat([means[0], deviations[0]])
        if features.dtype == torch.uint8:
            moments = moments * QUANT_SCALE
        pixel_count = min(max(fov_mask.numel(), PIXEL_COUNT_RANGE[0]), PIXEL_COUNT_RANGE[1])
        one = torch.ones_like(moments[:1])
        return torch.cat([one, one * math.log(pixel_count), moments])


def compute_block_errors(pixels: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the RGB mean squared error of each input pixel's block, after uint8 rounding.

    The arguments are in the sub-pixel layout, in [0, 1]. The result is (batch, 1, height, width),
    on the same scale.
    """
    if can_use_kernels(pixels) and pixels.shape == ground_truth.shape:
        return measure_block_errors(pixels, ground_truth)
    prediction, target = ((image.clamp(0, 1) * 255).round_() for image in (pixels, ground_truth))
    return prediction.sub_(target).square_().flatten(1, 2).mean(1, keepdim=True) / 255**2
