"""The binary message that carries a frame to the page, which `page/frame-message.js` decodes."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from pipeline.config.view_choices import PictureChoices
from stages.core.frame import Frame
from stages.core.image import RgbImage
from stages.core.view import View, ViewInfo
from stages.media.writers.tags import Tags

JPEG_QUALITY = 92


class EncodedView(NamedTuple):
    """A `View` as bytes."""

    info: ViewInfo
    image: bytes
    """A JPEG or a PNG file."""
    ranks: bytes
    """In row-major order, or empty."""

    @classmethod
    def from_view(cls, view: View, is_lossless: bool) -> "EncodedView":
        """Encode the image of `view` as PNG if `is_lossless`, and otherwise as JPEG."""
        ranks = b"" if view.ranks is None else view.ranks.tobytes()
        return cls(view.info, _encode_image(view.image, is_lossless), ranks)

    def decode_view(self, frame: Frame) -> View:
        """Invert `from_view`, for a view of `frame`."""
        image = cv2.imdecode(np.frombuffer(self.image, np.uint8), cv2.IMREAD_COLOR_RGB)
        ranks = None
        if self.ranks:
            ranks = np.frombuffer(self.ranks, np.uint8).reshape(frame.source.shape[:2])
        return View(self.info, np.asarray(image, np.uint8), ranks)


class FramePayload(NamedTuple):
    """What a message says about one frame."""

    fields: dict[str, Any]
    parts: list[bytes]
    """The source image, and then the image and the ranks of any view."""

    @classmethod
    def from_source(
        cls, frame: Frame, input_tags: Tags, is_lossless: bool = False
    ) -> "FramePayload":
        """Return the payload of `frame` without a view."""
        fields = {
            "index": frame.index,
            "seconds": frame.pts_seconds,
            "notice": frame.notice,
            "aspect": float(frame.pixel_aspect),
            "is_input_simulated": input_tags.simulated_nbi,
        }
        return cls(fields, [_encode_image(frame.source, is_lossless)])

    def with_view(self, view: EncodedView, picture: PictureChoices) -> "FramePayload":
        """Return the result of `from_source` with `view`, which was computed for `picture`."""
        view_fields = view.info.model_dump() | {"picture": picture.model_dump()}
        return FramePayload(self.fields | view_fields, [*self.parts, view.image, view.ranks])

    def encode_message(self, **header: Any) -> bytes:
        """Return a message with this frame, whose header has the items of `header` too."""
        return encode_message(header | {"frame": self.fields}, self.parts)


def encode_message(header: dict[str, Any], parts: Sequence[bytes] = ()) -> bytes:
    """Concatenate the header's 4-byte length, the JSON header with `lengths` added, and `parts`.

    A single message guarantees that metadata is never paired with another frame's images.
    """
    text = json.dumps(header | {"lengths": [len(part) for part in parts]}).encode()
    return b"".join([len(text).to_bytes(4), text, *parts])


def _encode_image(image: RgbImage, is_lossless: bool) -> bytes:
    planes = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    if is_lossless:
        return cv2.imencode(".png", planes)[1].tobytes()
    return cv2.imencode(".jpg", planes, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()
