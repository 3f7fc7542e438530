"""UnCapsTSR's generator: a transformer of alternating local and global attention."""

from collections.abc import Callable
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from stages.core.subpixel import pool_subpixels, to_subpixel
from stages.sr.model import SingleImageSRModel
from stages.sr.upsamplers import RESIDUAL_SCALE, StagedUpsampler, create_conv3x3
from stages.utils.config import Config

MAX_SUMMARY_SIDE = 8  # The largest side of the key and value map in global attention.
MAX_WINDOWS_PER_CALL = 65_535  # The batch size limit of CUDA's fused attention.


class GeneratorConfig(Config):
    """The generator's hyperparameters. Field names and order are part of the fingerprint."""

    architecture: Literal["uncapstsr"]
    width: int = Field(ge=8, le=256)
    groups: int = Field(ge=1, le=16)
    pairs: int = Field(ge=1, le=16)
    """The number of (local block, global block) pairs in each group."""
    heads: int = Field(ge=2, le=32, multiple_of=2)
    window: tuple[int, int]
    """The attention window's (height, width). Half of the heads use its transpose."""
    upsampler: Literal["light", "staged"]

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads")
        if not 1 <= min(self.window) <= max(self.window) <= 64:
            raise ValueError("a window's sides must be from 1 to 64")
        return self


def _apply_channels_first(layer: Callable[[Tensor], Tensor], tokens: Tensor) -> Tensor:
    """Apply a channels-first `layer` to (batch, height, width, channels) `tokens`, as a view."""
    return layer(tokens.movedim(-1, 1)).movedim(1, -1)


def _pad_tokens(tokens: Tensor, height: int, width: int, top: int = 0, left: int = 0) -> Tensor:
    """Pad `tokens` by `top` and `left`, and then up to a multiple of `height` and `width`."""
    padding = (left, -(tokens.shape[2] + left) % width, top, -(tokens.shape[1] + top) % height)
    if not any(padding):
        return tokens
    return _apply_channels_first(lambda planes: F.pad(planes, padding, mode="replicate"), tokens)


