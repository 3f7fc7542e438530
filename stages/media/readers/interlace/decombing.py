"""Removal of unflagged combing from frames and RGB images, and the notice that reports it."""

import logging
from typing import cast

import av
import numpy as np

from stages.core.image import RgbImage
from stages.media.readers.interlace.bwdif import CausalDeinterlacer
from stages.media.readers.interlace.combing import CombingDetector, FieldOrder, FrameEvidence

FIELD_NAMES: dict[FieldOrder, str] = {"tff": "top", "bff": "bottom"}
MIN_SIDE = 4  # bwdif rejects smaller frames.

log = logging.getLogger("endostream")


class CombingNotice:
    """Logs, once for an input, that unflagged combing is being removed."""

    def __init__(self) -> None:
        self.is_pending = True

    def log_once(self, field_order: FieldOrder) -> None:
        """Log the notice if it `is_pending`."""
        if self.is_pending:
            self.is_pending = False
            log.warning(
                "The video is interlaced (%s field first) but not flagged so. Its combed frames "
                "are deinterlaced; --deinterlace off keeps them as they are.",
                FIELD_NAMES[field_order],
            )


class SequenceDeinterlacer:
    """Deinterlaces consecutive frames, and filters all frames of a freeze like its first.

    They share its field order and its predecessor, so equal frames give equal pixels.
    """

    def __init__(self, notice: CombingNotice | None) -> None:
        self._notice = notice
        self._deinterlacer = CausalDeinterlacer()
        self._frame: av.VideoFrame | None = None
        self._previous: av.VideoFrame | None = None
        self._field_order: FieldOrder | None = None

    def add_frame(
        self, frame: av.VideoFrame | None, evidence: FrameEvidence, field_order: FieldOrder | None
    ) -> None:
        """Advance to the next frame, without filtering it.

        Args:
            frame: None if it is neither filtered nor needed as a predecessor.
            evidence: The detector's result for `frame`.
            field_order: None to leave `frame` unfiltered. It is ignored for a frozen frame.
        """
        if not evidence.is_frozen:
            # bwdif would preserve combing that has no motion.
            is_spatial_only = evidence.is_combed and not evidence.has_motion
            self._previous = self._frame if field_order and not is_spatial_only else None
            self._field_order = field_order
        self._frame = frame

    def filter_frame(self) -> av.VideoFrame | None:
        """Return the latest frame deinterlaced, or None if it is to stay unfiltered."""
        if self._frame is None or not self._field_order:
            return None
        if self._notice:
            self._notice.log_once(self._field_order)
        return self._deinterlacer.filter_frame(self._frame, self._previous, self._field_order)


class ImageDeinterlacer:
    """Deinterlaces the combed images of one video as they arrive, with no delay."""

    def __init__(self, is_forced: bool = False) -> None:
        """With `is_forced`, every image is filtered: top field first, until an order is found."""
        self._is_forced = is_forced
        self._notice = None if is_forced else CombingNotice()
        self._reset_state()

    def _reset_state(self) -> None:
        self._detector = CombingDetector()
        self._deinterlacer = SequenceDeinterlacer(self._notice)
        self._forced_order: FieldOrder = "tff"
        self._previous_image: RgbImage | None = None
        self._index = 0

    def filter_image(self, image: RgbImage, reset: bool = False) -> RgbImage:
        """Return `image`, uint8 RGB of shape (height, width, 3), or a deinterlaced copy of it.

        With `reset`, `image` is the first of another video.
        """
        if reset:
            self._reset_state()
        evidence = self._detector.analyze_frame(self._index, image[..., 1])
        self._index += 1
        detected_order = self._detector.field_order
        is_needed = self._is_forced or evidence.is_combed or detected_order
        if not is_needed or min(image.shape[:2]) < MIN_SIDE:
            self._deinterlacer.add_frame(None, evidence, None)
            self._previous_image = None
            return image
        # The caller may reuse its array. The copy is slow, so progressive video goes without.
        image_copy = image.copy()
        field_order = detected_order if evidence.is_combed else None
        if self._is_forced:
            field_order = self._forced_order = detected_order or self._forced_order
            # The detector recognizes only the duplicates of combed images.
            if self._previous_image is not None and np.array_equal(image, self._previous_image):
                evidence = evidence._replace(is_frozen=True)
            self._previous_image = image_copy
        frame = av.VideoFrame.from_numpy_buffer(image_copy, "rgb24")
        self._deinterlacer.add_frame(frame, evidence, field_order)
        if filtered_frame := self._deinterlacer.filter_frame():
            return cast(RgbImage, filtered_frame.to_ndarray(format="rgb24"))
        return image
