"""Labels, and the corners of an image in which they are drawn."""

from functools import lru_cache
from typing import Literal

import cv2
import numpy as np

from stages.core.image import RgbImage
from stages.media.colorspace import Yuv420Image, get_image_size, is_yuv420, split_yuv_planes

Corner = Literal["bottom-left", "bottom-right", "top-left", "top-right"]

SIMULATED_LABEL = "SIMULATED NBI"
FONT = cv2.FONT_HERSHEY_SIMPLEX
MIN_LETTER_HEIGHT = 8  # Pixels.
HORIZONTAL_PADDING = 7  # Pixels, for both sides together.
# Lines that would extend a label beyond this fraction of the image's height are omitted.
MAX_HEIGHT_FRACTION = 1 / 3


def draw_label(
    image: RgbImage | Yuv420Image,
    text: str,
    corner: Corner = "bottom-left",
    max_width: int | None = None,
) -> None:
    """Draw `text` in place, white on black, wrapped to `max_width` pixels or the image's width."""
    width, height = get_image_size(image)
    label = _render_label(text, width, height, max_width or width)
    if not is_yuv420(image):
        get_corner_view(image, corner, label.shape)[:] = label[..., None]
        return
    luma, *chroma = split_yuv_planes(image)
    limited_range_label = cv2.convertScaleAbs(label, alpha=219 / 255, beta=16)
    get_corner_view(luma, corner, label.shape)[:] = limited_range_label
    for plane in chroma:
        get_corner_view(plane, corner, (label.shape[0] // 2, label.shape[1] // 2))[:] = 128


def get_corner_view[A: np.ndarray](image: A, corner: Corner, shape: tuple[int, ...]) -> A:
    """Return the view of `image` in `corner` whose (rows, columns) are at most `shape`."""
    row_count, column_count = shape[:2]
    rows = slice(row_count) if is_top_corner(corner) else slice(-row_count, None)
    columns = slice(column_count) if corner.endswith("left") else slice(-column_count, None)
    return image[rows, columns]  # type: ignore[return-value]


def is_top_corner(corner: Corner) -> bool:
    """Return whether `corner` is on the top edge."""
    return corner.startswith("top")


def get_letter_height(width: int, height: int) -> int:
    """Return the height of a label's letters in an image of `width` by `height` pixels."""
    return max(MIN_LETTER_HEIGHT, min(height // 44, width // 36))


@lru_cache(maxsize=256)
def _render_label(text: str, width: int, height: int, max_width: int) -> RgbImage:
    """Return `text` as a uint8 grayscale image that fits an image of `width` by `height`."""
    font_scale = cv2.getFontScaleFromHeight(FONT, get_letter_height(width, height))
    lines = _wrap_text(text, font_scale, max_width)
    (_, ascent), descent = cv2.getTextSize(text, FONT, font_scale, 1)
    # The sides are even, so that the label covers complete chroma samples.
    line_height = (ascent + descent + 3) // 2 * 2
    lines = lines[: max(1, int(height * MAX_HEIGHT_FRACTION) // line_height)]
    label_width = max(_measure_width(line, font_scale) for line in lines) // 2 * 2
    label = np.zeros((len(lines) * line_height, label_width), np.uint8)
    for index, line in enumerate(lines):
        origin = (HORIZONTAL_PADDING // 2, index * line_height + ascent)
        cv2.putText(label, line, origin, FONT, font_scale, (235,), 1, cv2.LINE_AA)
    return label[:height, :max_width]


def _wrap_text(text: str, font_scale: float, max_width: int) -> list[str]:
    lines: list[str] = []
    for word in text.split(" "):
        if lines and _measure_width(f"{lines[-1]} {word}", font_scale) <= max_width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _measure_width(line: str, font_scale: float) -> int:
    (width, _), _ = cv2.getTextSize(line, FONT, font_scale, 1)
    return width + HORIZONTAL_PADDING
