"""Tone mapping and denoising of a frame of any size, from a small set of parameters."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from stages.core.ops import resize_bilinear
from stages.enhance.frame_statistics import UINT8_STEP
from stages.enhance.kernels import HIGHLIGHT_SLOPE

DETAIL_BAND_COUNT = 3  # Each band has half the resolution of the one before.
LOG2_E = 1.442695


class ToneMapParams(NamedTuple):
    """The parameters of a tone map. Any weighted mean of parameter sets is also valid.

    Each field has a batch dimension. The field order is the layout of the stored enhancer state.
    """

    amount: Tensor
    """The strength, from 0 (the identity) to 1."""
    power: Tensor
    toe: Tensor
    """The level below which the curve is linear, so that black stays black."""
    log_white: Tensor
    """The log of the factor by which the peak would exceed white without a shoulder."""
    gates: Tensor
    """(bands, 3, 3): for each band, finest first, the matrix that extracts its RGB noise."""
    limits: Tensor
    """(bands,): the largest change that each band's gate may make, which preserves edges."""
    log_gain: Tensor
    """(3, side, side)"""
    black: Tensor
    """(1, side, side): the level at or below which pixels are unchanged."""
    log_lift: Tensor | None = None
    """(1, side, side): the log of a local gain, which follows the curve and its shoulder."""

    @staticmethod
    def get_field_shapes(side: int, has_lift: bool) -> list[tuple[int, ...]]:
        """Return the shape of each field, without the batch dimension."""
        shapes: list[tuple[int, ...]] = [
            *4 * [(1, 1, 1)],
            (DETAIL_BAND_COUNT, 3, 3),
            (DETAIL_BAND_COUNT,),
            (3, side, side),
            (1, side, side),
        ]
        return [*shapes, (1, side, side)] if has_lift else shapes

    @classmethod
    def from_packed(cls, packed: Tensor, shapes: Sequence[tuple[int, ...]]) -> Self:
        """Split the (batch, parameters) result of `to_packed` into fields of these `shapes`."""
        parts = packed.split_with_sizes([*map(math.prod, shapes)], dim=1)
        return cls(*(part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)))

    def to_packed(self) -> Tensor:
        """Concatenate the fields into (batch, parameters)."""
        return torch.cat([part.flatten(1) for part in self if part is not None], dim=1)

    def compute_maps(self) -> Tensor:
        """Return each channel's base-2 log gain, the black level, and any local gain minus 1."""
        planes = [self.log_gain * (self.amount * LOG2_E), self.black]
        if self.log_lift is not None:
            planes.append((self.log_lift * self.amount).exp() - 1)
        return torch.cat(planes, 1)

    def compute_curve(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the power of a pixel in its gain, the toe, and the strength of the shoulder."""
        shoulder = 1 - (-2 * self.amount * self.log_white).exp()
        return self.amount * (self.power - 1), self.toe + 1e-6, shoulder

    def apply_tone_map(self, pixels: Tensor) -> Tensor:
        """Apply `gain * pixel ** power`, a shoulder and the lift to sub-pixel layout `pixels`."""
        maps = resize_bilinear(self.compute_maps(), pixels.shape[-2:])
        power, toe, shoulder = (value[..., None] for value in self.compute_curve())
        log_gain, black, lift = maps[:, :, None].tensor_split([3, 4], dim=1)
        foreground = ((compute_channel_max(pixels) - black) / (black + UINT8_STEP)).clamp(0, 1)
        # A logarithm and exp2 are three times faster than `pow`.
        log_factor = torch.maximum(pixels, toe).log2() * power + log_gain
        mapped = (log_factor * foreground).exp2() * pixels
        # One factor for all channels preserves the hue, and maps the peak to white.
        peak = compute_channel_max(mapped)
        factor = (peak.square() * shoulder + 1).rsqrt()
        if self.log_lift is not None:
            headroom = (1 - HIGHLIGHT_SLOPE) * (1 / (peak * factor).clamp(UINT8_STEP, 1) - 1)
            factor = factor * (1 + torch.minimum(lift * foreground, headroom))
        return mapped * factor

    def reduce_noise(self, planes: Tensor, band: int = 0) -> Tensor:
        """Attenuate the noise in (batch, 3, height, width) `planes`, from `band` onward."""
        limit = self.limits[:, band, None, None] + 1e-6
        gate = self.gates[:, band] * self.amount[:, 0] / limit
        low = resize_bilinear(planes, [(side + 1) // 2 for side in planes.shape[-2:]])
        low_correction = (
            self.reduce_noise(low, band + 1) - low
            if band + 1 < DETAIL_BAND_COUNT
            else torch.zeros_like(low)
        )
        # The detail band is `planes` minus the upscaled `low`. Gating the two terms separately
        # saves a pass at full resolution.
        coarse = low_correction.flatten(2).div_(limit).baddbmm_(gate, low.flatten(2)).view_as(low)
        correction = resize_bilinear(coarse, planes.shape[-2:]).flatten(2)
        correction = correction.baddbmm_(gate, planes.flatten(2), alpha=-1).clamp_(-1, 1)
        return torch.addcmul(planes.flatten(2), correction, limit).view_as(planes)


def compute_channel_max(colors: Tensor) -> Tensor:
    """Return the maximum over the three channels. This is twice as fast as `amax`."""
    red, green, blue = colors.split(1, dim=1)
    return torch.maximum(torch.maximum(red, green), blue)
