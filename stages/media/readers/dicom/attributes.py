"""Frame times and the pixel aspect ratio, from DICOM attributes."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag

from stages.core.frame import DEFAULT_RATE
from stages.utils.errors import InputError

MAX_ASPECT_DENOMINATOR = 1000
MAX_ASPECT = 100


def compute_frame_times(tags: Dataset, frame_count: int, name: str) -> np.ndarray:
    """Return `frame_count + 1` times in seconds: each frame's start, then the last one's end.

    Raises:
        InputError: The only timing is a Frame Time Vector of the wrong length.
        ValueError: An increment is negative or not finite.
    """
    increments = _get_increments(tags, frame_count, name)
    if not (np.isfinite(increments) & (increments >= 0)).all():
        raise ValueError("invalid frame time")
    return np.concatenate([[0], increments, increments[-1:]])[: frame_count + 1].cumsum() / 1000


def _get_increments(tags: Dataset, frame_count: int, name: str) -> np.ndarray:
    """Return the milliseconds between frames. Frame Increment Pointer selects their attribute."""
    frame_time = tags.get("FrameTime")
    rate = tags.get("CineRate") or tags.get("RecommendedDisplayFrameRate")
    pointers = _parse_numbers(tags.get("FrameIncrementPointer")).tolist()
    selects_frame_time = Tag("FrameTime") in pointers and Tag("FrameTimeVector") not in pointers
    if frame_count > 1 and not (selects_frame_time and frame_time):
        vector = _parse_numbers(tags.get("FrameTimeVector"))
        if len(vector) == frame_count and vector.any():  # Exporters fill it with zeros.
            return vector[1:]
        if len(vector) == frame_count - 1 and vector[0] > 0:  # The leading 0 was omitted.
            return vector
        if vector.any() and not (frame_time or rate):
            raise InputError(
                f"{name} has {frame_count} frames but {len(vector)} values in its Frame Time "
                "Vector, and no other timing; export it again"
            )
    return np.full(max(1, frame_count - 1), float(frame_time or 1000 / (rate or DEFAULT_RATE)))


def get_pixel_aspect(tags: Dataset) -> Fraction:
    """Return a pixel's width over its height, from the first attribute that is not square."""
    for value in _list_pixel_sizes(tags):
        with suppress(ValueError, ArithmeticError):  # Exporters leave these empty or zero.
            height, width = _parse_numbers(value).tolist()
            aspect = Fraction(width / height).limit_denominator(MAX_ASPECT_DENOMINATOR)
            if aspect != 1 and 1 / MAX_ASPECT <= aspect <= MAX_ASPECT:
                return aspect
    return Fraction(1)


def _list_pixel_sizes(tags: Dataset) -> Iterator[Any]:
    """Yield the values that state a pixel's height and width, in order of precedence."""
    yield tags.get("PixelAspectRatio")
    spacings = [tags.get("PixelSpacing")]
    for group in tags.get("SharedFunctionalGroupsSequence") or []:
        spacings += [item.get("PixelSpacing") for item in group.get("PixelMeasuresSequence") or []]
    spacings += [tags.get("ImagerPixelSpacing"), tags.get("NominalScannedPixelSpacing")]
    yield next(filter(None, spacings), None)


def _parse_numbers(value: Any) -> np.ndarray:
    """Return a numeric attribute as a one-dimensional array.

    An explicit-VR value over 64 kB is stored with VR UN, which pydicom leaves as bytes.
    """
    if isinstance(value, bytes):
        value = value.rstrip(b"\0 ").decode("ascii").split("\\")
    return np.array(value or [], float, ndmin=1)
