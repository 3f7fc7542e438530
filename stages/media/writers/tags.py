"""Metadata that marks a file as endostream's output and says what its frames show.

The tags are one line of fixed words, such as `endostream; overlay; simulated NBI`, so they can hold
no private data. Each format keeps that line where its own tools show it:

    PNG                  a tEXt chunk, `Description`
    JPEG, TIFF, WebP     the Exif field `ImageDescription`
    BMP                  bytes after the pixels, since the format has no metadata
    MPEG-TS              `service_provider`
    other containers     `comment`
    H.264                a user data SEI message in each keyframe, and wherever the tags change
"""

import io
import re
import struct
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Self
from uuid import UUID

import av
import cv2
from av.container import Container, InputContainer
from PIL import ExifTags, Image

from stages.core.image import RgbImage
from stages.core.rendered_frame import RenderedFrame
from stages.media.readers.base import Recording
from stages.media.readers.container import VideoFile
from stages.media.readers.images import is_image
from stages.media.writers.label import SIMULATED_LABEL, draw_label
from stages.media.writers.png import build_text_chunk, insert_chunk
from stages.utils.errors import InputError

_WRITER_NAME = "endostream"
_SEPARATOR = "; "
_WORDS = {"overlay": "overlay", "side_by_side": "side by side", "simulated_nbi": "simulated NBI"}
_MAX_TEXT_BYTES = 128

# It has no zero byte, so emulation prevention never changes it.
_SEI_UUID = UUID("7d1f5c6e-93b4-4a27-b8e1-5fc2a46d39e7").bytes
_SEI_PATTERN = re.compile(re.escape(_SEI_UUID) + rb"([ -~]{1,%d})" % _MAX_TEXT_BYTES)
_CONTAINER_KEYS = {"mpegts": "service_provider", "rtsp": "title"}
_DEFAULT_CONTAINER_KEY = "comment"

_PNG_KEYWORD = "Description"
_PILLOW_OPTIONS: dict[str, dict[str, int]] = {
    "PNG": {"compress_level": 1},
    "JPEG": {"quality": 97, "subsampling": 0},
    "WEBP": {"lossless": True},
}


@dataclass(frozen=True)
class Tags:
    """What the frames of an endostream output show. `Tags()` suits masks and source frames."""

    overlay: bool = False
    """The mask or a label is drawn on them."""
    side_by_side: bool = False
    simulated_nbi: bool = False

    @classmethod
    def from_frame(cls, frame: RenderedFrame) -> Self:
        """Return the tags that describe the image of `frame`."""
        return cls(
            overlay=frame.labeled,
            side_by_side=frame.side_by_side,
            simulated_nbi=frame.result.simulated,
        )

    @classmethod
    def parse(cls, text: object) -> Self | None:
        """Return the tags in a metadata value, or None if endostream did not write it."""
        writer_name, *words = str(text).split(_SEPARATOR)
        if writer_name != _WRITER_NAME:
            return None
        return cls(**{name: word in words for name, word in _WORDS.items()})

    @classmethod
    def from_sei_payload(cls, payload: bytes) -> Self | None:
        """Return the tags in a `user_data_unregistered` payload, or None if it is not ours."""
        match = _SEI_PATTERN.match(payload)
        return cls.parse(match[1].decode()) if match else None

    def __str__(self) -> str:
        words = [word for name, word in _WORDS.items() if getattr(self, name)]
        return _SEPARATOR.join([_WRITER_NAME, *words])

    def __or__(self, other: Self) -> Self:
        return replace(self, **{name: True for name, is_set in asdict(other).items() if is_set})

    def to_container_metadata(self, format_name: str) -> dict[str, str]:
        """Return the metadata to give the FFmpeg muxer named `format_name`."""
        return {_CONTAINER_KEYS.get(format_name, _DEFAULT_CONTAINER_KEY): str(self)}

    def to_sei_payload(self) -> bytes:
        """Return the payload of a `user_data_unregistered` SEI message."""
        return _SEI_UUID + str(self).encode()


def label_simulated_nbi(image: RgbImage, tags: Tags) -> tuple[RgbImage, Tags]:
    """Put the simulated NBI label on a copy of `image`, for outputs whose metadata cannot show it.

    An image that is not simulated NBI, or that has its labels already, is returned unchanged.
    """
    if not tags.simulated_nbi or tags.overlay:
        return image, tags
    labeled_image = image.copy()
    draw_label(labeled_image, SIMULATED_LABEL, "top-left")
    return labeled_image, replace(tags, overlay=True)


