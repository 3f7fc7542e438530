"""Reading single images and directories of images."""

import re
import warnings
from copy import copy
from pathlib import Path
from typing import Self
from unicodedata import normalize

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from stages.core.frame import DEFAULT_RATE, Frame, check_size
from stages.core.image import RgbImage
from stages.media.readers.base import CorruptImageError, RandomAccessReader
from stages.media.readers.jpeg import read_plain_jpeg
from stages.media.readers.selection import list_files
from stages.media.readers.selection import numeric_order as numeric_order
from stages.utils.errors import InputError, get_error_message

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


class ImageSequenceReader(RandomAccessReader):
    """A sequence of image files. State is reset where `<video>` in `<video>_<frame>` changes."""

    def __init__(self, path: Path, files: list[Path]) -> None:
        super().__init__(path)
        self.files = sorted(files, key=numeric_order)
        self.expected_frames = len(self.files)
        self._is_approximate = False

    def create_approximate_reader(self) -> Self:
        reader = copy(self)
        reader._is_approximate = True
        return reader

    def list_frame_files(self) -> list[Path]:
        return self.files

    def _read_frame(self, index: int) -> Frame:
        file = self.files[index]
        if self._is_approximate and (image := read_plain_jpeg(file)) is not None:
            return Frame(index, index / DEFAULT_RATE, image)
        reset = index == 0 or parse_video_name(file) != parse_video_name(self.files[index - 1])
        return Frame(index, index / DEFAULT_RATE, read_image(file), reset=reset)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_images(directory: Path) -> list[Path]:
    """Return the images in `directory` in numeric order. Raise InputError if there are none."""
    images = sorted(filter(is_image, list_files(directory)), key=numeric_order)
    if not images:
        raise InputError(f"{directory} holds no images ({' '.join(IMAGE_SUFFIXES)})")
    return images


def parse_video_name(path: Path) -> str:
    """Return the case-folded `<video>` of `<video>_<frame>.jpg`, or "" for any other name."""
    match = re.fullmatch(r"(.+)_(?:frame_?)?\d+", normalize("NFC", path.stem), re.IGNORECASE)
    return match[1].casefold() if match else ""


def read_image(path: Path) -> RgbImage:
    """Return the image as uint8 RGB of shape (height, width, 3), with EXIF orientation applied.

    Raises:
        InputError: The file is corrupt, too large, animated, or has 32-bit samples.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path)
        with image:
            check_size(*image.size, str(path))
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise CorruptImageError(
                    f"{path} holds several pictures; save them as separate files"
                )
            ImageOps.exif_transpose(image, in_place=True)  # This also decodes the pixels.
    except UnidentifiedImageError as error:
        raise CorruptImageError(f"{path} is not an image, or its start is damaged") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is far over the limit, the area of 4096x2304") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise CorruptImageError(f"cannot read {path}: {get_error_message(error)}") from error
    if image.mode in ("I", "F"):
        raise InputError(f"{path} has 32-bit samples; save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):
        # Pillow would clip 16-bit grey at 255 instead of scaling it.
        return np.array(Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
