"""A CPU kernel that computes block errors in one pass over the pixels."""

import numpy as np
import torch
from torch import Tensor

from stages.core.jit import Floats, compile_kernel, run_in_strips


def measure_block_errors(pixels: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the result of `compute_block_errors`, for arguments of equal shape."""
    batch, channel_count, subpixel_count, height, width = pixels.shape
    sums = torch.zeros(batch, 1, height, width)
    arrays = (
        tensor.float().contiguous().view(batch, -1, height * width).numpy()
        for tensor in (pixels, ground_truth, sums)
    )
    run_in_strips(_add_squared_errors, height, width, *arrays)
    return sums.div_(channel_count * subpixel_count).div_(255**2)


@compile_kernel
def _add_squared_errors(
    start: int, stop: int, width: int, pixels: Floats, ground_truth: Floats, sums: Floats
) -> None:
    """Process the rows from `start` to `stop`. The arrays are (batch, planes, height * width)."""
    offset = start * width
    for index in range(pixels.shape[0]):
        block_sums = sums[index, 0, offset : stop * width]
        for plane in range(pixels.shape[1]):
            prediction = pixels[index, plane, offset:]
            target = ground_truth[index, plane, offset:]
            for x in range(len(block_sums)):
                difference = _quantize_value(prediction[x]) - _quantize_value(target[x])
                block_sums[x] += difference * difference


@compile_kernel
def _quantize_value(value: np.float32) -> np.float32:
    return np.float32(np.rint(min(max(value, np.float32(0)), np.float32(1)) * np.float32(255)))
