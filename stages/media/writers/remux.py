"""Recording a live source's own packets, less their user data. Each connection gets a file."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer

from stages.media.writers.nal import START_CODE
from stages.media.writers.packets import replace_packet_data
from stages.media.writers.tags import Tags
from stages.media.writers.user_data import HANDLED_CODECS, strip_user_data
from stages.media.writers.video import CONTAINERS
from stages.utils.errors import translate_write_errors

# A transport stream needs no header, so it can begin before the first keyframe.
TRANSPORT_CODECS = ("h264", "hevc", "mpeg2video")
MATROSKA_CODECS = ("mjpeg", "vp8", "vp9")
# Few players read NUT, but it holds whatever FFmpeg does, uncompressed video included.
FORMATS = CONTAINERS | {".nut": ("nut", dict[str, str]())}
AV1_METADATA_FILTER = "filter_units=remove_types=5|15"  # Metadata and padding OBUs.


class SourceRemuxer:
    """Remuxes one connection's packets. No file is created until the first packet."""

    def __init__(
        self, base_path: Path, template: av.VideoStream, metadata: Mapping[str, str] | None = None
    ) -> None:
        """Write to `base_path` plus the suffix that suits the codec, with container `metadata`."""
        codec = template.codec_context
        suffix = ".mkv" if codec.name in MATROSKA_CODECS else ".nut"
        suffix = ".ts" if codec.name in TRANSPORT_CODECS else suffix
        self.path = base_path.with_name(base_path.name + suffix)
        format_name, options = FORMATS[suffix]
        self.container: OutputContainer = av.open(
            f"file:{self.path}",
            "w",
            format_name,
            container_options=options | {"flush_packets": "1"},
        )
        self.container.metadata.update(Tags().to_container_metadata(format_name))
        self.container.metadata.update(metadata or {})
        self.stream: av.VideoStream
        if codec.name == "rawvideo":  # Only its encoder can name the pixel format to a container.
            self.stream = self.container.add_stream("rawvideo", time_base=template.time_base)
            output_codec = self.stream.codec_context
            output_codec.width = codec.width
            output_codec.height = codec.height
            output_codec.pix_fmt = codec.pix_fmt or ""
            output_codec.sample_aspect_ratio = template.sample_aspect_ratio or Fraction(1)
        else:
            self.stream = self.container.add_stream_from_template(template, opaque=True)
        self.codec_name = codec.codec.canonical_name
        self.bitstream_filter = _create_bitstream_filter(template, self.stream)
        extradata = self.stream.codec_context.extradata
        if extradata and _has_start_code(extradata):
            self.stream.codec_context.extradata = strip_user_data(self.codec_name, extradata)
        self.ticks_per_second = round(1 / (template.time_base or 1))
        self.timestamp_offset = 0
        self.last_dts: int | None = None

    def write(self, packet: av.Packet[Any]) -> None:
        timestamps = [
            timestamp for timestamp in (packet.dts, packet.pts) if timestamp is not None
        ] or [(self.last_dts or 0) + 1]
        if self.last_dts is None:
            self.timestamp_offset = -timestamps[0]
        elif timestamps[0] + self.timestamp_offset <= self.last_dts:  # The sender restarted.
            self.timestamp_offset = (
                self.last_dts + max(1, self.ticks_per_second // 1000) - timestamps[0]
            )
        self.last_dts = timestamps[0] + self.timestamp_offset
        packet.dts = self.last_dts
        packet.pts = max(timestamps) + self.timestamp_offset
        # The muxer rejects a malformed packet, and the others must still be recorded.
        with translate_write_errors(self.path, av.FFmpegError), suppress(av.InvalidDataError):
            for stripped_packet in self._strip_packet(packet):
                stripped_packet.stream = self.stream
                self.container.mux(stripped_packet)

    def close(self) -> None:
        with translate_write_errors(self.path, av.FFmpegError):
            self.container.close()

    def _strip_packet(self, packet: av.Packet[Any]) -> Iterator[av.Packet[Any]]:
        if self.codec_name not in HANDLED_CODECS and not self.bitstream_filter:
            yield packet  # Without copying it, as it can be an uncompressed frame.
            return
        packets = [packet]
        # Some senders declare length prefixes, but send start codes.
        if self.bitstream_filter and bytes(memoryview(packet)[: len(START_CODE)]) != START_CODE:
            packets = self.bitstream_filter.filter(packet)
        for filtered_packet in packets:
            data = bytes(filtered_packet)
            stripped_data = strip_user_data(self.codec_name, data)
            if stripped_data == data:
                yield filtered_packet
            elif stripped_data:
                yield replace_packet_data(filtered_packet, stripped_data)


def _create_bitstream_filter(
    source: av.VideoStream, target: av.VideoStream
) -> av.BitStreamFilterContext | None:
    """Return the filter that `source`'s packets need, if any. It sets `target`'s extradata."""
    codec_name = source.codec_context.codec.canonical_name
    extradata = source.codec_context.extradata
    if codec_name == "av1":
        return av.BitStreamFilterContext(AV1_METADATA_FILTER, source, target)
    if codec_name in ("h264", "hevc") and extradata and not _has_start_code(extradata):
        return av.BitStreamFilterContext(f"{codec_name}_mp4toannexb", source, target)
    return None


def _has_start_code(data: bytes) -> bool:
    return data.startswith((START_CODE, START_CODE[1:]))
