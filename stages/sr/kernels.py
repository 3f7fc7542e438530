"""CPU kernels that project a quantized trunk's features to planes, and interpolate the output."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from stages.core.jit import Floats, compile_kernel, run_in_strips, unsigned
from stages.core.quantization import QUANT_SCALE

Block = tuple[float, ...]

# The matrix product works on tiles of this many cells. A constant width lets the compiler prove
# that rows do not overlap, and so vectorize.
TILE = 128
# Products are buffered for about this many cells, so that each plane is written in long runs.
BAND_CELLS = 2048
# One pass over a tile adds this many input channels, which fill one word, to as many outputs.
BLOCK = 4


def supports_features(features: Tensor) -> bool:
    """Return whether the kernels take `features`: quantized, and of whole blocks of channels."""
    return features.dtype == torch.uint8 and features.shape[1] % BLOCK == 0


def project_features(features: Tensor, matrix: Tensor, stride: int, size: torch.Size) -> Tensor:
    """Fuse `mix_channels` and `unfold_cells` for a batch of one, giving planes of `size`."""
    planes = torch.empty(1, len(matrix) // stride**2, *size)
    no_base = np.empty((0, 0, 0), np.float32)
    _run_projection(features, matrix, stride, no_base, no_base.reshape(0, 9), planes)
    return planes


def upsample_features(
    features: Tensor, matrix: Tensor, stride: int, padded: Tensor, kernel: Tensor
) -> Tensor:
    """Return the detail that `matrix` projects, plus `padded` interpolated by `kernel`.

    Args:
        padded: (1, 3, height + 2, width + 2).
        kernel: (scale², 9).

    Returns:
        Pixels in the sub-pixel layout.
    """
    pixels = torch.empty(1, 3, len(kernel), padded.shape[2] - 2, padded.shape[3] - 2)
    base = padded[0].contiguous().numpy()
    taps = kernel.contiguous().numpy()
    _run_projection(features, matrix, stride, base, taps, pixels.flatten(1, 2))
    return pixels


def _run_projection(
    features: Tensor, matrix: Tensor, stride: int, base: Floats, taps: Floats, planes: Tensor
) -> None:
    # Reading four channels as one word quarters the cost of the transposition.
    words = features[0].movedim(0, -1).contiguous().numpy().view(np.uint32)
    weights = F.pad(matrix * QUANT_SCALE, (0, 0, 0, -len(matrix) % BLOCK)).numpy()
    run_in_strips(_project_rows, len(words), words, weights, stride, base, taps, planes[0].numpy())


@compile_kernel
def _project_rows(
    start: int,
    stop: int,
    words: NDArray[np.uint32],
    weights: Floats,
    stride: int,
    base: Floats,
    taps: Floats,
    planes: Floats,
) -> None:
    """Write the rows of `planes` that the rows of cells from `start` to `stop` cover."""
    _, cell_count, word_count = words.shape
    plane_count, height, width = planes.shape
    band_rows = max(1, BAND_CELLS // cell_count)
    products = np.empty((len(weights), band_rows * cell_count + TILE), np.float32)
    row = np.empty(stride * cell_count, np.float32)
    for top in range(start, stop, band_rows):
        bottom = min(top + band_rows, stop)
        _multiply_band(weights, words[top:bottom].reshape(-1, word_count), products)
        for plane in range(plane_count):
            for y in range(top * stride, min(bottom * stride, height)):
                index = (plane * stride + y % stride) * stride
                left = (y // stride - top) * cell_count
                if stride == 1:
                    for x in range(cell_count):
                        row[x] = products[index, unsigned(left + x)]
                else:
                    for x in range(cell_count):
                        row[unsigned(2 * x)] = products[index, unsigned(left + x)]
                        row[unsigned(2 * x + 1)] = products[index + 1, unsigned(left + x)]
                if len(taps):
                    _add_taps(row, base, taps, planes, plane, y)
                else:
                    for x in range(width):
                        planes[plane, y, x] = row[x]


@compile_kernel
def _multiply_band(weights: Floats, words: NDArray[np.uint32], products: Floats) -> None:
    """Write the product of `weights` and the (cells, channels / 4) `words` to `products`."""
    inputs = np.zeros(weights.shape[1] * TILE, np.float32)
    transposed = np.zeros(TILE, np.uint32)
    sums = np.empty(len(weights) * TILE, np.float32)
    for left in range(0, len(words), TILE):
        _load_tile(words[left : left + TILE], transposed, inputs)
        _multiply_tile(weights, inputs, sums)
        for index in range(len(weights)):
            for x in range(TILE):
                products[index, unsigned(left + x)] = sums[unsigned(index * TILE + x)]


@compile_kernel
def _load_tile(words: NDArray[np.uint32], transposed: NDArray[np.uint32], inputs: Floats) -> None:
    """Convert (cells, channels / 4) `words` to `inputs`, which has `TILE` floats per channel."""
    for word_index in range(words.shape[1]):
        for x in range(len(words)):
            transposed[x] = words[x, word_index]
        for byte_index in range(BLOCK):
            offset = (BLOCK * word_index + byte_index) * TILE
            shift = np.uint32(8 * byte_index)
            for x in range(TILE):
                inputs[unsigned(offset + x)] = np.uint8(transposed[x] >> shift)


@compile_kernel
def _multiply_tile(weights: Floats, inputs: Floats, sums: Floats) -> None:
    """Write `weights @ inputs` to `sums`. Both are flat, with rows of `TILE` floats."""
    for index in range(len(sums)):
        sums[index] = 0
    input_count = weights.shape[1]
    flat_weights = weights.reshape(-1)
    for output_index in range(0, len(weights), BLOCK):
        for input_index in range(0, input_count, BLOCK):
            offset = output_index * input_count + input_index
            first = _load_block(flat_weights, offset, 1)
            second = _load_block(flat_weights, offset + input_count, 1)
            third = _load_block(flat_weights, offset + 2 * input_count, 1)
            fourth = _load_block(flat_weights, offset + 3 * input_count, 1)
            for x in range(TILE):
                values = _load_block(inputs, input_index * TILE + x, TILE)
                index = output_index * TILE + x
                sums[unsigned(index)] += _dot_blocks(first, values)
                sums[unsigned(index + TILE)] += _dot_blocks(second, values)
                sums[unsigned(index + 2 * TILE)] += _dot_blocks(third, values)
                sums[unsigned(index + 3 * TILE)] += _dot_blocks(fourth, values)


@compile_kernel
def _load_block(values: Floats, index: int, step: int) -> Block:
    return (
        values[unsigned(index)],
        values[unsigned(index + step)],
        values[unsigned(index + 2 * step)],
        values[unsigned(index + 3 * step)],
    )


@compile_kernel
def _dot_blocks(first: Block, second: Block) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2] + first[3] * second[3]


@compile_kernel
def _add_taps(
    detail: Floats, base: Floats, taps: Floats, planes: Floats, plane: int, y: int
) -> None:
    """Write row `y` of `plane`: `detail` plus its 3x3 filter in `taps` over the padded `base`."""
    channel, subpixel = divmod(plane, len(taps))
    above = taps[subpixel, 0], taps[subpixel, 1], taps[subpixel, 2]
    middle = taps[subpixel, 3], taps[subpixel, 4], taps[subpixel, 5]
    below = taps[subpixel, 6], taps[subpixel, 7], taps[subpixel, 8]
    for x in range(planes.shape[2]):
        planes[plane, y, x] = (
            detail[x]
            + _filter_row(above, base, channel, y, x)
            + _filter_row(middle, base, channel, y + 1, x)
            + _filter_row(below, base, channel, y + 2, x)
        )


@compile_kernel
def _filter_row(taps: Block, base: Floats, channel: int, y: int, x: int) -> float:
    return (
        taps[0] * base[channel, y, unsigned(x)]
        + taps[1] * base[channel, y, unsigned(x + 1)]
        + taps[2] * base[channel, y, unsigned(x + 2)]
    )
