"""The nbi stage."""

from functools import lru_cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.core.frame import Frame
from stages.core.image import RgbImage, as_tensor
from stages.core.ops import to_uint8
from stages.core.step import Step, StepOutputs
from stages.nbi.profile import Profile


def build_dense_lut(table: Tensor) -> Tensor:
    """Interpolate a coarse (blue, green, red, 3) `table` to a LUT of all 2**24 8-bit colors.

    Each int32 entry packs the bytes red, green, blue and 0. The LUT takes 64 MB, but leaves one
    lookup for each pixel and no interpolation.
    """
    lut = torch.zeros(256, 256, 256, 4, dtype=torch.uint8)
    planes = F.interpolate(table.movedim(-1, 1), (256, 256), mode="bilinear", align_corners=True)
    for blue, position in enumerate(torch.linspace(0, len(table) - 1, 256).tolist()):
        lower_index = min(int(position), len(table) - 2)
        plane = planes[lower_index].lerp(planes[lower_index + 1], position - lower_index)
        lut[blue, ..., :3] = to_uint8(plane.contiguous()).movedim(0, -1)
    return lut.view(torch.int32).flatten()


def apply_lut(lut: Tensor, channels: Tensor) -> Tensor:
    """Map uint8 RGB `channels`, (3, ...), through a dense `lut` to uint8 of the same shape."""
    red, green, blue = (channel.flatten().int() for channel in channels)
    packed = lut.index_select(0, red.add_(green, alpha=1 << 8).add_(blue, alpha=1 << 16))
    return torch.stack([packed, packed >> 8, packed >> 16]).to(torch.uint8).view(channels.shape)


def simulate_narrow_band(lut: Tensor, image: RgbImage) -> RgbImage:
    """Return the simulated narrow-band view of a white-light `image`."""
    return apply_lut(lut, as_tensor(image).movedim(-1, 0)).movedim(0, -1).contiguous().numpy()


def load_dense_lut(profile: str | None) -> Tensor:
    """Return the dense LUT of the profile at this path, or of the shipped profile if None."""
    content = Path(profile).read_bytes() if profile and Path(profile).is_file() else b""
    return _build_cached_lut(profile, content)


@lru_cache(maxsize=2)
def _build_cached_lut(profile: str | None, content: bytes) -> Tensor:
    """Build the LUT. `content` is only a cache key, so that a modified file is read again."""
    return build_dense_lut(torch.from_numpy(Profile.load(profile).table()))


class NarrowBand(Step):
    """Simulates narrow-band imaging with a dense LUT.

    The error estimate is not modified, so the mask refers to the white-light image.
    """

    name = "nbi"
    inputs = ("source_bytes", "pixels")
    outputs = ("pixels",)
    lut: Tensor

    def __init__(self, colours: Tensor) -> None:
        super().__init__()
        self.register_buffer("lut", colours)

    def prepare_frame(self, frame: Frame) -> None:
        frame.nbi_applied = True

    def forward(
        self, source_bytes: Tensor | None = None, pixels: Tensor | None = None
    ) -> StepOutputs:
        if pixels is None:
            assert source_bytes is not None
            channels = source_bytes.movedim(-1, 0)[:, None]
        else:
            channels = to_uint8(pixels[0])
        return {
            "pixels": apply_lut(self.lut, channels)[None].float().mul_(1 / 255),
            "source_bytes": None,
        }
