"""The interface that turns the output of QRNet's branches into an image, and the paper's form.

`pixels` is always in the sub-pixel layout, with values from 0 to `white_level`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stages.core.subpixel import compute_block_means, from_subpixel, to_subpixel
from stages.enhance.decomposition import Compose, compute_initial_pair
from stages.enhance.frame_statistics import (
    FrameStatistics,
)
from stages.enhance.kernels import MIN_ERROR_GAIN, TYPICAL_ERROR


class RetinexOutput(NamedTuple):
    """QRNet's output. Each pair is the reflectance and illumination quaternions, in 8 planes."""

    before: Tensor
    """The pair from the decomposition."""
    after: Tensor
    """The pair after the branches' residuals are added."""
    summary: Tensor
    """(batch, features): the spatial mean of the branches' deepest features."""


RetinexNetwork = Callable[[FrameStatistics], RetinexOutput]


class Correction(nn.Module, ABC):
    """A correction whose state holds the active parameters.

    An all-zero state means that there is no previous frame.
    """

    def __init__(self, compose: Compose) -> None:
        super().__init__()
        self.compose = compose

    @abstractmethod
    def get_state_shape(self, pixels_shape: Sequence[int]) -> tuple[int, ...]:
        """Return the shape of the state for pixels of shape `pixels_shape`."""

    @abstractmethod
    def compute_statistics(self, pixels: Tensor, white_level: int) -> FrameStatistics:
        """Compute the statistics of `pixels` that QRNet takes as input."""

    @abstractmethod
    def get_network_input(self, statistics: FrameStatistics) -> tuple[Tensor, Tensor]:
        """Return the networks' input image, and the maximum brightness in each cell."""

    @abstractmethod
    def compute_next_state(
        self,
        pixels: Tensor,
        white_level: int,
        state: Tensor,
        network: RetinexNetwork,
        may_skip: bool,
        fov_mask: Tensor | None,
    ) -> Tensor:
        """Return the state after the frame `pixels`.

        Args:
            pixels: The frame.
            white_level: The value of white in `pixels`, 1 or 255.
            state: The state after the previous frame.
            network: QRNet.
            may_skip: Whether to allow data-dependent branches that skip computation.
            fov_mask: A mask that is nonzero inside the field of view.
        """

    @abstractmethod
    def apply_to(self, pixels: Tensor, state: Tensor, strength: float = 1) -> Tensor:
        """Apply the correction in `state` to `pixels` in [0, 1], scaled by `strength`."""

    def enhance_frame(
        self, pixels: Tensor, log_error: Tensor | None, state: Tensor, strength: float
    ) -> tuple[Tensor, Tensor | None]:
        """Return one frame's corrected `pixels` and `log_error`. It may overwrite `pixels`.

        The mask refers to errors in the output, and brightening amplifies them.
        """
        if log_error is not None:
            means = compute_block_means(pixels)[:, :, None]
            level = (means - TYPICAL_ERROR / 2).clamp(0, 1 - TYPICAL_ERROR)
            low, high = self.apply_to(torch.cat([level, level + TYPICAL_ERROR]), state, strength)
            gain = (high - low).square().mean((0, 1)) / TYPICAL_ERROR**2
            log_error = log_error + gain.clamp(min=MIN_ERROR_GAIN).log()
        return self.apply_to(pixels, state, strength), log_error

    def reduce_noise(self, planes: Tensor, state: Tensor, strength: float = 1) -> Tensor:
        """Denoise `planes` before `apply_to`, for frames that bypassed the SR stage."""
        return planes

    def is_idle(self, state: Tensor) -> Tensor:
        """Return whether both the active and the target correction are the identity."""
        return state.new_zeros((), dtype=torch.bool)


class FullResolutionCorrection(Correction):
    """The paper's form: the networks run on every pixel, and add residuals to the pair."""

    def get_state_shape(self, pixels_shape: Sequence[int]) -> tuple[int, ...]:
        return pixels_shape[0], 8, *pixels_shape[2:]

    def compute_statistics(self, pixels: Tensor, white_level: int) -> FrameStatistics:
        image = (from_subpixel(pixels) / white_level).clamp(0, 1)
        height, width = image.shape[-2:]
        image = F.pad(image, (0, -width % 4, 0, -height % 4), mode="replicate")
        return FrameStatistics(image, image, image.new_zeros(len(image), 0))

    def get_network_input(self, statistics: FrameStatistics) -> tuple[Tensor, Tensor]:
        return statistics.color, statistics.color.amax(1, keepdim=True)

    def compute_next_state(
        self,
        pixels: Tensor,
        white_level: int,
        state: Tensor,
        network: RetinexNetwork,
        may_skip: bool,
        fov_mask: Tensor | None,
    ) -> Tensor:
        statistics = self.compute_statistics(pixels, white_level)
        change = network(statistics).after - compute_initial_pair(statistics.color)
        height, width = from_subpixel(state).shape[-2:]
        return to_subpixel(change[..., :height, :width], height // state.shape[-2])

    def apply_to(self, pixels: Tensor, state: Tensor, strength: float = 1) -> Tensor:
        return self.compose(compute_initial_pair(pixels.clamp(0, 1)) + strength * state)
