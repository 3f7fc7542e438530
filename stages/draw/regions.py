"""Smooth regions around the masked blocks, as a signed distance field on a coarse grid.

A cell of the grid is a square of blocks. Its size follows the frame's, so that the smallest region
stays visible at any resolution. The field is stored at the cells' corners, the vertices.
"""

import math

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from stages.core.jit import Floats, can_use_kernels, compile_kernel, unsigned

NOMINAL_CELL_COUNT = 300  # Along the frame's shorter side.
# A morphological closing with this disk merges neighboring regions and fills small holes. A larger
# disk, like a larger cell, would turn a sparse scatter of blocks into one large region.
CLOSING_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
# The length is even, so that the filter maps cells to vertices.
BLUR_TAPS = np.array([1, 5, 10, 10, 5, 1], np.float32) / 32
TAP_COUNT = len(BLUR_TAPS)
CENTRAL_TAP = TAP_COUNT // 2 - 1  # The first of the two taps that are adjacent to the vertex.
# The contour is at this density, which is one cell outside a straight edge.
CONTOUR_DENSITY = 0.2
# The field is the square root of the density, which is nearly linear in the distance there.
CONTOUR_LEVEL = math.sqrt(CONTOUR_DENSITY)
# The least density at a vertex of a set cell. It exceeds `CONTOUR_DENSITY`, so the contour encloses
# even an isolated cell.
MIN_VERTEX_DENSITY = 0.28
MIN_SLOPE = 0.1  # Per cell. It bounds the distance where the density is constant.
# The density has one more vertex on each side than the field, for the central differences.
DENSITY_PADDING = (TAP_COUNT // 2 + 1,) * 4


def get_cell_size(height: int, width: int) -> int:
    """Return the side of a cell, in blocks, for a mask of `height` by `width` blocks."""
    return max(1, round(min(height, width) / NOMINAL_CELL_COUNT))


def pool_cells(mask: Tensor, cell_size: int) -> Tensor:
    """Return whether each cell of the boolean (height, width) `mask` has a block that is set."""
    if cell_size == 1:
        return mask
    if not can_use_kernels(mask):
        return F.max_pool2d(mask[None].float(), cell_size, ceil_mode=True)[0] > 0
    blocks = mask.numpy()
    rows = blocks[::cell_size].copy()
    for offset in range(1, cell_size):
        offset_rows = blocks[offset::cell_size]
        rows[: len(offset_rows)] |= offset_rows
    dilated = cv2.dilate(rows.view(np.uint8), np.ones((1, cell_size), np.uint8), anchor=(0, 0))
    return torch.from_numpy(dilated[:, ::cell_size].copy().view(bool))


class RegionField(nn.Module):
    """Computes the distance to the contour of the regions, which is positive inside them."""

    closing_kernel: Tensor
    blur_kernel: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("closing_kernel", torch.tensor(CLOSING_KERNEL).float()[None, None])
        self.register_buffer(
            "blur_kernel", torch.tensor(np.outer(BLUR_TAPS, BLUR_TAPS))[None, None]
        )

    def forward(self, cells: Tensor, border: Tensor) -> Tensor:
        """Return the approximate signed distance in cells, float32 (rows + 1, columns + 1).

        It is negative at every vertex of a `border` cell. The contour stays about
        one cell from the border and from the frame's edge, and elsewhere encloses all `cells`.

        Args:
            cells: Boolean (rows, columns), True for a cell that has a masked block.
            border: Boolean (rows, columns), True for a cell that has a block of the border.
        """
        if can_use_kernels(cells):
            return _compute_distance_on_cpu(cells, border)
        closed_cells = ~self._dilate_cells(~self._dilate_cells(cells))
        inside_mask = self._compute_density(closed_cells, padding_value=0).sqrt() - CONTOUR_LEVEL
        inside_fov = CONTOUR_LEVEL - self._compute_density(border, padding_value=1).sqrt()
        field = torch.minimum(inside_mask, inside_fov)
        # Dividing by the slope gives the line a uniform width.
        row_step = field[2:, 1:-1] - field[:-2, 1:-1]
        column_step = field[1:-1, 2:] - field[1:-1, :-2]
        squared_slope = (row_step.square() + column_step.square()) / 4 + MIN_SLOPE**2
        return field[1:-1, 1:-1] * squared_slope.rsqrt()

    def _dilate_cells(self, cells: Tensor) -> Tensor:
        padding = len(CLOSING_KERNEL) // 2
        return F.conv2d(cells[None].float(), self.closing_kernel, padding=padding)[0] > 0.5

    def _compute_density(self, cells: Tensor, padding_value: int) -> Tensor:
        """Return the blurred `cells` at the vertices, as float32 (rows + 3, columns + 3)."""
        padded = F.pad(cells[None].float(), DENSITY_PADDING, value=padding_value)
        central_cells = padded[:, CENTRAL_TAP:-CENTRAL_TAP, CENTRAL_TAP:-CENTRAL_TAP]
        adjacent = F.max_pool2d(central_cells, 2, stride=1)
        return torch.maximum(F.conv2d(padded, self.blur_kernel), adjacent * MIN_VERTEX_DENSITY)[0]


def _compute_distance_on_cpu(cells: Tensor, border: Tensor) -> Tensor:
    """Return what the tensor operations of `RegionField.forward` return."""
    closed_cells = cv2.morphologyEx(cells.numpy().view(np.uint8), cv2.MORPH_CLOSE, CLOSING_KERNEL)
    padded_cells, padded_border = (
        np.asarray(
            cv2.copyMakeBorder(array, *DENSITY_PADDING, cv2.BORDER_CONSTANT, value=(value,)),
            np.uint8,
        )
        for array, value in ((closed_cells, 0), (border.numpy().view(np.uint8), 1))
    )
    return torch.from_numpy(_compute_distance(padded_cells, padded_border))


@compile_kernel
def _compute_distance(padded_cells: NDArray[np.uint8], padded_border: NDArray[np.uint8]) -> Floats:
    height = padded_cells.shape[0] - TAP_COUNT + 1
    width = padded_cells.shape[1] - TAP_COUNT + 1
    level = np.float32(CONTOUR_LEVEL)
    columns = np.empty((2, padded_cells.shape[1]), np.float32)
    mask_density = np.empty(width, np.float32)
    border_density = np.empty(width, np.float32)
    field = np.empty((height, width), np.float32)
    for y in range(height):
        _compute_density_row(padded_cells[y:], columns, mask_density)
        _compute_density_row(padded_border[y:], columns, border_density)
        for x in range(width):
            field[y, x] = min(np.sqrt(mask_density[x]) - level, level - np.sqrt(border_density[x]))
    distance = np.empty((height - 2, width - 2), np.float32)
    for y in range(height - 2):
        above = field[y]
        middle = field[y + 1]
        below = field[y + 2]
        for x in range(width - 2):
            row_step = below[unsigned(x + 1)] - above[unsigned(x + 1)]
            column_step = middle[unsigned(x + 2)] - middle[x]
            squared_step = row_step * row_step + column_step * column_step
            slope = np.sqrt(squared_step * np.float32(0.25) + np.float32(MIN_SLOPE**2))
            distance[y, x] = middle[unsigned(x + 1)] / slope
    return distance


@compile_kernel
def _compute_density_row(padded: NDArray[np.uint8], columns: Floats, density: Floats) -> None:
    """Write the `density` of the first rows of `padded`. `columns` is a (2, width) buffer."""
    sums = columns[0]
    floors = columns[1]
    for x in range(len(sums)):
        total = np.float32(0)
        for tap in range(TAP_COUNT):
            total += BLUR_TAPS[tap] * np.float32(padded[tap, x])
        sums[x] = total
        is_adjacent = padded[CENTRAL_TAP, x] | padded[CENTRAL_TAP + 1, x]
        floors[x] = np.float32(MIN_VERTEX_DENSITY) if is_adjacent else np.float32(0)
    for x in range(len(density)):
        total = np.float32(0)
        for tap in range(TAP_COUNT):
            total += BLUR_TAPS[tap] * sums[unsigned(x + tap)]
        floor = max(floors[unsigned(x + CENTRAL_TAP)], floors[unsigned(x + CENTRAL_TAP + 1)])
        density[x] = max(total, floor)
