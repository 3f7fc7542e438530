"""The draw stage: converts pixels and their error estimate to the bytes that an encoder takes."""

import torch
from torch import Tensor

from stages.core.jit import can_use_kernels
from stages.core.step import Step, StepOutputs
from stages.core.subpixel import get_scale, pixel_shuffle_uint8
from stages.draw.kernels import draw_image
from stages.draw.options import DEFAULT_OPTIONS, OverlayOptions
from stages.draw.overlay import STYLE_OPACITIES, Overlay, OverlayLayers, blend_layers
from stages.draw.yuv import ToYuv

FREED_KEYS = ("source_bytes", "features", "threshold")
VIEWED_KEYS = ("pixels", "log_error")


class Draw(Step):
    """Thresholds the error estimate, draws the mask, and converts the result to uint8.

    Every output's mask comes from this step, and no later step alters the overlay.

    Args:
        preserves_input: Whether `VIEWED_KEYS` are neither freed nor overwritten, for a viewer.
    """

    name = "draw"
    inputs = ("pixels", "log_error", "threshold", "fov_mask")
    outputs = ("image", "block_mask")

    def __init__(
        self,
        overlay: bool,
        yuv: bool = False,
        options: OverlayOptions = DEFAULT_OPTIONS,
        preserves_input: bool = False,
    ) -> None:
        super().__init__()
        # The renderer draws the other styles.
        self.overlay = Overlay(options) if overlay and options.style in STYLE_OPACITIES else None
        self.to_yuv = ToYuv() if yuv else None
        self.preserves_input = preserves_input
        self.freed_keys = FREED_KEYS if preserves_input else (*FREED_KEYS, *VIEWED_KEYS)

    def forward(
        self,
        pixels: Tensor | None = None,
        log_error: Tensor | None = None,
        threshold: Tensor | None = None,
        fov_mask: Tensor | None = None,
    ) -> StepOutputs:
        # This is the last step, so it frees every intermediate tensor.
        outputs: StepOutputs = dict.fromkeys(self.freed_keys)
        if pixels is None:  # No stage has modified the source.
            return outputs
        pixels = pixels.contiguous()
        block_mask = None
        if log_error is not None and threshold is not None:
            # Negating `<`, unlike `>=`, also masks a NaN estimate.
            block_mask = torch.logical_not(log_error[0, 0] < threshold)
            if fov_mask is not None:
                block_mask = block_mask & fov_mask
            outputs["block_mask"] = block_mask
        layers = None
        if self.overlay and block_mask is not None:
            layers = self.overlay(block_mask, fov_mask, get_scale(pixels))
        return outputs | {"image": self._draw_image(pixels, layers)}

    def _draw_image(self, pixels: Tensor, layers: OverlayLayers | None) -> Tensor:
        scale = get_scale(pixels)
        has_even_size = all(side * scale % 2 == 0 for side in pixels.shape[-2:])
        to_yuv = self.to_yuv if has_even_size else None
        if can_use_kernels(pixels):
            return draw_image(pixels, layers, to_yuv.get_transform(pixels) if to_yuv else None)
        if layers:
            pixels = blend_layers(pixels, layers)
        elif to_yuv and self.preserves_input:
            pixels = pixels.clone()
        return to_yuv(pixels.clamp_(0, 1)) if to_yuv else pixel_shuffle_uint8(pixels[0])
