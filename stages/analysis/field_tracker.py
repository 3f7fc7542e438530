"""Follows a stream's field of view, so that the mask can leave out the border and its rim."""

from math import ceil

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from stages.analysis.field_of_view import MAX_BLACK_LEVEL, MIN_CONTRAST, FieldOfView
from stages.core.image import RgbImage
from stages.core.stage import StageState

# A larger frame is subsampled to about this side, which bounds the time of a detection.
MAX_DETECTION_SIDE = 256
THUMBNAIL_SIDE = 24
# These are tried in turn, in 8-bit levels. The lowest that the border's noise allows keeps the
# most dark tissue in the field of view.
CONTRASTS = (3, MIN_CONTRAST)
EDGE_WIDTH_SAMPLES = 6
# A detected outline lies about this many samples outside the last sample that is partly border.
RIM_SAMPLES = 3
# Red has the most contrast with the border, and the other channels reduce the noise.
CHANNEL_WEIGHTS = np.array([[0.6, 0.25, 0.15]])
STATE_KEYS = ("peak_levels", "peak_thumbnail")


class FieldTracker:
    """Detects the field of view at each scene cut, and again whenever more of the frame is lit.

    Args:
        known_mask: uint8 (height, width), 1 in the field of view that was detected from samples of
            a whole recording. Dark tissue inside it is never taken for border.
    """

    def __init__(self, known_mask: RgbImage | None = None) -> None:
        self.known_mask = known_mask
        self.peak_levels: RgbImage = np.zeros((0, 0), np.uint8)
        """The maximum brightness over those frames of the scene on which detection ran."""
        self.peak_thumbnail: RgbImage = np.zeros((0, 0), np.uint8)
        self.mask: NDArray[np.bool_] = np.ones((0, 0), bool)

    def update_mask(self, image: RgbImage, reset: bool) -> NDArray[np.bool_]:
        """Return (height, width), which is False in the border of `image` and in its rim.

        The array is never modified. `reset` says that `image` starts a scene or has a new size.
        """
        thumbnail = _create_thumbnail(image)
        if reset or not self.peak_levels.size:
            self.peak_levels = _sample_levels(image)
            self.peak_thumbnail = thumbnail
        elif self._has_newly_lit_cell(thumbnail):
            self.peak_levels = np.maximum(self.peak_levels, _sample_levels(image))
            self.peak_thumbnail = np.maximum(self.peak_thumbnail, thumbnail)
        elif self.mask.size:
            return self.mask
        self.mask = self._detect_mask(*image.shape[:2])
        return self.mask

    def state_dict(self) -> StageState:
        """Return the state that gives the same masks from the next frame on."""
        if not self.peak_levels.size:
            return {}
        return {f"field {key}": torch.from_numpy(getattr(self, key)) for key in STATE_KEYS}

    def load_state_dict(self, saved: StageState) -> None:
        """Load the result of `state_dict`. Without it, the next frame starts a scene."""
        self.mask = np.ones((0, 0), bool)
        for key in STATE_KEYS:
            setattr(self, key, saved.get(f"field {key}", torch.zeros(0, 0)).cpu().numpy())

    def _has_newly_lit_cell(self, thumbnail: RgbImage) -> bool:
        is_brighter = cv2.subtract(thumbnail, self.peak_thumbnail) > MIN_CONTRAST
        return bool((is_brighter & (self.peak_thumbnail <= MAX_BLACK_LEVEL)).any())

    def _detect_mask(self, height: int, width: int) -> NDArray[np.bool_]:
        levels = self.peak_levels
        if self.known_mask is not None and self.known_mask.shape == (height, width):
            known = cv2.resize(self.known_mask, levels.shape[::-1])
            levels = np.where(known > 0, np.maximum(levels, 2 * MAX_BLACK_LEVEL), levels)
        step = _get_sampling_step(height, width)
        # Subsampling makes the outline uncertain by another sample.
        rim_samples = RIM_SAMPLES if step == 1 else RIM_SAMPLES + 1
        # Where the field reaches the frame's edge, its rim is often a thin dark line.
        margin = 1 if step == 1 else 2 * step
        for contrast in CONTRASTS:
            field = FieldOfView.from_images([levels[..., None]], contrast, EDGE_WIDTH_SAMPLES)
            if field.outline:
                kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, 2 * (2 * rim_samples + 1,))
                interior = cv2.erode(field.create_mask() * np.uint8(255), kernel)
                inset = cv2.resize(interior, (width, height))[margin:-margin, margin:-margin] > 127
                if inset.any():
                    return np.pad(inset, margin)
        return np.ones((height, width), bool)


def detect_fov_mask(image: RgbImage) -> NDArray[np.bool_]:
    """Return the mask that `FieldTracker` gives for `image` alone."""
    return FieldTracker().update_mask(image, reset=True)


def _get_sampling_step(height: int, width: int) -> int:
    return ceil(max(height, width) / MAX_DETECTION_SIDE)


def _sample_levels(image: RgbImage) -> RgbImage:
    """Return the denoised brightness of `image`, at most `MAX_DETECTION_SIDE` a side."""
    height, width, _ = image.shape
    step = _get_sampling_step(height, width)
    size = (ceil(width / step), ceil(height / step))
    sampled = cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(cv2.medianBlur(cv2.transform(sampled, CHANNEL_WEIGHTS), 5), np.uint8)


def _create_thumbnail(image: RgbImage) -> RgbImage:
    sampled = cv2.resize(image, 2 * [4 * THUMBNAIL_SIDE], interpolation=cv2.INTER_NEAREST)
    levels = cv2.transform(sampled, CHANNEL_WEIGHTS)
    thumbnail = cv2.resize(levels, 2 * [THUMBNAIL_SIDE], interpolation=cv2.INTER_AREA)
    return np.asarray(thumbnail, np.uint8)
