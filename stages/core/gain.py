"""A frame's mean gain, estimated from a sparse sample of its pixels."""

from torch import Tensor

from stages.core.subpixel import get_center_subpixels

SAMPLES_PER_SIDE = 48
# Added to both means, so that a black frame has a gain of 1.
LEVEL_OFFSET = 1e-5


def estimate_mean_level(pixels: Tensor, white_level: int = 1) -> Tensor:
    """Return the mean of all channels as displayed, as a scalar from 0 to 1, in constant time.

    Args:
        pixels: In the sub-pixel layout, from 0 to `white_level`. It may be uint8.
    """
    row_step, column_step = (max(1, side // SAMPLES_PER_SIDE) for side in pixels.shape[-2:])
    planes = get_center_subpixels(pixels)
    samples = planes[..., row_step // 2 :: row_step, column_step // 2 :: column_step]
    return (samples / white_level).clamp_(0, 1).mean()


def compute_mean_gain(
    input_level: Tensor, output_pixels: Tensor, previous_gain: Tensor | None = None
) -> Tensor:
    """Return the scalar `mean_gain` after a step.

    Args:
        input_level: The result of `estimate_mean_level` for the step's input.
        previous_gain: The `mean_gain` of the earlier steps, if any has set it.
    """
    gain = (estimate_mean_level(output_pixels) + LEVEL_OFFSET) / (input_level + LEVEL_OFFSET)
    return gain if previous_gain is None else gain * previous_gain
