"""The degradation estimator, which classifies a frame's blur, noise and compression."""

from itertools import pairwise

import torch
from torch import Tensor, nn

PATCH_SIDE = 32
WIDTHS = (12, 24, 32, 48)
HIDDEN_WIDTH = 48
# The high-pass signal is compressed logarithmically above about this amplitude, on a 0..1 scale.
LINEAR_AMPLITUDE = 2 / 255


class DegradationEstimator(nn.Module):
    """Maps patches, (batch, 3, height, width) in [0, 1], to logits, (batch, `class_count`)."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(3, WIDTHS[0], 3), nn.ReLU()]
        for (in_channels, out_channels), stride in zip(pairwise(WIDTHS), (2, 1, 2), strict=True):
            layers += [nn.Conv2d(in_channels, out_channels, 3, stride), nn.ReLU()]
        self.convolutions = nn.Sequential(*layers)
        self.classifier = nn.Sequential(
            nn.Linear(2 * WIDTHS[-1], HIDDEN_WIDTH), nn.ReLU(), nn.Linear(HIDDEN_WIDTH, class_count)
        )

    def forward(self, patches: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.pool_features(patches))
        return logits

    def pool_features(self, patches: Tensor) -> Tensor:
        """Return the input of `classifier`, which has one row for each of `patches`."""
        # Color says nothing about the degradation, and one-level patterns say as much as edges.
        features = self.convolutions(_compress_high_pass(patches)).flatten(2)
        # The mean measures noise and blocking, and the maximum the sharpest edge.
        return torch.cat([features.mean(2), features.amax(2)], dim=1)


def _compress_high_pass(patches: Tensor) -> Tensor:
    """Return the inverse hyperbolic sine of each pixel's difference from its 3x3 mean.

    On a CPU, `avg_pool2d` and `asinh` take ten times as long as this.
    """
    rows = patches[..., :-2, :] + patches[..., 1:-1, :] + patches[..., 2:, :]
    means = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    high_pass = (patches[..., 1:-1, 1:-1] - means) / LINEAR_AMPLITUDE
    return (high_pass.abs() + (high_pass.square() + 1).sqrt()).log().copysign(high_pass)
