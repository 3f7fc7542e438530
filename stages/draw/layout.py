"""The choice of corners for the labels and the inset, away from burnt-in text."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import get_args

import cv2
import numpy as np

from stages.core.image import RgbImage
from stages.core.jit import Floats
from stages.draw.inset import INSET_DIVISOR
from stages.draw.options import OverlayOptions
from stages.media.colorspace import get_image_size
from stages.media.writers.label import Corner, get_corner_view, get_letter_height, is_top_corner
from stages.utils.config import Config

CORNERS: tuple[Corner, ...] = get_args(Corner)
"""In order of preference."""
MAX_ANALYSIS_SIDE = 480  # A frame whose shorter side exceeds this is reduced to it.
# Text is thinner than this fraction of the shorter side, and this much brighter than around it.
MAX_STROKE_FRACTION = 1 / 60
MIN_STROKE_CONTRAST = 60
MIN_TISSUE_LEVEL = 40  # In 8-bit levels, as the contrast is.
# A thin bright feature on tissue may be a specular highlight, so it counts for less than on black.
TISSUE_STROKE_WEIGHT = 0.1
# The cost of covering a pixel of text, and of each step down `CORNERS`. A pixel of tissue costs 1.
TEXT_COST = 300
RANK_COST = 0.15
LABEL_WIDTH_FRACTION = 0.45  # Of the frame's width, for a label of typical length.
LABEL_HEIGHT_FACTOR = 1.5  # The ratio of a label's height to its letters'.


class Layout(Config):
    """The corner of each element. They differ, and the two labels are on opposite edges."""

    status_label: Corner = "bottom-left"
    simulated_label: Corner = "top-left"
    inset: Corner | None = None
    """None unless the style is `inset`."""


def select_layout(images: Sequence[RgbImage], options: OverlayOptions) -> Layout:
    """Return the layout that covers the least text, and then the least tissue, in `images`.

    Args:
        images: At least one uint8 RGB frame of a video, after any blanking and cropping.
        options: A `label_position` other than `auto` fixes the corner of the status label.
    """
    costs = _compute_cost_map(images)
    height, width = costs.shape
    label_height = round(get_letter_height(width, height) * LABEL_HEIGHT_FACTOR)
    label_footprint = (label_height, max(1, round(width * LABEL_WIDTH_FRACTION)))
    if options.label_position == "auto":
        status_corner = _select_corner(costs, label_footprint, CORNERS)
    else:
        status_corner = options.label_position
    free_corners = [corner for corner in CORNERS if corner != status_corner]
    inset_corner = None
    if options.style == "inset":
        footprint = (-(-height // INSET_DIVISOR), -(-width // INSET_DIVISOR))
        inset_corner = _select_corner(costs, footprint, free_corners)
        free_corners.remove(inset_corner)
    opposite_corners = [
        corner for corner in free_corners if is_top_corner(corner) != is_top_corner(status_corner)
    ]
    simulated_corner = _select_corner(costs, label_footprint, opposite_corners)
    return Layout(status_label=status_corner, simulated_label=simulated_corner, inset=inset_corner)


def _select_corner(costs: Floats, footprint: tuple[int, int], corners: Iterable[Corner]) -> Corner:
    """Return the corner in which `footprint`, (rows, columns) of `costs`, is cheapest."""

    def compute_cost(corner: Corner) -> float:
        mean_cost = float(get_corner_view(costs, corner, footprint).mean())
        return mean_cost + RANK_COST * CORNERS.index(corner)

    return min(corners, key=compute_cost)


def _compute_cost_map(images: Sequence[RgbImage]) -> Floats:
    """Return the cost of covering each pixel, at the first image's size or a reduced one."""
    width, height = get_image_size(images[0])
    factor = min(1, MAX_ANALYSIS_SIDE / min(width, height))
    size = (round(width * factor), round(height * factor))
    kernel_side = max(3, int(min(size) * MAX_STROKE_FRACTION) | 1)
    kernel = np.ones((kernel_side, kernel_side), np.uint8)
    strokes = np.zeros(size[::-1], np.float32)
    stroke_weights = np.zeros_like(strokes)
    tissue = np.zeros_like(strokes)
    for image in images:
        reduced = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        background = cv2.morphologyEx(reduced, cv2.MORPH_OPEN, kernel)
        contrast = cv2.subtract(reduced, background)
        is_tissue = reduce(cv2.max, cv2.split(background)) > MIN_TISSUE_LEVEL
        is_stroke = reduce(cv2.max, cv2.split(contrast)) > MIN_STROKE_CONTRAST
        strokes += is_stroke
        stroke_weights += is_stroke * np.where(is_tissue, np.float32(TISSUE_STROKE_WEIGHT), 1)
        tissue += is_tissue
    # Text stays in place whereas highlights move, so a stroke's cost is quadratic in its frequency.
    text = strokes * stroke_weights / len(images) ** 2
    return np.asarray(TEXT_COST * text + tissue / len(images), np.float32)
