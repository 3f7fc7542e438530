"""Turns the output of the draw stage into a labeled `Result`."""

from dataclasses import dataclass, field

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from stages.core.frame import (
    Frame,
    FrameTensors,
    OutsideReason,
    SignalWarning,
    Status,
    TrustState,
)
from stages.core.image import RgbImage, to_chw_float
from stages.core.rendered_frame import RenderedFrame, Result
from stages.core.subpixel import to_subpixel
from stages.draw.inset import draw_inset, get_inset_size
from stages.draw.layout import Layout, select_layout
from stages.draw.options import DEFAULT_OPTIONS, OverlayOptions
from stages.draw.step import Draw
from stages.media.colorspace import get_image_size
from stages.media.writers.label import SIMULATED_LABEL, Corner, draw_label, is_top_corner
from stages.media.writers.tags import Tags


@dataclass(eq=False)
class Renderer:
    """Renders the frames of one video. A duplicate frame gets the previous result."""

    overlay: bool
    side_by_side: bool = False
    input_tags: Tags = field(default_factory=Tags)
    """The input's tags, if it is an earlier run's output. Only `simulated_nbi` is passed on."""
    options: OverlayOptions = DEFAULT_OPTIONS
    layout: Layout | None = None
    """A recording's layout. Without one, the first labeled frame of each size determines it."""
    stills: bool = False
    """Whether the frames are unrelated, so that each gets its own layout."""
    last_result: Result | None = None
    _layouts_by_shape: dict[tuple[int, ...], Layout] = field(default_factory=dict, init=False)

    def __call__(self, frame: Frame) -> RenderedFrame:
        if not (frame.repeat and self.last_result):
            self.last_result = render_frame(
                frame,
                self.overlay,
                self.side_by_side,
                self.input_tags.simulated_nbi,
                self.options,
                self._resolve_layout(frame),
            )
        return RenderedFrame.from_frame(
            frame,
            self.last_result,
            labeled=self.overlay,
            side_by_side=self.side_by_side,
        )

    def get_layout(self, frame: Frame) -> Layout | None:
        """Return the layout that has been selected for frames like `frame`, if there is one."""
        return self.layout or self._layouts_by_shape.get(frame.source.shape)

    def _resolve_layout(self, frame: Frame) -> Layout | None:
        if self.stills:
            return None
        if self.layout or not self.overlay:
            return self.layout
        shape = frame.source.shape
        if shape not in self._layouts_by_shape:
            self._layouts_by_shape[shape] = select_layout([frame.source], self.options)
        return self._layouts_by_shape[shape]


def render_frame(
    frame: Frame,
    overlay: bool,
    side_by_side: bool = False,
    is_input_simulated: bool = False,
    options: OverlayOptions = DEFAULT_OPTIONS,
    layout: Layout | None = None,
) -> Result:
    """Label the draw stage's output, and return it.

    No field of `frame` changes, but the labels and the inset are drawn in the memory of
    `frame.tensors.image`. Without a `layout`, one is selected for this frame alone.
    """
    tensors = draw_fallback(frame, overlay, options) if frame.trust.fallback else frame.tensors
    image = frame.source.copy() if tensors.image is None else tensors.image.cpu().numpy()
    blocks = None if tensors.block_mask is None else tensors.block_mask.cpu().numpy()
    status, reason = resolve_status(frame.trust, frame.notice, has_mask=blocks is not None)
    masked = None if blocks is None else _compute_masked_fraction(blocks, tensors.fov_mask)
    simulated = is_input_simulated or (frame.nbi_applied and not frame.trust.fallback)
    if overlay:
        layout = layout or select_layout([frame.source], options)
        if layout.inset and blocks is not None:
            draw_inset(image, frame.source, blocks, layout.inset, options.opacity)
        text = f"{frame.notice.upper()} - {status}" if frame.notice else str(status)
        text += f" ({reason})" if reason else ""
        if masked is not None:
            text += f": {_format_fraction(masked)} masked"
            text += " (hidden)" if options.style == "label" else ""
        if frame.trust.fallback:
            text = "network failed: plain picture"
        _draw_label_beside_inset(image, text, layout.status_label, layout.inset)
        if simulated:
            suffix = "" if masked is None or is_input_simulated else "; mask is of white light"
            _draw_label_beside_inset(
                image, SIMULATED_LABEL + suffix, layout.simulated_label, layout.inset
            )
    if side_by_side:
        bicubic = cv2.resize(frame.source, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
        image = np.hstack([bicubic, image])
        blocks = None if blocks is None else np.hstack([np.zeros_like(blocks), blocks])
    gain = 1.0 if tensors.mean_gain is None else tensors.mean_gain.item()
    return Result(image, blocks, status, masked, simulated, gain, reason)


def resolve_status(
    trust: TrustState, notice: SignalWarning | None, has_mask: bool
) -> tuple[Status, OutsideReason | None]:
    """Return the status that a frame's outputs report, and its reason."""
    if has_mask and trust.fallback:
        return Status.OUTSIDE, OutsideReason.NETWORK_FAILURE
    # No calibration covers the pixels that a decoder's error concealment has synthesized.
    if has_mask and notice == SignalWarning.DAMAGED:
        return Status.OUTSIDE, OutsideReason.DAMAGED_INPUT
    return trust.status, trust.reason


def _draw_label_beside_inset(
    image: RgbImage, text: str, corner: Corner, inset_corner: Corner | None
) -> None:
    """Draw a label, wrapped so that it ends before an inset on the same edge."""
    max_width, height = get_image_size(image)
    if inset_corner and is_top_corner(inset_corner) == is_top_corner(corner):
        inset_width, _ = get_inset_size(max_width, height)
        max_width -= inset_width
    draw_label(image, text, corner, max_width)


def _compute_masked_fraction(blocks: NDArray[np.bool_], fov_mask: Tensor | None) -> float:
    """Return the masked fraction of the field of view. Draw masks no block outside it."""
    block_count = blocks.size if fov_mask is None else np.count_nonzero(fov_mask.cpu().numpy())
    return int(np.count_nonzero(blocks)) / max(1, int(block_count))


def draw_fallback(
    frame: Frame, overlay: bool, options: OverlayOptions = DEFAULT_OPTIONS
) -> FrameTensors:
    """Draw a bicubic upscale of the source, entirely masked if the frame has a threshold."""
    planes = to_chw_float(frame.source[None])
    pixels = to_subpixel(F.interpolate(planes, None, frame.scale, "bicubic"), frame.scale)
    threshold = None if frame.trust.threshold is None else torch.tensor(-torch.inf)
    fov_mask = None if frame.tensors.fov_mask is None else frame.tensors.fov_mask.cpu()
    outputs = Draw(overlay, options=options)(pixels, planes[:, :1], threshold, fov_mask)
    return FrameTensors(
        image=outputs["image"], block_mask=outputs.get("block_mask"), fov_mask=fov_mask
    )


def _format_fraction(fraction: float) -> str:
    if fraction == 0:
        return "nothing"
    return "<1%" if fraction < 0.01 else f"{fraction:.0%}"
