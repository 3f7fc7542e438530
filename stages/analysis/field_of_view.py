"""Detection of the field of view: the part of the frame that the camera fills."""

from collections.abc import Sequence
from functools import reduce
from typing import Self

import cv2
import numpy as np

from stages.core.image import RgbImage
from stages.utils.config import Config

Box = tuple[int, int, int, int]
"""A rectangle as (x, y, width, height), in pixels."""

THUMBNAIL_SIDE = 64
MAX_BLACK_LEVEL = 20
ASPECT_TOLERANCE = 0.035
# Anything thinner than this fraction of the frame's shorter side is taken to be text.
MAX_TEXT_FRACTION = 1 / 24
# The number of frames to sample from a recording for detection.
FOV_SAMPLE_COUNT = 12
# Both are fractions of the frame's area.
MIN_BORDER_FRACTION = 0.02
MIN_REGION_FRACTION = 0.02
# A pixel is illuminated if it exceeds the border by more than this, in 8-bit levels.
MIN_CONTRAST = 8


def has_square_fov(image: RgbImage) -> bool:
    """Return whether the field of view is square, as a capsule endoscope's is.

    Either the frame is square, or the illuminated area fits a square and the corners are black.
    """
    height, width, _ = image.shape
    if abs(width / height - 1) < ASPECT_TOLERANCE:
        return True
    thumbnail = cv2.resize(image, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_NEAREST)
    is_illuminated = cv2.medianBlur(cv2.extractChannel(thumbnail, 0), 3) > MAX_BLACK_LEVEL
    corners = is_illuminated[:: THUMBNAIL_SIDE - 1, :: THUMBNAIL_SIDE - 1]
    if corners.sum() > 1:
        return False
    column_count = np.count_nonzero(is_illuminated.sum(axis=0) > THUMBNAIL_SIDE // 16)
    row_count = np.count_nonzero(is_illuminated.sum(axis=1) > THUMBNAIL_SIDE // 16)
    return bool(abs(width / height * column_count - row_count) < ASPECT_TOLERANCE * row_count)


class FieldOfView(Config):
    """The part of a recording's frames that the camera fills. The rest is the border.

    Attributes:
        size: The frame's (width, height).
        outline: The (x, y) vertices of a convex polygon. Empty if there is no border.
    """

    size: tuple[int, int]
    outline: list[tuple[int, int]]

    @classmethod
    def from_images(
        cls, images: Sequence[RgbImage], min_contrast: float = MIN_CONTRAST, min_band_width: int = 0
    ) -> Self:
        """Detect the field of view in uint8 RGB `images` of shape (height, width, 3).

        It is the convex hull of the large regions that are illuminated in any image, provided that
        the hull ends at a sharp edge. Otherwise it is the entire frame.

        Args:
            min_contrast: By how many levels an illuminated pixel exceeds the border.
            min_band_width: The least width, in pixels, over which the edge may rise.
        """
        shape = images[0].shape
        height, width, _ = shape
        max_image = reduce(np.maximum, (image for image in images if image.shape == shape))
        brightness = cv2.blur(reduce(cv2.max, cv2.split(max_image)), (3, 3))
        black_level = np.quantile(brightness[::4, ::4], MIN_BORDER_FRACTION)
        kernel_side = int(min(width, height) * MAX_TEXT_FRACTION) | 1
        kernel = np.ones((kernel_side, kernel_side), np.uint8)
        opened_mask = cv2.morphologyEx(
            (brightness > black_level + min_contrast).view(np.uint8), cv2.MORPH_OPEN, kernel
        )
        contours, _ = cv2.findContours(opened_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        large_contours = [
            contour
            for contour in contours
            if cv2.contourArea(contour) > MIN_REGION_FRACTION * brightness.size
        ]
        if large_contours and black_level <= MAX_BLACK_LEVEL:
            hull = cv2.convexHull(np.concatenate(large_contours))
            candidate = cls(size=(width, height), outline=hull[:, 0].tolist())
            fov_mask = candidate.create_mask()
            band_side = max(kernel_side, 2 * min_band_width + 1)
            inner_band = fov_mask > cv2.erode(fov_mask, np.ones((band_side, band_side), np.uint8))
            outer_band = fov_mask < cv2.dilate(fov_mask, kernel)
            # A gradual fade into darkness is tissue, and not a border.
            has_edge = (
                outer_band.any()
                and np.median(brightness[inner_band])
                > np.median(brightness[outer_band]) + 1.5 * min_contrast
            )
            if has_edge and np.median(brightness[outer_band]) < black_level + min_contrast / 2:
                return candidate
        return cls(size=(width, height), outline=[])

    def create_mask(self, rim: bool = True) -> RgbImage:
        """Return a uint8 mask of shape (height, width) that is 1 in the field of view.

        Args:
            rim: Whether to include the outermost pixels, which are partly border.
        """
        fov_mask = np.full(self.size[::-1], not self.outline, np.uint8)
        if self.outline:
            cv2.fillConvexPoly(fov_mask, np.array(self.outline, np.int32), (1,))
        if rim:
            return fov_mask
        return np.asarray(cv2.erode(fov_mask, np.ones((3, 3), np.uint8)), np.uint8)

    def get_bounding_box(self) -> Box:
        """Return the bounding box of the field of view."""
        x, y, width, height = cv2.boundingRect(self.create_mask())
        return x, y, width, height


def has_content_outside(image: RgbImage, box: Box) -> bool:
    """Return whether `image` has a large illuminated region outside `box`."""
    x, y, width, height = box
    red = cv2.extractChannel(image, 0)
    red[y : y + height, x : x + width] = 0
    is_illuminated = (
        cv2.resize(red, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_NEAREST)
        > MAX_BLACK_LEVEL + MIN_CONTRAST
    )
    return bool(
        cv2.erode(is_illuminated.view(np.uint8), np.ones((3, 3), np.uint8)).mean()
        > 2 * MIN_REGION_FRACTION
    )


def find_inscribed_box(fov_mask: RgbImage) -> Box:
    """Return the bounding box of `fov_mask`, shrunk until it contains no border pixel."""
    x, y, width, height = cv2.boundingRect(fov_mask)
    if not width:
        return 0, 0, 1, 1
    for margin_fraction in np.arange(0, 0.5, 0.01):
        x_margin = int(width * margin_fraction)
        y_margin = int(height * margin_fraction)
        if fov_mask[
            y + y_margin : y + height - y_margin, x + x_margin : x + width - x_margin
        ].all():
            break
    return x + x_margin, y + y_margin, width - 2 * x_margin, height - 2 * y_margin