def _compute_attention(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    per_head = (
        tensor.flatten(1, -2).unflatten(-1, (heads, -1)).transpose(1, 2)
        for tensor in (queries, keys, values)
    )
    chunks = zip(*(tensor.split(MAX_WINDOWS_PER_CALL) for tensor in per_head), strict=True)
    outputs = [F.scaled_dot_product_attention(*chunk).transpose(1, 2) for chunk in chunks]
    attended = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
    return attended.reshape(*queries.shape[:-1], -1)


class WindowAttention(nn.Module):
    """Rectangle-window self-attention (Chen et al., 2022)."""

    def __init__(self, config: GeneratorConfig, shifted: bool) -> None:
        super().__init__()
        width = config.width
        self.shifted = shifted
        self.heads = config.heads // 2
        self.windows = (config.window, config.window[::-1])
        self.project = nn.ModuleList(nn.Linear(width, 3 * width // 2) for _ in self.windows)
        # The depthwise convolution supplies positional information, which attention lacks.
        self.local = nn.Conv2d(width, width, 3, padding=1, groups=width)
        # `join`, a stored tensor name, is the output projection.
        self.join = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        halves = [
            self._attend_in_windows(tokens, project, window)
            for project, window in zip(self.project, self.windows, strict=True)
        ]
        return self.join(torch.cat(halves, -1) + _apply_channels_first(self.local, tokens))

    def _attend_in_windows(
        self, tokens: Tensor, project: nn.Module, window: tuple[int, int]
    ) -> Tensor:
        batch, height, width, _ = tokens.shape
        rows, columns = window
        top = rows // 2 if self.shifted else 0
        left = columns // 2 if self.shifted else 0
        padded = _pad_tokens(tokens, rows, columns, top, left)
        grid = padded.unflatten(2, (-1, columns)).unflatten(1, (-1, rows)).transpose(2, 3)
        queries, keys, values = project(grid.flatten(0, 2)).chunk(3, -1)
        attended = _compute_attention(queries, keys, values, self.heads).view(*grid.shape[:-1], -1)
        attended = attended.transpose(2, 3).reshape(batch, *padded.shape[1:3], -1)
        return attended[:, top : top + height, left : left + width]


class GlobalAttention(nn.Module):
    """Recursive-generalization self-attention (Chen et al., 2024)."""

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        width = config.width
        half_width = config.width // 2
        self.heads = config.heads
        self.reduce = nn.Conv2d(width, width, 4, stride=4, groups=width, bias=False)
        # A mean filter stays a mean however many times it is applied.
        nn.init.constant_(self.reduce.weight, 1 / 16)
        # Stored tensor names: `summarise` is the channel reduction, and `join` the output
        # projection.
        self.summarise = nn.Sequential(
            nn.Linear(width, half_width), nn.LayerNorm(half_width), nn.GELU()
        )
        self.query = nn.Linear(width, half_width)
        self.key = nn.Linear(half_width, half_width)
        self.value = nn.Linear(half_width, half_width)
        self.join = nn.Linear(half_width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        pooled = tokens
        while max(pooled.shape[1:3]) > MAX_SUMMARY_SIDE:
            pooled = _apply_channels_first(self.reduce, _pad_tokens(pooled, 4, 4))
        pooled = self.summarise(pooled)
        return self.join(
            _compute_attention(self.query(tokens), self.key(pooled), self.value(pooled), self.heads)
        )


class TransformerBlock(nn.Module):
    def __init__(self, width: int, attention: nn.Module) -> None:
        super().__init__()
        self.attention = nn.Sequential(nn.LayerNorm(width), attention)
        # Stored tensor names: `mix` is the MLP, and `keep` the per-channel scale of the outer skip
        # connection.
        self.mix = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.ReLU(True),
            nn.Linear(2 * width, width),
        )
        self.keep = nn.Parameter(torch.zeros(width))

    def forward(self, tokens: Tensor) -> Tensor:
        attended = self.attention(tokens) + tokens
        return (self.mix(attended) + attended).addcmul(tokens, self.keep.to(tokens.dtype))


class ResidualGroup(nn.Module):
    def __init__(self, config: GeneratorConfig, group_index: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for pair_index in range(group_index * config.pairs, (group_index + 1) * config.pairs):
            window_attention = WindowAttention(config, shifted=pair_index % 2 == 1)
            global_attention = GlobalAttention(config)
            self.blocks.append(TransformerBlock(config.width, window_attention))
            self.blocks.append(TransformerBlock(config.width, global_attention))
        self.last = create_conv3x3(config.width, config.width)

    def forward(self, features: Tensor) -> Tensor:
        return self.last(self.blocks(features.movedim(1, -1)).movedim(-1, 1)) + features


class LightUpsampler(nn.Module):
    """Two pixel shuffles, with no convolution at output size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half_width = width // 2
        self.layers = nn.Sequential(
            create_conv3x3(width, 4 * half_width),
            nn.PixelShuffle(2),
            nn.LeakyReLU(0.1, True),
            create_conv3x3(half_width, half_width),
            nn.LeakyReLU(0.1, True),
            create_conv3x3(half_width, 12),
        )

    def forward(self, frame: Tensor, features: Tensor, scale: int) -> tuple[Tensor]:
        detail = F.pixel_shuffle(self.layers(features), 2)
        skip = F.interpolate(frame.contiguous(), scale_factor=4, mode="bilinear")
        return (
            pool_subpixels(
                to_subpixel(skip.add(detail, alpha=RESIDUAL_SCALE).contiguous(), 4), scale
            ),
        )


class UnCapsTSRGenerator(SingleImageSRModel):
    """UnCapsTSR's single-image generator."""

    config_type = GeneratorConfig

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__(config)
        width = config.width
        self.feature_width = width
        # `shallow` and `deep`, stored tensor names, are the shallow and deep feature extractors.
        self.shallow = nn.Conv2d(3, width, 3, padding=1, padding_mode="replicate")
        self.deep = nn.Sequential(
            *(ResidualGroup(config, index) for index in range(config.groups)),
            create_conv3x3(width, width),
        )
        upsampler_type = LightUpsampler if config.upsampler == "light" else StagedUpsampler
        self.upsampler = upsampler_type(width)

    def upscale_frame(self, frame: Tensor, scale: int) -> tuple[Tensor, Tensor]:
        # Fine texture has an amplitude of one or two uint8 steps, so this layer needs float32.
        shallow = self.shallow((4 * frame - 2).contiguous(memory_format=torch.channels_last))
        with self.reduced_precision(frame):
            shallow = shallow.to(self.precision)
            features = self.deep(shallow) + shallow
            return self.upsampler(frame, features, scale)[0], features
