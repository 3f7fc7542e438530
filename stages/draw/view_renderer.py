"""Turns a view into the rendered frame that a run with a page's choices would write."""

from dataclasses import replace

import torch

from stages.core.frame import Frame, FrameTensors, TrustState
from stages.core.image import to_chw_float
from stages.core.rendered_frame import RenderedFrame
from stages.core.subpixel import to_subpixel
from stages.core.view import MaskLevel, View
from stages.draw.renderer import Renderer
from stages.draw.step import Draw


@torch.inference_mode()
def render_view(
    frame: Frame, view: View, level: MaskLevel | None, renderer: Renderer
) -> RenderedFrame:
    """Draw the mask of `level`, or none, on a copy of the image of `view`, and label it.

    The overlay is blended into 8-bit pixels, so those under it may differ from a run's by 1.
    """
    scale = view.image.shape[1] // frame.source.shape[1]
    pixels = to_subpixel(to_chw_float(view.image[None]), scale)
    trust = TrustState(fallback=view.info.fallback)
    mask_inputs = {}
    if level and view.ranks is not None:
        ranks = torch.tensor(view.ranks)
        trust.threshold = level.min_rank
        trust.status = level.status
        trust.reason = level.reason
        mask_inputs = {
            "log_error": ranks[None, None],
            "threshold": torch.tensor(level.min_rank),
            "fov_mask": ranks > 0,
        }
    outputs = Draw(renderer.overlay, options=renderer.options)(pixels, **mask_inputs)
    tensors = FrameTensors(
        image=outputs["image"],
        block_mask=outputs.get("block_mask"),
        fov_mask=mask_inputs.get("fov_mask"),
        mean_gain=torch.tensor(view.info.gain),
    )
    nbi_applied = view.info.nbi_applied
    return renderer(
        replace(
            frame, repeat=False, scale=scale, nbi_applied=nbi_applied, tensors=tensors, trust=trust
        )
    )
