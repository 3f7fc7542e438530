"""The black level: a map of the level up to which the display controls leave a pixel unchanged.

It is 0 in the field of view, the border's own level along the rim, and above white further out,
where the border may hold text. Distances are fractions of the frame's width and height.
"""

import math

import torch
from torch import Tensor, nn

from stages.core.ops import resize_bilinear
from stages.display.filters import blur_plane
from stages.display.shadows import MIN_LEVEL

ABOVE_WHITE = 2.0
SAMPLES_PER_SIDE = 96
DIRECTION_COUNT = 32
# A sample is tissue if its mean exceeds the first, or its red exceeds its blue by the second.
MIN_TISSUE_LEVEL = 29 / 255
MIN_TISSUE_REDNESS = 2.5 / 255
# The hull holds the samples whose window is tissue by this fraction. Text and noise fill less.
WINDOW_RADIUS = 4
MIN_TISSUE_FRACTION = 0.75
# Distances from the hull, which ends inside the rim. The rim lies between the first two.
RIM_START = 0.01
RIM_END = 0.035
TEXT_START = 0.055
BORDER_DEVIATIONS = 4
EMPTY_HULL = -1.0
HULL_SHRINK_RATE = 0.002  # For each frame. Slow shrinking prevents flicker where tissue is dim.


class BorderDetector(nn.Module):
    """Finds the field of view in a stream, as the convex hull of its tissue.

    A hull is (DIRECTION_COUNT, 1, 1): its extent from the frame's center in each direction.
    """

    projections: Tensor
    """Each sample's position along each direction: (DIRECTION_COUNT, side, side)."""

    def __init__(self) -> None:
        super().__init__()
        angles = torch.arange(DIRECTION_COUNT)[:, None, None] * (2 * math.pi / DIRECTION_COUNT)
        positions = torch.linspace(-0.5, 0.5, SAMPLES_PER_SIDE)
        projections = angles.cos() * positions + angles.sin() * positions[:, None]
        self.register_buffer("projections", projections)

    def create_empty_hull(self) -> Tensor:
        """Return the hull for a frame that has no predecessor."""
        return torch.full((DIRECTION_COUNT, 1, 1), EMPTY_HULL)

    def forward(self, planes: Tensor, previous_hull: Tensor) -> tuple[Tensor, Tensor]:
        """Return the black level, (1, 1, height, width), and the hull of RGB `planes` in 0..1."""
        # The samples include the outermost pixels, so that even a thin border is found.
        rows, columns = (
            torch.arange(SAMPLES_PER_SIDE, device=planes.device)
            * (side - 1)
            // (SAMPLES_PER_SIDE - 1)
            for side in planes.shape[-2:]
        )
        samples = planes[0, :, None].index_select(2, rows).index_select(3, columns)
        red, _, blue = samples.split(1)
        is_bright = samples.mean(0, keepdim=True) > MIN_TISSUE_LEVEL
        is_tissue = is_bright | (red - blue > MIN_TISSUE_REDNESS)
        hull = torch.maximum(self._find_hull(is_tissue), previous_hull - HULL_SHRINK_RATE)
        distance = (self.projections - hull).amax(0)[None, None]
        is_border = (distance > RIM_START) & ~is_tissue
        border_level = _estimate_border_level(samples.amax(0), is_border)
        rim_weight = (distance / RIM_START).clamp(0, 1)
        text_weight = ((distance - RIM_END) / (TEXT_START - RIM_END)).clamp(0, 1)
        black_level = rim_weight * border_level + text_weight.square() * ABOVE_WHITE
        return resize_bilinear(black_level, planes.shape[-2:]), hull

    def _find_hull(self, is_tissue: Tensor) -> Tensor:
        is_interior = blur_plane(is_tissue.float(), WINDOW_RADIUS)[0] > MIN_TISSUE_FRACTION
        # This offset puts every other sample below `EMPTY_HULL`.
        offsets = torch.where(is_interior, 0, 2 * EMPTY_HULL)
        return (self.projections + offsets).amax((1, 2), keepdim=True).clamp(min=EMPTY_HULL)


def compute_foreground_weight(peak: Tensor, black_level: Tensor) -> Tensor:
    """Return 0 where the brightest channel, `peak`, is at `black_level`, and 1 from twice that."""
    return ((peak - black_level) / (black_level + MIN_LEVEL)).clamp_(0, 1)


def _estimate_border_level(levels: Tensor, is_border: Tensor) -> Tensor:
    """Return a level above the noise of those `levels` that `is_border` selects."""
    weights = is_border / is_border.sum().clamp(min=1)
    mean = (levels * weights).sum()
    deviation = ((levels - mean).square() * weights).sum().sqrt()
    return mean.relu() + BORDER_DEVIATIONS * deviation
