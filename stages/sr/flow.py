"""Coarse-to-fine optical flow, in tensor operations so that it runs inside the network's step.

Flow is (batch, 2, height, width) in `grid_sample` units, where the frame spans -1..1. It points
from each position of the current frame to the same tissue in the previous one.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def warp_planes(planes: Tensor, flow: Tensor) -> Tensor:
    """Sample (batch, channels, height, width) `planes` bilinearly at the offsets in `flow`."""
    height, width = planes.shape[-2:]
    x, y = (
        torch.linspace(1 / length - 1, 1 - 1 / length, length, device=flow.device)
        for length in (width, height)
    )
    grid = torch.stack([flow[:, 0] + x, flow[:, 1] + y[:, None]], dim=1).movedim(1, -1)
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False)


def resize_planes(planes: Tensor, size: Sequence[int]) -> Tensor:
    """Resize `planes` bilinearly to `size`, which is (height, width)."""
    return F.interpolate(planes, tuple(size), mode="bilinear")


def _compute_pixel_size(flow: Tensor) -> Tensor:
    """Return the width and height of a pixel of `flow` in its units, as (2, 1, 1)."""
    height, width = flow.shape[-2:]
    # Unlike `torch.tensor`, this copies nothing from the host, so a CUDA graph can capture it.
    return torch.linspace(2 / width, 2 / height, 2, device=flow.device).view(2, 1, 1)


class LucasKanade(nn.Module):
    """One damped least-squares update over 12-pixel windows, with no learned parameters.

    On a GPU its time is that of launching kernels, so it uses few operations.
    """

    # Below this squared gradient, flat or noisy tissue is treated as static.
    DAMPING = 3e-5
    damping: Tensor

    def __init__(self) -> None:
        super().__init__()
        damping = self.DAMPING * torch.eye(2, 3).view(6, 1, 1)
        self.register_buffer("damping", damping, persistent=False)

    def forward(self, current: Tensor, warped: Tensor, flow: Tensor) -> Tensor:
        mean_image = F.pad(current + warped, (1, 1, 1, 1), mode="replicate") / 4
        dx = mean_image[..., 1:-1, 2:] - mean_image[..., 1:-1, :-2]
        dy = mean_image[..., 2:, 1:-1] - mean_image[..., :-2, 1:-1]
        gradients = torch.cat([dx, dy, warped - current], dim=1)
        products = (gradients[:, :2, None] * gradients[:, None]).flatten(1, 2)
        cells = F.avg_pool2d(products, 4, ceil_mode=True)
        equations = F.avg_pool2d(cells, 3, 1, padding=1) + self.damping
        # (x, y, 1) is orthogonal to both equations' coefficients, as their cross product is.
        solution = torch.linalg.cross(*equations.chunk(2, dim=1), dim=1)
        update = solution[:, :2] / solution[:, 2:]
        return resize_planes(update.clamp(-1.5, 1.5), current.shape[-2:])


class SpyNetLevel(nn.Module):
    """One level of SPyNet (Ranjan and Black, 2017): five 7x7 convolutions."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise((8, 32, 64, 32, 16)):
            layers += [nn.Conv2d(in_channels, out_channels, 7, padding=3), nn.ReLU(inplace=True)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(16, 2, 7, padding=3))

    def forward(self, current: Tensor, warped: Tensor, flow: Tensor) -> Tensor:
        flow_in_pixels = flow / _compute_pixel_size(flow)
        return self.layers(torch.cat([current - 0.5, warped - 0.5, flow_in_pixels], dim=1)).float()


class PyramidFlow(nn.Module):
    """A flow pyramid. Each level, coarsest first, adds an update in its own pixel units.

    Args:
        reduction: The factor by which the finest Lucas-Kanade level is smaller than the frame.
    """

    def __init__(self, learned: bool, reduction: int = 2) -> None:
        super().__init__()
        self.reduction = reduction
        self.learned = learned
        self.levels = nn.ModuleList(
            [SpyNetLevel() for _ in range(6)] if learned else [LucasKanade() for _ in range(3)]
        )

    def forward(self, current: Tensor, previous: Tensor) -> Tensor:
        """Estimate the flow between two (batch, 3, height, width) frames in [0, 1]."""
        pair = torch.cat([current, previous], dim=1)
        if not self.learned:
            # Reduced grayscale has less noise, and a twelfth of the values or fewer.
            gray_pair = pair.detach().unflatten(1, (2, 3)).mean(2)
            pair = F.avg_pool2d(gray_pair, self.reduction, ceil_mode=True)
        pyramid = [pair]
        while len(pyramid) < len(self.levels):
            pyramid.append(F.avg_pool2d(pyramid[-1], 2, ceil_mode=True))

        flow = torch.zeros_like(pyramid[-1][:, :2])
        for level, pair in zip(self.levels, reversed(pyramid), strict=True):
            height, width = pair.shape[-2:]
            level_current, level_previous = pair.chunk(2, dim=1)
            if pair is not pyramid[-1]:
                flow = resize_planes(flow, (height, width))
                level_previous = warp_planes(level_previous, flow)
            update = level(level_current, level_previous, flow)
            flow = flow.addcmul(update, _compute_pixel_size(flow))
        return resize_planes(flow, current.shape[-2:])
