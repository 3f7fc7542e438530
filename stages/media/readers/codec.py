"""Packet decoding that is common to files, pipes, network streams and capture devices."""

import re
from contextlib import suppress
from typing import cast

import av
from av.container import InputContainer
from av.video.reformatter import ColorRange

from stages.media.colorspace import UNSPECIFIED
from stages.media.readers.container import DECODE_ORDER_FORMATS, Packet, get_format_name
from stages.media.readers.interlace.combing import FieldOrder
from stages.utils.errors import InputError

# These decoders conceal errors without flagging the frame, unless configured not to.
QUIET_DECODERS = ("hevc", "mjpeg")
# These describe their video themselves. For the others, FFmpeg reports what the first frame says.
TAGGED_FORMATS = ("matroska", "mov", "avi", "mxf", "yuv4mpegpipe", "gxf", "video4linux2")
# AVFieldOrder. The values 4 and 5 mean interleaved fields, the top or the bottom one first.
FIELD_ORDERS: dict[int, FieldOrder] = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}
COLOR_TAG_DEFAULTS = {
    "colorspace": UNSPECIFIED,
    "color_primaries": UNSPECIFIED,
    "color_trc": UNSPECIFIED,
    "color_range": ColorRange.UNSPECIFIED,
    "chroma_location": 0,
}

SEQUENCE_HEADER_SEARCH_BYTES = 1024
MPEG2_SEQUENCE_HEADER = re.compile(rb"\x00\x00\x01\xb3(...)", re.DOTALL)
MPEG2_SEQUENCE_EXTENSION = re.compile(rb"\x00\x00\x01\xb5[\x10-\x1f](.)", re.DOTALL)
MPEG4_OBJECT_LAYER = re.compile(rb"\x00\x00\x01[\x20-\x2f](.+?)\x00\x00\x01", re.DOTALL)


class PacketDecoder:
    """Decodes one stream. Create it before decoding has replaced the container's colour tags."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._codec = codec = stream.codec_context
        self._codec_name = codec.name
        if codec.name in QUIET_DECODERS:
            codec.options = {"err_detect": "explode"}
        format_name = get_format_name(cast(InputContainer, stream.container))
        self._time_base = stream.time_base
        self.is_in_decode_order = format_name in DECODE_ORDER_FORMATS
        self._color_tags = _get_color_tags(codec) if format_name in TAGGED_FORMATS else {}
        self._sequence_header = b""

    def decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        """Return the frames that `packet` completes, or the buffered frames if it is None.

        Raises:
            av.FFmpegError: The packet is corrupt.
            InputError: The stream is field-coded HEVC.
        """
        frames = []
        if packet is not None and packet.is_keyframe and self._starts_new_sequence(packet):
            # These decoders discard their delayed reference frame when they are reinitialized.
            frames = self.drain_frames()
        for frame in self._codec.decode(packet):
            self._complete_frame(frame)
            frames.append(frame)
        return frames

    def drain_frames(self) -> list[av.VideoFrame]:
        """Return the buffered frames, and reset the decoder for the next key frame."""
        frames = []
        with suppress(av.FFmpegError):
            frames = self.decode(None)
        self._codec.flush_buffers()
        return frames

    def _complete_frame(self, frame: av.VideoFrame) -> None:
        # FFmpeg's HEVC decoder sets this flag only on a picture that is a single field.
        if self._codec_name == "hevc" and frame.interlaced_frame:
            raise InputError(
                f"the video is field-coded HEVC: each {frame.width}x{frame.height} picture is one "
                "field of an interlaced frame. Weave the fields first, with ffmpeg's -vf weave"
            )
        frame.time_base = self._time_base
        if self.is_in_decode_order:
            frame.pts = frame.dts
        for name, value in self._color_tags.items():
            if getattr(frame, name) == COLOR_TAG_DEFAULTS[name]:
                setattr(frame, name, value)

    def _starts_new_sequence(self, packet: Packet) -> bool:
        previous = self._sequence_header
        self._sequence_header = _read_sequence_header(packet, self._codec_name) or previous
        return bool(previous) and self._sequence_header != previous


def get_field_order(stream: av.VideoStream) -> FieldOrder | None:
    """Return the field order in the container's header, or None if that is not interlaced."""
    if get_format_name(cast(InputContainer, stream.container)) not in TAGGED_FORMATS:
        return None
    return FIELD_ORDERS.get(stream.codec_context.field_order)


def _get_color_tags(codec: av.VideoCodecContext) -> dict[str, int]:
    """Return the tags that are specified, by their attribute names on a frame."""
    tags = {
        "colorspace": codec.colorspace,
        "color_primaries": codec.color_primaries,
        "color_trc": codec.color_trc,
        "color_range": codec.color_range,
        "chroma_location": codec.chroma_sample_location,
    }
    return {name: value for name, value in tags.items() if value != COLOR_TAG_DEFAULTS[name]}


def _read_sequence_header(packet: Packet, codec_name: str) -> bytes:
    """Return the header bytes that hold the frame size and chroma format of MPEG-1, 2 or 4."""
    if codec_name not in ("mpeg1video", "mpeg2video", "mpeg4"):
        return b""
    data = bytes(memoryview(packet)[:SEQUENCE_HEADER_SEARCH_BYTES])
    if codec_name == "mpeg4":
        layer = MPEG4_OBJECT_LAYER.search(data)
        return layer[1] if layer else b""
    header = MPEG2_SEQUENCE_HEADER.search(data)
    if header is None:
        return b""
    extension = MPEG2_SEQUENCE_EXTENSION.search(data, header.end())
    return header[1] + (extension[1] if extension else b"")
