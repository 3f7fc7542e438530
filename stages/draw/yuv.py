"""Conversion from the sub-pixel layout directly to limited-range YUV 4:2:0."""

import torch
from torch import Tensor, nn

from stages.core.subpixel import get_scale, pixel_shuffle_uint8
from stages.media.colorspace import BT601, BT709, get_default_matrix

# The weights of red and blue in luma (Kr, Kb).
LUMA_COEFFICIENTS = {BT601: (0.299, 0.114), BT709: (0.2126, 0.0722)}
# Limited range, in 8-bit code values.
LUMA_RANGE = 219
LUMA_OFFSET = 16
CHROMA_RANGE = 224
CHROMA_OFFSET = 128


def compute_yuv_transform(colorspace: int) -> Tensor:
    """Return (3, 4): the weights of RGB in 0..1, and the offset, for 8-bit Y, U and V."""
    red, _, blue = torch.eye(3)
    red_weight, blue_weight = LUMA_COEFFICIENTS[colorspace]
    luma = torch.tensor([red_weight, 1 - red_weight - blue_weight, blue_weight])
    blue_difference = (blue - luma) / (2 - 2 * blue_weight)
    red_difference = (red - luma) / (2 - 2 * red_weight)
    matrix = torch.stack([luma, blue_difference, red_difference])
    ranges = torch.tensor([[LUMA_RANGE], [CHROMA_RANGE], [CHROMA_RANGE]])
    offsets = torch.tensor([[LUMA_OFFSET], [CHROMA_OFFSET], [CHROMA_OFFSET]])
    return torch.cat([matrix * ranges, offsets], dim=1)


class ToYuv(nn.Module):
    """Converts pixels to a `Yuv420Image` image, with the default color matrix for its size."""

    def __init__(self) -> None:
        super().__init__()
        for colorspace in LUMA_COEFFICIENTS:
            self.register_buffer(f"transform_{colorspace}", compute_yuv_transform(colorspace))

    def get_transform(self, pixels: Tensor) -> Tensor:
        """Return (3, 4) for the size of `pixels`: the RGB weights and the offset of Y, U and V."""
        scale = get_scale(pixels)
        height, width = pixels.shape[-2:]
        return getattr(self, f"transform_{get_default_matrix(width * scale, height * scale)}")

    def forward(self, pixels: Tensor) -> Tensor:
        """Convert a batch of one, in 0..1 and of even output size, to uint8 Y, U and V planes."""
        scale = get_scale(pixels)
        height, width = pixels.shape[-2:]
        matrix = self.get_transform(pixels)[:, :3]
        # Sum each 2x2 cell of output pixels, for the chroma planes.
        if scale == 1:
            row_sums = pixels[0, ..., ::2, :] + pixels[0, ..., 1::2, :]
            cell_sums = row_sums[..., ::2] + row_sums[..., 1::2]
        else:
            grid = pixels.view(3, scale, scale, height, width)
            row_sums = grid[:, ::2] + grid[:, 1::2]
            cell_sums = (row_sums[:, :, ::2] + row_sums[:, :, 1::2]).flatten(1, 2)
        luma = (matrix[:1] @ pixels.view(3, -1)).view(1, -1, height, width)
        chroma = (matrix[1:] / 4 @ cell_sums.view(3, -1)).view(2, 1, *cell_sums.shape[1:])
        planes = [
            pixel_shuffle_uint8(luma, 1, LUMA_OFFSET),
            *(pixel_shuffle_uint8(plane, 1, CHROMA_OFFSET) for plane in chroma),
        ]
        return torch.cat([plane.flatten() for plane in planes]).view(-1, width * scale)
