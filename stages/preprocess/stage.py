"""The first stage of the chain, named `decode`, which receives frames from a reader."""

from dataclasses import dataclass

import numpy as np

from stages.analysis.duplicates import DuplicateDetector
from stages.analysis.field_of_view import Box, FieldOfView, has_content_outside, has_square_fov
from stages.analysis.scene_cut import SceneCutDetector
from stages.core.frame import Frame
from stages.core.stage import Stage
from stages.media.colorspace import get_image_size
from stages.utils.errors import InputError


@dataclass
class PreprocessStage(Stage):
    """Blanks and crops a decoded frame, and flags duplicate frames and scene cuts."""

    name = "decode"
    crop: Box | None = None
    blank: tuple[Box, ...] = ()
    stills: bool = False
    repeats: DuplicateDetector | None = None
    live: bool = False
    field: FieldOfView | None = None
    """The field of view, if `crop` was derived from it and so must not remove any tissue."""
    required_size: tuple[int, int] | None = None
    """The (width, height) for which the regions were chosen. It defaults to the first frame's."""

    def __post_init__(self) -> None:
        self.has_cropped = False
        self.cut_detector = SceneCutDetector()

    def process(self, frame: Frame) -> None:
        size = get_image_size(frame.source)
        if self.required_size is None and self.blank:
            self.required_size = size
        if self.required_size is not None and self.required_size != size:
            raise InputError(
                "frame {} is {}x{}, but the region to blank or crop is for {}x{}; "
                "process each size apart".format(frame.index, *size, *self.required_size)
            )
        if self.blank:
            frame.source = frame.source.copy()
            for box in self.blank:
                frame.source[_to_slices(box, frame, "blank")] = 0
        if self.crop and self.field and has_content_outside(frame.source, self.crop):
            raise InputError(
                f"frame {frame.index} shows tissue outside the field of view that was found; "
                "leave out --crop-surround"
            )
        if self.crop:
            self._crop_frame(frame, *self.crop)
        if self.repeats:
            frame.repeat = self.repeats.is_repeat(frame.source, forget=frame.reset)
        if not frame.repeat:
            frame.reset |= self.stills or self.cut_detector.is_cut(frame.source)

    def _crop_frame(self, frame: Frame, x: int, y: int, width: int, height: int) -> None:
        if self.live and self.has_cropped:
            # Clamp the box, so that a live input whose size decreases does not end the run.
            x, y, width, height = clamp_box((x, y, width, height), get_image_size(frame.source))
        region = _to_slices((x, y, width, height), frame, "crop")
        self.has_cropped = True
        frame.source_has_square_fov = has_square_fov(frame.source)
        frame.source = np.ascontiguousarray(frame.source[region])


def clamp_box(box: Box, size: tuple[int, int]) -> Box:
    """Return `box`, shrunk and moved as needed to fit a frame of `size`, (width, height)."""
    x, y, width, height = box
    frame_width, frame_height = size
    width = min(width, frame_width)
    height = min(height, frame_height)
    return min(x, frame_width - width), min(y, frame_height - height), width, height


def _to_slices(box: Box, frame: Frame, setting_name: str) -> tuple[slice, slice]:
    """Return the rows and columns of `box`, or raise InputError if it exceeds `frame`."""
    x, y, width, height = box
    frame_width, frame_height = get_image_size(frame.source)
    if x + width > frame_width or y + height > frame_height:
        raise InputError(
            f"{setting_name} {x},{y},{width},{height} reaches outside frame {frame.index}, "
            f"which is {frame_width}x{frame_height}"
        )
    return slice(y, y + height), slice(x, x + width)
