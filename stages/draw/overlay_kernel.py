"""The CPU form of `blend_layers`, for one row of blocks."""

import numpy as np
from numpy.typing import NDArray

from stages.core.jit import Floats, compile_kernel, unsigned


@compile_kernel
def clamp_to_unit(value: float) -> float:
    """Clamp `value` between 0 and 1. NaN becomes 0."""
    positive = value if value > np.float32(0) else np.float32(0)
    return positive if positive < np.float32(1) else np.float32(1)  # type: ignore[return-value]


@compile_kernel
def interpolate_vertex_rows(vertices: Floats, cell_size: int, corners: Floats) -> None:
    """Interpolate two rows of `vertices` along x, into the (2, width + 1) `corners` of blocks."""
    width = corners.shape[1] - 1
    for row in range(2):
        for offset in range(cell_size):
            weight = np.float32(offset / cell_size)
            for column in range((width - offset) // cell_size + 1):
                left = vertices[row, column]
                right = vertices[row, unsigned(column + min(offset, 1))]
                corners[row, unsigned(column * cell_size + offset)] = left + weight * (right - left)


@compile_kernel
def is_row_covered(corners: Floats, blocks: NDArray[np.uint8]) -> bool:
    """Return whether any of `corners` is inside a region, or any of `blocks` is masked."""
    count = 0
    for x in range(corners.shape[1]):
        count += 1 if corners[0, x] > 0 or corners[1, x] > 0 else 0
    for x in range(len(blocks)):
        count += blocks[x]
    return count > 0


@compile_kernel
def blend_row(
    corners: Floats,
    row_in_cell: int,
    cell_size: int,
    scale: int,
    blocks: NDArray[np.uint8],
    layer_colors: Floats,
    line_width: np.float32,
    colors: Floats,
) -> None:
    """Blend the layers into `colors`, the (3 * scale², width) sub-pixels of a row of `blocks`.

    Args:
        corners: The result of `interpolate_vertex_rows` for the row of cells.
        row_in_cell: The row's index in its cell, from 0 to `cell_size` - 1.
        layer_colors: `OverlayLayers.colors`.
    """
    width = len(blocks)
    subpixel_count = scale * scale
    fill_red, fill_green, fill_blue, fill_opacity = layer_colors[0]
    line_red, line_green, line_blue, line_opacity = layer_colors[1]
    distances = np.empty(width + 1, np.float32)
    for subpixel_y in range(scale):
        y_weight = np.float32((row_in_cell + (subpixel_y + 0.5) / scale) / cell_size)
        for x in range(width + 1):
            distances[x] = corners[0, x] + y_weight * (corners[1, x] - corners[0, x])
        for subpixel_x in range(scale):
            x_weight = np.float32((subpixel_x + 0.5) / scale)
            red = unsigned(subpixel_y * scale + subpixel_x)
            green = unsigned(subpixel_y * scale + subpixel_x + subpixel_count)
            blue = unsigned(subpixel_y * scale + subpixel_x + 2 * subpixel_count)
            for x in range(width):
                distance = distances[x] + x_weight * (distances[unsigned(x + 1)] - distances[x])
                coverage = clamp_to_unit(distance)
                line = (coverage - clamp_to_unit(distance - line_width)) * line_opacity
                fill = (np.float32(1) if blocks[x] else coverage) * fill_opacity
                colors[red, x] = _blend(colors[red, x], fill_red, fill, line_red, line)
                colors[green, x] = _blend(colors[green, x], fill_green, fill, line_green, line)
                colors[blue, x] = _blend(colors[blue, x], fill_blue, fill, line_blue, line)


@compile_kernel
def _blend(
    value: float, fill_value: float, fill_alpha: float, line_value: float, line_alpha: float
) -> float:
    filled = value + fill_alpha * (fill_value - value)
    return clamp_to_unit(filled + line_alpha * (line_value - filled))
