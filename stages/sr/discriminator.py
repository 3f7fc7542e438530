"""UnCapsTSR's two discriminators: one on the image, and one on its high frequencies."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_PATCH_SIDE = 128  # Five stride-2 convolutions and a 4x4 convolution leave one score.
HIGH_PASS_KERNEL_SIZE = 9
DETAIL_GAIN = 32  # Scales the high frequencies of tissue to about unit magnitude.


def apply_high_pass(planes: Tensor, sigma: float) -> Tensor:
    """Subtract a Gaussian blur of `sigma` pixels from (batch, 3, height, width) `planes`."""
    taps = (
        torch.arange(HIGH_PASS_KERNEL_SIZE, device=planes.device) - HIGH_PASS_KERNEL_SIZE // 2
    ) / sigma
    taps = (-taps.square() / 2).softmax(0).expand(3, 1, 1, -1)
    padded = F.pad(planes, 4 * [HIGH_PASS_KERNEL_SIZE // 2], mode="reflect").contiguous()
    return planes - F.conv2d(F.conv2d(padded, taps, groups=3), taps.mT, groups=3)


class Discriminator(nn.Module):
    """A PatchGAN discriminator. With `high_pass_sigma`, it receives only high frequencies."""

    def __init__(self, width: int, high_pass_sigma: float | None = None) -> None:
        super().__init__()
        self.sigma = high_pass_sigma
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise(
            (3, width, 2 * width, 4 * width, 8 * width, 8 * width)
        ):
            normalization = (
                [nn.BatchNorm2d(out_channels, track_running_stats=False)] if layers else []
            )
            layers += [
                nn.Conv2d(in_channels, out_channels, 4, 2, 1),
                *normalization,
                nn.LeakyReLU(0.2, True),
            ]
        self.layers = nn.Sequential(*layers, nn.Conv2d(8 * width, 1, 4))

    def view(self, planes: Tensor) -> Tensor:
        """Preprocess (batch, 3, height, width) `planes` in [0, 1]. This needs float32."""
        normalized = (
            apply_high_pass(planes, self.sigma) * DETAIL_GAIN if self.sigma else 4 * planes - 2
        )
        return normalized.contiguous(memory_format=torch.channels_last)

    def forward(self, generated: Tensor, real: Tensor) -> tuple[Tensor, ...]:
        """Return the patch scores of the preprocessed `generated` and `real` batches.

        They run as one batch, because separate batch statistics would hide their differences.
        """
        return self.layers(torch.cat([generated, real])).float().chunk(2)
