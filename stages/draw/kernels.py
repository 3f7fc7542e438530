"""A CPU kernel that draws the overlay and writes RGB or YUV bytes, in one pass over the pixels."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stages.core.jit import Floats, compile_kernel, run_in_strips, unsigned
from stages.core.subpixel import get_scale
from stages.draw.overlay import OverlayLayers
from stages.draw.overlay_kernel import (
    blend_row,
    clamp_to_unit,
    interpolate_vertex_rows,
    is_row_covered,
)

Bytes = NDArray[np.uint8]
OverlayArrays = tuple[Floats, Bytes, Floats, int, np.float32]
"""The fields of `OverlayLayers`, in types that Numba accepts."""

NO_OVERLAY: OverlayArrays = (
    np.empty((0, 0), np.float32),
    np.empty((0, 0), np.uint8),
    np.empty((0, 0), np.float32),
    1,
    np.float32(0),
)
# A transform's rows are three channel weights and an offset, in 8-bit code values.
RGB_TRANSFORM = 255 * np.eye(3, 4, dtype=np.float32)


def draw_image(
    pixels: Tensor, layers: OverlayLayers | None, yuv_transform: Tensor | None
) -> Tensor:
    """Return what `blend_layers`, and then `ToYuv` or `pixel_shuffle_uint8`, return.

    Args:
        pixels: A contiguous batch of one in the sub-pixel layout.
        layers: The overlay, or None to draw none.
        yuv_transform: The result of `ToYuv.get_transform`, or None for RGB.
    """
    scale = get_scale(pixels)
    height, width = pixels.shape[-2:]
    overlay = NO_OVERLAY
    if layers:
        overlay = (
            layers.distance.contiguous().numpy(),
            layers.block_mask.contiguous().numpy().view(np.uint8),
            layers.colors.numpy(),
            layers.cell_size,
            np.float32(layers.line_width),
        )
    is_yuv = yuv_transform is not None
    transform = RGB_TRANSFORM if yuv_transform is None else yuv_transform.numpy()
    shape = (
        (height * scale * 3 // 2, width * scale) if is_yuv else (height * scale, width * scale, 3)
    )
    image = torch.empty(shape, dtype=torch.uint8)
    planes = pixels[0].flatten(0, 1).numpy()
    arguments = (planes, scale, overlay, transform, is_yuv, image.view(-1).numpy())
    run_in_strips(_draw_rows, height, *arguments)
    return image


@compile_kernel
def _draw_rows(
    start: int,
    stop: int,
    planes: Floats,
    scale: int,
    overlay: OverlayArrays,
    transform: Floats,
    is_yuv: bool,
    image: Bytes,
) -> None:
    """Write the bytes of the flat `image` that the input rows from `start` to `stop` cover."""
    _, height, width = planes.shape
    output_width = scale * width
    luma_size = output_width * scale * height
    colors = np.empty((3 * scale * scale, width), np.float32)
    cell_sums = np.zeros((3 * scale, width), np.float32)
    subpixel_rows = np.empty((scale, width), np.uint8)
    channel_rows = np.empty((3, output_width), np.uint8)
    distance, block_mask, layer_colors, cell_size, line_width = overlay
    corners = np.empty((2, width + 1), np.float32)
    for y in range(start, stop):
        _load_row(planes, y, colors)
        if len(block_mask):
            cell_row, row_in_cell = divmod(y, cell_size)
            if y == start or row_in_cell == 0:
                interpolate_vertex_rows(distance[cell_row:], cell_size, corners)
            blocks = block_mask[y]
            if is_row_covered(corners, blocks):
                blend_row(
                    corners, row_in_cell, cell_size, scale, blocks, layer_colors, line_width, colors
                )
        for output_y in range(scale * y, scale * (y + 1)):
            first = output_y % scale * scale
            if not is_yuv:
                for channel in range(3):
                    _quantize_rows(colors, first, transform[channel], subpixel_rows)
                    _interleave_rows(subpixel_rows, channel_rows[channel])
                _interleave_rows(channel_rows, image[3 * output_y * output_width :])
                continue
            _quantize_rows(colors, first, transform[0], subpixel_rows)
            _interleave_rows(subpixel_rows, image[output_y * output_width :])
            _add_to_cells(colors, first, output_y % 2 == 0, cell_sums)
            if output_y % 2:
                offset = luma_size + output_y // 2 * (output_width // 2)
                _write_chroma(cell_sums, transform[1], image[offset:])
                _write_chroma(cell_sums, transform[2], image[offset + luma_size // 4 :])


@compile_kernel
def _round_half_even(value: float) -> np.int32:
    """Round half to even, as `to_uint8` does on a CPU."""
    return np.int32(np.rint(value))


@compile_kernel
def _load_row(planes: Floats, y: int, colors: Floats) -> None:
    for plane in range(len(planes)):
        for x in range(planes.shape[2]):
            colors[plane, x] = clamp_to_unit(planes[plane, y, x])


@compile_kernel
def _quantize_rows(colors: Floats, first: int, weights: Floats, rows: Bytes) -> None:
    """Fill `rows` with one output channel of the sub-pixels from `first` on."""
    subpixel_count = len(colors) // 3
    red, green, blue, offset = weights
    for index in range(len(rows)):
        plane = first + index
        for x in range(rows.shape[1]):
            value = offset + red * colors[unsigned(plane), x]
            value += green * colors[unsigned(plane + subpixel_count), x]
            value += blue * colors[unsigned(plane + 2 * subpixel_count), x]
            rows[index, x] = _round_half_even(value)


@compile_kernel
def _add_to_cells(colors: Floats, first: int, is_upper_row: bool, cell_sums: Floats) -> None:
    """Add the row of sub-pixels from `first` on to `cell_sums`, or start the sums with it."""
    scale = len(cell_sums) // 3
    for index in range(len(cell_sums)):
        plane = unsigned(index // scale * scale * scale + first + index % scale)
        if is_upper_row:
            for x in range(colors.shape[1]):
                cell_sums[index, x] = colors[plane, x]
        else:
            for x in range(colors.shape[1]):
                cell_sums[index, x] += colors[plane, x]


@compile_kernel
def _write_chroma(cell_sums: Floats, weights: Floats, output: Bytes) -> None:
    """Write a row of chroma from (3 * scale, width) `cell_sums`, which sum two rows of pixels."""
    scale = len(cell_sums) // 3
    width = cell_sums.shape[1]
    red, green, blue, offset = weights
    halves = np.empty((scale, width), np.float32)
    for index in range(scale):
        for x in range(width):
            value = red * cell_sums[index, x] + green * cell_sums[unsigned(scale + index), x]
            value += blue * cell_sums[unsigned(2 * scale + index), x]
            halves[index, x] = value * np.float32(0.25)
    if scale == 1:
        for x in range(width // 2):
            value = offset + halves[0, unsigned(2 * x)] + halves[0, unsigned(2 * x + 1)]
            output[x] = _round_half_even(value)
        return
    rows = np.empty((scale // 2, width), np.uint8)
    for index in range(len(rows)):
        for x in range(width):
            value = offset + halves[2 * index, x] + halves[2 * index + 1, x]
            rows[index, x] = _round_half_even(value)
    _interleave_rows(rows, output)


@compile_kernel
def _interleave_rows(rows: Bytes, output: Bytes) -> None:
    """Write the elements of one to four `rows` alternately to the start of `output`."""
    # Each loop has a constant step, which the compiler turns into vector shuffles.
    count, width = rows.shape
    if count == 1:
        for x in range(width):
            output[x] = rows[0, x]
    elif count == 2:
        for x in range(width):
            output[unsigned(2 * x)] = rows[0, x]
            output[unsigned(2 * x + 1)] = rows[1, x]
    elif count == 3:
        for x in range(width):
            output[unsigned(3 * x)] = rows[0, x]
            output[unsigned(3 * x + 1)] = rows[1, x]
            output[unsigned(3 * x + 2)] = rows[2, x]
    else:
        for x in range(width):
            output[unsigned(4 * x)] = rows[0, x]
            output[unsigned(4 * x + 1)] = rows[1, x]
            output[unsigned(4 * x + 2)] = rows[2, x]
            output[unsigned(4 * x + 3)] = rows[3, x]
