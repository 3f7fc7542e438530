"""The mask's fill and outline, blended into pixels in the sub-pixel layout."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stages.core.subpixel import get_scale
from stages.draw.options import OverlayOptions
from stages.draw.regions import RegionField, get_cell_size, pool_cells

# Both colors are RGB on a 0..1 scale. Red would resemble blood, and yellow-green bile. Their blue
# exceeds 1, because a blend of any displayable blue with yellow tissue would be olive or gray.
LINE_COLOR = (0.05, 0.42, 1.25)
FILL_COLOR = (0.0, 0.45, 1.3)
# The opacities of the fill and of the line for each style, as fractions of `overlay_opacity`.
STYLE_OPACITIES = {"outline": (0.26, 1.0), "tint": (0.5, 0.0)}
# What the fill's opacity gains as the mask grows to the entire field of view. Without unmasked
# tissue for comparison, a light fill would look like the tissue's own color.
FULL_MASK_FILL_GAIN = 0.22
LINE_WIDTH_FRACTION = 1 / 420  # Of the output's shorter side.
MIN_LINE_WIDTH = 2.0  # Output pixels. A thinner line loses its color in 4:2:0 video.


class OverlayLayers(NamedTuple):
    """What is blended into one frame, by `blend_layers` or by the CPU kernel."""

    distance: Tensor
    """The result of `RegionField`, in output pixels."""
    block_mask: Tensor
    """Boolean (height, width). These blocks are filled even where the contour excludes them."""
    colors: Tensor
    """Float32 (2, 4): the red, green, blue and opacity of the fill, and then of the line."""
    cell_size: int
    line_width: float
    """In output pixels. The line lies inside the contour."""


class Overlay(nn.Module):
    """Converts a mask to the layers of a style in `STYLE_OPACITIES`."""

    colors: Tensor
    color_gains: Tensor

    def __init__(self, options: OverlayOptions) -> None:
        super().__init__()
        self.region_field = RegionField()
        colors = torch.tensor([FILL_COLOR, LINE_COLOR])
        opacities = torch.tensor(STYLE_OPACITIES[options.style]) * options.opacity
        self.register_buffer("colors", torch.column_stack([colors, opacities]))
        color_gains = torch.zeros_like(self.colors)
        color_gains[0, 3] = FULL_MASK_FILL_GAIN * options.opacity
        self.register_buffer("color_gains", color_gains)

    def forward(self, block_mask: Tensor, fov_mask: Tensor | None, scale: int) -> OverlayLayers:
        """Return the layers for boolean (height, width) masks, and an output `scale` times that."""
        cell_size = get_cell_size(*block_mask.shape)
        cells = pool_cells(block_mask, cell_size)
        border = torch.zeros_like(cells) if fov_mask is None else pool_cells(~fov_mask, cell_size)
        distance = self.region_field(cells, border).mul_(cell_size * scale)
        masked_fraction = cells.count_nonzero() / (cells | ~border).count_nonzero().clamp_(min=1)
        colors = torch.addcmul(self.colors, self.color_gains, masked_fraction)
        line_width = max(MIN_LINE_WIDTH, min(block_mask.shape) * scale * LINE_WIDTH_FRACTION)
        return OverlayLayers(distance, block_mask, colors, cell_size, line_width)


def blend_layers(pixels: Tensor, layers: OverlayLayers) -> Tensor:
    """Return `pixels`, a batch of one, with `layers` blended in. Values may exceed 1."""
    distance = _interpolate_distance(layers, get_scale(pixels))
    coverage = distance.clamp(0, 1)
    line_coverage = coverage - (distance - layers.line_width).clamp_(0, 1)
    fill_coverage = torch.maximum(coverage, layers.block_mask)
    fill, line = layers.colors[:, :, None, None, None]
    # Clamp first, or the overlay would be invisible in a highlight that exceeds 1.
    filled = pixels.clamp(0, 1).lerp_(fill[:3], fill_coverage * fill[3])
    return filled.lerp_(line[:3], line_coverage * line[3])


def _interpolate_distance(layers: OverlayLayers, scale: int) -> Tensor:
    """Return the bilinear distance at each output pixel's center, as (scale², height, width)."""
    height, width = layers.block_mask.shape
    corners = layers.distance
    if layers.cell_size > 1:
        size = [(vertex_count - 1) * layers.cell_size + 1 for vertex_count in corners.shape]
        corners = F.interpolate(corners[None, None], size, mode="bilinear", align_corners=True)
        corners = corners[0, 0, : height + 1, : width + 1]
    offsets = torch.arange(0.5 / scale, 1, 1 / scale, device=corners.device)[:, None, None]
    rows = torch.lerp(corners[:-1], corners[1:], offsets)[:, None]
    return torch.lerp(rows[..., :-1], rows[..., 1:], offsets).flatten(0, 1)
