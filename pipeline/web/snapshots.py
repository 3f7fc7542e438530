"""Lossless images of a frame that a page shows."""

from dataclasses import replace
from typing import Literal

from pipeline.config.view_choices import ViewChoices
from pipeline.web.frame_message import EncodedView, FramePayload
from stages.core.frame import Frame
from stages.core.rendered_frame import RenderedFrame
from stages.core.view import View
from stages.draw.renderer import Renderer
from stages.draw.view_renderer import render_view
from stages.media.writers.tags import Tags, encode_image, label_simulated_nbi

SnapshotKind = Literal["processed", "source", "layers"]
"""The first two are PNG files. `layers` is a lossless frame message, which the page composes."""


def render_choices(
    frame: Frame, view: View, choices: ViewChoices, run_renderer: Renderer
) -> RenderedFrame:
    """Return `view` of `frame` as a run with `choices` and `run_renderer` would render it."""
    options = replace(
        run_renderer.options, style=choices.overlay_style, opacity=choices.overlay_opacity
    )
    # Only the layout for the inset style has a corner for the inset.
    is_inset_changed = (options.style == "inset") != (run_renderer.options.style == "inset")
    layout = None if is_inset_changed else run_renderer.get_layout(frame)
    renderer = Renderer(
        choices.overlay, input_tags=run_renderer.input_tags, options=options, layout=layout
    )
    return render_view(
        frame, view, view.info.find_level(choices.alpha, choices.failure_db), renderer
    )


def encode_snapshot(
    kind: SnapshotKind, frame: Frame, view: View, choices: ViewChoices, run_renderer: Renderer
) -> bytes:
    """Return the snapshot of `frame`, whose view for `choices` is `view`."""
    input_tags = run_renderer.input_tags
    if kind == "source":
        tags = Tags(simulated_nbi=input_tags.simulated_nbi)
        return encode_image(frame.source, tags, frame.pixel_aspect)
    if kind == "layers":
        payload = FramePayload.from_source(frame, input_tags, is_lossless=True)
        encoded_view = EncodedView.from_view(view, is_lossless=True)
        return payload.with_view(encoded_view, choices.picture).encode_message()
    rendered = render_choices(frame, view, choices, run_renderer)
    # A snapshot is usually pasted into a document, which drops its tags.
    image, tags = label_simulated_nbi(rendered.result.frame, Tags.from_frame(rendered))
    return encode_image(image, tags, frame.pixel_aspect)