def encode_image(
    image: RgbImage, tags: Tags, pixel_aspect: Fraction = Fraction(1), suffix: str = ".png"
) -> bytes:
    """Encode a still image that carries `tags`.

    Args:
        image: uint8, of shape (height, width, 3) for RGB or (height, width) for a mask.
        tags: `Tags.from_frame(frame)` for a rendered frame; `Tags()` for a mask or a source frame.
        pixel_aspect: A pixel's width divided by its height.
        suffix: One of `IMAGE_SUFFIXES`, in any case. It selects the format.
    """
    format_name = Image.registered_extensions()[suffix.lower()]
    if format_name == "PNG":
        png = _encode_png(image, pixel_aspect)
        return insert_chunk(png, build_text_chunk(_PNG_KEYWORD, str(tags)))
    if format_name == "BMP":
        image, tags = label_simulated_nbi(image, tags)
        return _encode_with_pillow(image, format_name, pixel_aspect) + str(tags).encode()
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = str(tags)
    return _encode_with_pillow(image, format_name, pixel_aspect, exif=exif)


def read_tags(path: Path, *, all_frames: bool = False) -> Tags | None:
    """Read the tags of an image or a video file.

    Args:
        path: The file. As for inputs, its suffix says whether it is an image.
        all_frames: Also read every packet of a tagged video, and return the union of their tags.
            They differ from the header's if the input's tags arrived after its first frame.

    Returns:
        None if the file has no tags, cannot be read, or is not a regular file.
    """
    with suppress(InputError, OSError, SyntaxError, ValueError, av.FFmpegError):
        if path.is_file():
            return _read_image_tags(path) if is_image(path) else _read_video_tags(path, all_frames)
    return None


def read_input_tags(recording: Recording) -> Tags:
    """Return the tags of the first file of `recording`, or empty tags if it has none."""
    return read_tags(recording.files[0]) or Tags()


def read_container_tags(container: Container) -> Tags | None:
    """Return the tags in the metadata of an open container, or None if it has none."""
    programs = container.programs if isinstance(container, InputContainer) else []
    sections = [container.metadata, *(program.metadata for program in programs)]
    texts = [value for section in sections for value in section.values()]
    return _merge_tags(map(Tags.parse, texts))


def read_packet_tags(packet: av.Packet[Any]) -> Tags | None:
    """Return the tags in the SEI messages of an H.264 packet, or None if it has none."""
    matches = _SEI_PATTERN.finditer(memoryview(packet))
    return _merge_tags(Tags.parse(match[1].decode()) for match in matches)


def _encode_png(image: RgbImage, pixel_aspect: Fraction) -> memoryview:
    if pixel_aspect != 1:  # OpenCV is faster, but cannot store a pixel aspect.
        return memoryview(_encode_with_pillow(image, "PNG", pixel_aspect))
    planes = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".png", planes)[1].reshape(-1).data


def _encode_with_pillow(
    image: RgbImage, format_name: str, pixel_aspect: Fraction, **options: Any
) -> bytes:
    options |= _PILLOW_OPTIONS.get(format_name, {})
    if pixel_aspect != 1:  # Image formats store it as unequal resolutions.
        options["dpi"] = (300, 300 * float(pixel_aspect))
    content = io.BytesIO()
    Image.fromarray(image).save(content, format_name, **options)
    return content.getvalue()


def _read_image_tags(path: Path) -> Tags | None:
    with (
        warnings.catch_warnings(action="ignore"),
        suppress(Image.DecompressionBombError),
        Image.open(path) as image,
    ):
        if image.format == "PNG":
            return Tags.parse(image.info.get(_PNG_KEYWORD))
        if image.format == "BMP":
            return Tags.parse(_read_bmp_trailer(path))
        return Tags.parse(image.getexif().get(ExifTags.Base.ImageDescription))
    return None


def _read_bmp_trailer(path: Path) -> str:
    with path.open("rb") as file:
        (stated_size,) = struct.unpack("<2xI", file.read(6))
        file.seek(stated_size)
        return file.read(_MAX_TEXT_BYTES).decode("latin-1")


def _read_video_tags(path: Path, all_frames: bool) -> Tags | None:
    with VideoFile(path).open() as video:
        tags = read_container_tags(video.container)
        for packet in video.read_packets():
            if not isinstance(packet, av.Packet):
                continue
            tags = _merge_tags([tags, read_packet_tags(packet)])
            # A copy that was cut between keyframes has its first message in the next one.
            if packet.is_keyframe and not (all_frames and tags):
                break
    return tags


def _merge_tags(candidates: Iterable[Tags | None]) -> Tags | None:
    merged = None
    for tags in filter(None, candidates):
        merged = tags | (merged or tags)
    return merged
