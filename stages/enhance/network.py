"""QRNet: decomposition, a reflectance and an illumination branch, and their Hamilton product."""

from collections.abc import Sequence
from typing import Literal, Self

import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor, nn

from stages.core.network import PREVIOUS_REVISIONS, Network
from stages.enhance.correction import (
    Correction,
    FullResolutionCorrection,
    RetinexOutput,
)
from stages.enhance.decomposition import (
    HAAR_BAND_COUNT,
    Decomposition,
    compose_quaternion,
    compose_rgb,
    zero_parameters,
)
from stages.enhance.frame_statistics import FrameStatistics
from stages.enhance.global_correction import GlobalCorrection
from stages.enhance.local_correction import LocalCorrection
from stages.enhance.low_resolution import LowResolutionCorrection
from stages.enhance.scan import ScanBlock
from stages.utils.config import Config


class QRNetConfig(Config):
    """QRNet's hyperparameters. Field names and order are part of the fingerprint."""

    width: int = Field(ge=4, le=128)
    decomposition_width: int = Field(ge=4, le=128)
    blocks: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
    """Scan blocks at full, half and quarter size."""
    low_band: int | None = Field(None, ge=8, le=256, multiple_of=4)
    """The side of the low band that the networks run on. Without it they run on every pixel."""
    algebra: Literal["quaternion", "rgb"] = "quaternion"
    wavelets: bool = True
    """If false, the decomposition has no Haar transform, and the branches have no gate."""
    local: bool = False
    """Whether it also lifts dark regions. Otherwise it judges whole frames."""

    @model_validator(mode="after")
    def _validate_local(self) -> Self:
        if self.local and (self.low_band is None or self.low_band % 8):
            raise ValueError(f"local needs a low_band that is a multiple of 8, not {self.low_band}")
        return self


class WaveletGate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # `weigh`, a stored tensor name, is the projection to the gate's logits.
        self.weigh = nn.Conv2d(width + HAAR_BAND_COUNT, width, 1)

    def forward(self, features: Tensor, bands: Tensor) -> Tensor:
        return features * self.weigh(torch.cat([features, bands.to(features.dtype)], 1)).sigmoid()


class Branch(nn.Module):
    """A U-Net with two downsampling steps, from a quaternion map to its residual."""

    def __init__(self, config: QRNetConfig) -> None:
        super().__init__()
        width = config.width
        blocks = config.blocks

        def build_level(depth: int) -> list[nn.Module]:
            return [nn.SiLU(), *(ScanBlock(width << depth) for _ in range(blocks[depth]))]

        # These stored tensor names give each layer's resolution: `_in` is the encoder, and `_out`
        # the decoder.
        self.full_in = nn.Sequential(nn.Conv2d(4, width, 3, padding=1), *build_level(0))
        self.half_in = nn.Sequential(nn.Conv2d(width, 2 * width, 2, 2), *build_level(1))
        self.gate = WaveletGate(2 * width) if config.wavelets else None
        self.quarter = nn.Sequential(nn.Conv2d(2 * width, 4 * width, 2, 2), *build_level(2))
        self.to_half = nn.ConvTranspose2d(4 * width, 2 * width, 2, 2)
        self.half_out = nn.Sequential(*build_level(1), nn.ConvTranspose2d(2 * width, width, 2, 2))
        self.full_out = nn.Sequential(
            *build_level(0), zero_parameters(nn.Conv2d(width, 4, 3, padding=1))
        )

    def forward(self, quaternions: Tensor, bands: Tensor) -> tuple[Tensor, Tensor]:
        """Return the residual, and the spatial mean of the deepest features."""
        full = self.full_in(quaternions)
        half = self.half_in(full)
        if self.gate:
            half = self.gate(half, bands)
        quarter = self.quarter(half)
        residual = self.full_out(full + self.half_out(half + self.to_half(quarter)))
        return residual.float(), quarter.float().mean((2, 3))


class QRNet(Network):
    """Maps frame statistics to a `RetinexOutput`.

    Its `correction` computes the statistics, and applies the output to the frame.
    """

    kind = "enhance"
    config_type = QRNetConfig
    sizes = ("realtime", "paper", PREVIOUS_REVISIONS["realtime"])

    def __init__(self, config: QRNetConfig) -> None:
        super().__init__(config)
        self.decomposition = Decomposition(config.decomposition_width, config.wavelets)
        self.reflectance = Branch(config)
        self.illumination = Branch(config)
        compose = compose_quaternion if config.algebra == "quaternion" else compose_rgb
        self.correction: Correction
        if config.low_band is None:
            self.correction = FullResolutionCorrection(compose)
        elif config.local:
            self.correction = LocalCorrection(compose, config.low_band)
        else:
            self.correction = GlobalCorrection(compose, config.low_band, 8 * config.width)

    def supports_dtype(self, precision: torch.dtype) -> bool:
        # On a low band, casting would cost more than it saves.
        return not isinstance(self.correction, LowResolutionCorrection)

    def create_initial_state(self, pixels_shape: Sequence[int]) -> Tensor:
        return self.decomposition.encode.weight.new_zeros(
            self.correction.get_state_shape(pixels_shape)
        )

    def decompose(self, color: Tensor, peak: Tensor) -> tuple[Tensor, Tensor]:
        """Run the decomposition at the network's precision, and return `(pair, bands)`."""
        with self.reduced_precision(color):
            return self.decomposition(color, peak)

    def forward(self, statistics: FrameStatistics) -> RetinexOutput:
        pair, bands = self.decompose(*self.correction.get_network_input(statistics))
        with self.reduced_precision(pair):
            reflectance_residual, reflectance_summary = self.reflectance(pair[:, :4], bands)
            illumination_residual, illumination_summary = self.illumination(pair[:, 4:], bands)
        refined = pair + torch.cat([reflectance_residual, illumination_residual], 1)
        return RetinexOutput(
            pair, refined, torch.cat([reflectance_summary, illumination_summary], 1)
        )
