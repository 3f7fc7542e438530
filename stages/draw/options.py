"""The options that determine how the mask and the labels are drawn."""

from dataclasses import dataclass
from typing import Literal

from stages.media.writers.label import Corner

OverlayStyle = Literal["outline", "tint", "inset", "label"]
LabelPosition = Literal["auto", Corner]

DEFAULT_OPACITY = 0.7
MIN_OPACITY = 0.1  # The mask must not become invisible while the label implies that it is drawn.


@dataclass(frozen=True)
class OverlayOptions:
    """The settings `overlay_style`, `overlay_opacity` and `label_position`."""

    style: OverlayStyle = "outline"
    opacity: float = DEFAULT_OPACITY
    label_position: LabelPosition = "auto"


DEFAULT_OPTIONS = OverlayOptions()
