"""Color differences, computed with the colour-science package."""

import warnings
from functools import cache
from types import ModuleType

import cv2
import numpy as np

from stages.utils.optional import import_optional


@cache
def import_colour_science() -> ModuleType:
    """Import colour-science without its warnings or its changes to NumPy's print options."""
    with warnings.catch_warnings(action="ignore"), np.printoptions():
        return import_optional("colour", "train")


def srgb_to_lab(rgb: np.ndarray) -> np.ndarray:
    """Convert (..., 3) sRGB, either uint8 or floats in [0, 1], to CIELAB."""
    normalized = rgb.astype(np.float32) / (255 if rgb.dtype == np.uint8 else 1)
    return cv2.cvtColor(normalized.reshape(1, -1, 3), cv2.COLOR_RGB2Lab).reshape(rgb.shape)


def compute_ciede2000(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the CIEDE2000 differences between two (..., 3) arrays of CIELAB colors."""
    return import_colour_science().difference.delta_E_CIE2000(first, second)
