"""An adapter for third-party single-image SR models, which spandrel loads."""

import hashlib
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.core.subpixel import to_subpixel
from stages.sr.model import SingleImageSRModel
from stages.utils.config import Config
from stages.utils.errors import InputError, format_error
from stages.utils.optional import import_optional

DETAIL_GAIN = 8  # Scales the features to about unit magnitude.


class SpandrelModel(SingleImageSRModel):
    """A spandrel model. Its features derive from its output, so any architecture works."""

    def __init__(self, path: Path) -> None:
        super().__init__(Config())
        spandrel = import_optional("spandrel", "bench")
        try:
            self.descriptor: Any = spandrel.ModelLoader().load_from_file(path).eval()
        except Exception as error:  # Each file format has errors of its own.
            raise InputError(f"spandrel cannot load {path} ({format_error(error)})") from error
        descriptor = self.descriptor
        is_rgb = descriptor.input_channels == descriptor.output_channels == 3
        if not (is_rgb and isinstance(descriptor, spandrel.ImageModelDescriptor)):
            raise InputError(f"{path} is not a model from one RGB picture to another")
        self.layers = descriptor.model.requires_grad_(False)
        for layer in self.layers.modules():
            if hasattr(layer, "update_params"):
                # SPAN would otherwise reparameterize its kernels on every frame.
                layer.update_params()
                layer.update_params = lambda: None
        self.feature_width = 3 + 3 * descriptor.scale**2
        self.pools = descriptor.scale == 4
        self.provenance = {"footage": []}
        with path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()

    def compute_fingerprint(self) -> str:
        return self.digest

    def supports_dtype(self, precision: torch.dtype) -> bool:
        descriptor = self.descriptor
        return (
            descriptor.supports_half if precision == torch.float16 else descriptor.supports_bfloat16
        )

    def upscale_frame(self, frame: Tensor, scale: int) -> tuple[Tensor, Tensor]:
        native_scale = self.descriptor.scale
        with self.reduced_precision(frame):
            upscaled = self.descriptor(frame.contiguous(memory_format=torch.channels_last))
        upscaled = upscaled.float().contiguous()
        pixels = to_subpixel(upscaled, native_scale)
        detail = (pixels - frame[:, :, None]).flatten(1, 2) * DETAIL_GAIN
        if scale != native_scale:
            size = [side * scale for side in frame.shape[-2:]]
            mode = "area" if native_scale % scale == 0 else "bicubic"
            pixels = to_subpixel(F.interpolate(upscaled, size, mode=mode), scale)
        return pixels.clone(), torch.cat([frame - 0.5, detail], dim=1)
