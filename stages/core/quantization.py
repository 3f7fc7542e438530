"""Quantization-aware convolutions, whose activations fit uint8 so that a CPU can use int8 kernels.

The activation is a clipped ReLU, which is equivalent to saturating to uint8. There is no
post-training calibration: training rounds weights and activations as the int8 kernels do.
"""

import platform
from typing import Any

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stages.core.ops import to_uint8

ACTIVATION_MAX = 4.0  # The largest activation.
QUANT_SCALE = ACTIVATION_MAX / 255  # The activation value of one uint8 increment.
ZERO_POINT = 128  # The uint8 value that represents zero in a signed input.
# Weights have seven bits: without VNNI, a sum of two products of 8-bit values can overflow.
MAX_QUANTIZED_WEIGHT = 63


def has_int8() -> bool:
    """Return whether oneDNN's int8 convolutions run on this processor."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()


def mix_channels(features: Tensor, matrix: Tensor) -> Tensor:
    """Multiply the channels of `features` by `matrix`, as a 1x1 convolution does.

    Args:
        features: Channels-last floats, or quantized uint8, (batch, channels, height, width).
        matrix: (outputs, channels).

    Returns:
        Planar floats of shape (batch, outputs, height, width).
    """
    if features.dtype == torch.uint8:
        matrix = matrix * QUANT_SCALE
    columns = features.float().flatten(2)
    if features.requires_grad and not torch.compiler.is_compiling():
        # A planar gradient would slow every layer of the trunk.
        features.register_hook(
            lambda gradient: gradient.contiguous(memory_format=torch.channels_last)
        )
    products = torch.bmm(matrix.expand(len(columns), -1, -1), columns)
    return products.unflatten(2, features.shape[-2:])


class QuantizedConv2d(nn.Conv2d):
    """Computes `conv(x) + skip`, clamped between 0 and `ACTIVATION_MAX`.

    In int8 mode it returns uint8, and overwrites `skip`. A `first` layer takes signed floats, and
    its input may omit trailing channels that are zero. A `last` layer returns floats, with no
    activation.
    """

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, *, first: bool = False, last: bool = False
    ) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2)
        self.is_first = first
        self.is_last = last
        self.packed_weights: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        """By input channel count: the int8 weights, scales and zero points. In int8 mode only."""

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        if self.packed_weights:
            return self._forward_int8(x, skip)
        weight = self.weight
        is_training = weight.requires_grad
        if self.is_first:
            x = F.hardtanh(x, -ZERO_POINT * QUANT_SCALE, (255 - ZERO_POINT) * QUANT_SCALE)
        if is_training:
            weight = weight + (self.compute_rounded_weight() - weight).detach()
        if is_training and self.is_first:
            x = _FakeQuantize.apply(x)
        if x.shape[1] < self.in_channels:
            weight = weight[:, : x.shape[1]]
        y = self._conv_forward(x, weight, self.bias)
        if self.is_last:
            return y
        y = F.hardtanh(
            y if skip is None else y.add_(skip), 0, ACTIVATION_MAX, inplace=not is_training
        )
        return _FakeQuantize.apply(y) if is_training else y

    def compute_rounded_weight(self) -> Tensor:
        """Return the float weight that the int8 weight represents."""
        quantized, scales = self._quantize_weight()
        return quantized * scales

    def set_int8(self, enabled: bool) -> None:
        """Switch int8 mode on or off. Switching it on packs the current weights."""
        self.packed_weights = {}
        if enabled:
            self.packed_weights[self.in_channels] = self._pack_weight(self.in_channels)

    def _pack_weight(self, channel_count: int) -> tuple[Tensor, Tensor, Tensor]:
        quantized, scales = self._quantize_weight()
        quantized = quantized[:, :channel_count].to(torch.int8)
        scales = scales.flatten()
        packed = torch.ops.onednn.qconv_prepack(
            quantized, scales, *self._input_quantization, *self._geometry
        )
        return packed, scales, torch.zeros(len(scales), dtype=torch.long)

    @property
    def _input_quantization(self) -> tuple[float, int]:
        """The input's scale and zero point."""
        return QUANT_SCALE, ZERO_POINT if self.is_first else 0

    @property
    def _geometry(self) -> tuple[object, ...]:
        return self.stride, self.padding, self.dilation, self.groups

    def _quantize_weight(self) -> tuple[Tensor, Tensor]:
        """Return the integer-valued weight, and each output channel's scale."""
        weight = self.weight.detach()
        scales = weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-8) / MAX_QUANTIZED_WEIGHT
        return (weight / scales).round(), scales

    def _forward_int8(self, x: Tensor, skip: Tensor | None) -> Tensor:
        channel_count = x.shape[1]
        if channel_count not in self.packed_weights:
            self.packed_weights[channel_count] = self._pack_weight(channel_count)
        if self.is_first:
            x = _to_channels_last(to_uint8(x, 1 / QUANT_SCALE, ZERO_POINT))
        operands = (x, *self._input_quantization, *self.packed_weights[channel_count])
        output_quantization = (1.0, 0, torch.float32) if self.is_last else (QUANT_SCALE, 0, None)
        options = (self.bias, *self._geometry, *output_quantization)
        if skip is None:
            return torch.ops.onednn.qconv_pointwise(*operands, *options, "none", [], "")
        return torch.ops.onednn.qconv2d_pointwise.binary(
            *operands, skip, *options, QUANT_SCALE, 0, "sum", 1.0, "none", [], ""
        )


class _FakeQuantize(torch.autograd.Function):
    """Rounds to multiples of `QUANT_SCALE`, with a straight-through gradient."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            # PyTorch 2.11 compiles a zero gradient if the result comes from an in-place operation.
            return (values / QUANT_SCALE).round() * QUANT_SCALE
        return values.div(QUANT_SCALE).round_().mul_(QUANT_SCALE)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient


def _to_channels_last(planes: Tensor) -> Tensor:
    """Convert a uint8 batch of one. OpenCV transposes bytes six times faster than PyTorch."""
    _, channels, height, width = planes.shape
    rows = torch.from_numpy(cv2.transpose(planes.reshape(channels, -1).numpy()))
    return rows.view(1, height, width, channels).movedim(-1, 1)
