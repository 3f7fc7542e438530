"""The two upsamplers, which turn a trunk's features into output pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stages.core.quantization import mix_channels
from stages.core.subpixel import (
    SCALES,
    compute_block_means,
    pool_subpixels,
    to_subpixel,
    unfold_cells,
)
from stages.sr import kernels

# The trunk's activations have about unit magnitude, and the image residual about a tenth of that.
RESIDUAL_SCALE = 0.1


def create_conv3x3(in_channels: int, out_channels: int) -> nn.Conv2d:
    """Create a 3x3 convolution that preserves the spatial size."""
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


def project_to_planes(features: Tensor, matrix: Tensor, stride: int, size: torch.Size) -> Tensor:
    """Multiply the channels of `features` by `matrix`, giving planar floats of `size`."""
    if kernels.supports_features(features):
        return kernels.project_features(features, matrix, stride, size)
    return unfold_cells(mix_channels(features, matrix), stride, size)


class DirectUpsampler(nn.Module):
    """Denoises at input resolution, interpolates, and adds detail: three matrix products.

    Matrix products convert channels-last features to the planar sub-pixel layout at no extra cost,
    and the pooling for smaller scales folds into their weights.
    """

    bilinear: Tensor

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        max_scale = SCALES[0] // stride
        # These attribute names are stored tensor names. `denoise` projects features to an RGB
        # residual, `keep` to the temporal blend gate, and `detail` to the sub-pixel residual.
        self.denoise = nn.Parameter(torch.zeros(3 * stride**2, width))
        self.keep = nn.Parameter(torch.zeros(stride**2, width))
        self.detail = nn.Parameter(torch.zeros(48, width))
        offsets = (torch.arange(max_scale) + 0.5) / max_scale - 0.5
        bilinear = (1 - (offsets[:, None] - torch.arange(-1, 2)).abs()).clamp(min=0)
        self.register_buffer("bilinear", torch.kron(bilinear, bilinear), persistent=False)
        # `kernel` is the learned offset from the bilinear interpolation kernel.
        self.kernel = nn.Parameter(torch.zeros(max_scale**2, 9))

    def forward(
        self, frame: Tensor, previous: Tensor | None, features: Tensor, scale: int
    ) -> tuple[Tensor, Tensor]:
        """Return the output in the sub-pixel layout, and the denoised frame.

        Args:
            frame: (batch, 3, height, width) in [0, 1].
            previous: The previous denoised frame, warped, and a validity plane that is 0 if there
                is none.
            features: The trunk's output.
            scale: The upscaling factor.
        """
        size = frame.shape[-2:]
        matrix = self.denoise if previous is None else torch.cat([self.denoise, self.keep])
        coarse = project_to_planes(features, matrix * RESIDUAL_SCALE, self.stride, size)
        denoised = frame + coarse[:, :3]
        if previous is not None:
            # A narrow trunk approximates products poorly, so the temporal blend is explicit.
            blend_weight = (coarse[:, 3:] * (2 / RESIDUAL_SCALE) - 1).sigmoid() * previous[:, 3:]
            denoised = denoised.lerp(previous[:, :3], blend_weight)
        return self._interpolate_with_detail(denoised, features, scale), denoised

    def _interpolate_with_detail(self, denoised: Tensor, features: Tensor, scale: int) -> Tensor:
        batch, _, height, width = denoised.shape
        subpixel_rows = self.detail.view(3, len(self.kernel), self.stride**2, -1)
        matrix = pool_subpixels(subpixel_rows, scale, dim=1).flatten(0, 2) * RESIDUAL_SCALE
        # Kernel rows sum to one. Otherwise `denoised` would drift to compensate, and be unusable as
        # the next frame's `previous`.
        kernel_offset = self.kernel - self.kernel.mean(1, keepdim=True)
        kernel = pool_subpixels(self.bilinear + kernel_offset * RESIDUAL_SCALE, scale, dim=0)
        padded = F.pad(denoised, (1, 1, 1, 1), mode="replicate")
        if kernels.supports_features(features):
            return kernels.upsample_features(features, matrix, self.stride, padded, kernel)
        detail = project_to_planes(features, matrix, self.stride, denoised.shape[-2:])
        taps = [padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3)]
        pixels = detail.view(batch * 3, scale * scale, -1)
        columns = torch.stack(taps, dim=2).view(batch * 3, 9, -1)
        pixels.baddbmm_(kernel.expand(batch * 3, -1, -1), columns)
        return pixels.view(batch, 3, scale * scale, height, width)


class StagedUpsampler(nn.Module):
    """BasicVSR's upsampler: two pixel shuffles, two convolutions and a bilinear skip."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for _ in range(2):
            layers += [
                create_conv3x3(width, width * 4),
                nn.PixelShuffle(2),
                nn.LeakyReLU(0.1, True),
            ]
        self.layers = nn.Sequential(
            *layers, create_conv3x3(width, width), nn.LeakyReLU(0.1, True), create_conv3x3(width, 3)
        )

    def forward(self, frame: Tensor, features: Tensor, scale: int) -> tuple[Tensor, Tensor]:
        skip = F.interpolate(frame, scale_factor=4, mode="bilinear")
        pixels = to_subpixel(skip + self.layers(features).float() * RESIDUAL_SCALE, 4)
        return pool_subpixels(pixels, scale), compute_block_means(pixels)
