"""Opening a video file, and reading its packets."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, Any, cast

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from stages.core.frame import DEFAULT_RATE, check_size
from stages.media.readers.packet_loss import Discontinuity, PacketLossDetector, advance_loss_markers
from stages.media.readers.tracks import list_video_streams, select_video_stream
from stages.media.readers.truncation import (
    TruncationDetector,
    is_final_multipart_frame,
    may_be_partial,
)
from stages.utils.errors import InputError, get_error_message

# FFmpeg will render any text file as a video of a terminal.
TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")
# These store no presentation timestamps, and FFmpeg's estimates are out of order with B-frames.
DECODE_ORDER_FORMATS = ("avi", "asf")
# These index every packet, so corruption cannot remove one undetected.
INDEXED_FORMATS = ("mov", "avi")
MAX_CONSECUTIVE_ERRORS = 1000

Packet = av.Packet[Any]


@dataclass(frozen=True)
class VideoFile:
    """The location of a video, which can be opened any number of times."""

    path: Path
    embedded: Callable[[], IO[bytes]] | None = None
    """Opens the video's byte stream, if that is only a part of the file."""
    is_complete: bool = True
    """False if the enclosing file is known to be truncated."""

    @contextmanager
    def open(self, hardware: HWAccel | None = None) -> Iterator["Video"]:
        """Open the main video stream. Raise InputError if there is none that can be decoded."""
        path = self.path
        with self._open_container(hardware) as container:
            if container.format.name in TEXT_FORMATS:
                raise InputError(f"{path} is not a video")
            streams = list_video_streams(container)
            if not streams:
                raise InputError(f"{path} holds no video stream")
            stream = streams[0]
            if len(streams) > 1:
                # Selection consumes packets, and not every format can seek back to its start.
                with self._open_container(None) as probe:
                    selected, _ = select_video_stream(list_video_streams(probe), probe.demux())
                    stream = cast(av.VideoStream, container.streams[selected.index])
            if stream.codec_context is None:
                raise InputError(f"{path} uses a video codec that FFmpeg cannot decode")
            check_size(stream.codec_context.width, stream.codec_context.height, str(path))
            yield Video(self, container, stream)

    @contextmanager
    def _open_container(self, hardware: HWAccel | None) -> Iterator[InputContainer]:
        path = self.path
        # A playlist could name a network address. sortdts makes the AVI demuxer follow the index.
        options = {"protocol_whitelist": "file", "fflags": "+sortdts"}
        with ExitStack() as stack:
            try:
                with self.open_bytes() as file:
                    header = file.read(8)
                if not header:
                    raise InputError(f"{path} is empty")
                # Without the prefix, a colon in the name could be parsed as a protocol.
                source = stack.enter_context(self.open_bytes()) if self.embedded else f"file:{path}"
                container = av.open(source, "r", container_options=options, hwaccel=hardware)
            except OSError as error:
                raise InputError(f"cannot read {path}: {get_error_message(error)}") from error
            except av.FFmpegError as error:
                if header[4:] == b"ftyp":
                    raise InputError(
                        f"{path} is truncated or damaged: its index is missing"
                    ) from error
                raise InputError(f"{path} is not a video, or its start is damaged") from error
            yield stack.enter_context(container)

    def open_bytes(self) -> IO[bytes]:
        """Open the video's byte stream for reading."""
        return self.embedded() if self.embedded else self.path.open("rb")


class Video:
    """An open container with its main video stream."""

    def __init__(self, file: VideoFile, container: InputContainer, stream: av.VideoStream) -> None:
        self.file = file
        self.container = container
        self.stream = stream
        self.format = get_format_name(container)
        self.is_indexed = self.format in INDEXED_FORMATS
        self.is_in_decode_order = self.format in DECODE_ORDER_FORMATS
        self.time_base_seconds = float(stream.time_base or 0)
        self.nominal_frame_seconds = get_nominal_frame_seconds(stream)

    def is_truncated(self) -> bool:
        """Return whether the file ends before its structure says that it should."""
        if not self.file.is_complete:
            return True
        detector = TruncationDetector()
        with self.file.open_bytes() as file:
            detector.scan_file(file)
        # DICOM pads embedded video to an even length.
        return detector.is_truncated(self.format, self.stream, 1 if self.file.embedded else 0)

    def get_timestamp(self, packet: Packet) -> int | None:
        """Return the timestamp by which the container orders `packet`, in time base units."""
        return packet.dts if self.is_in_decode_order else packet.pts

    def read_packets(self) -> Iterator[Packet | Discontinuity]:
        """Yield the video packets, and a marker at each discontinuity.

        `is_corrupt` is set on each incomplete packet. A transport stream's own flag is cleared,
        because it does not indicate corruption of that packet.
        """
        is_transport_stream = self.format == "mpegts"
        for packet, next_packet in pairwise(
            chain(advance_loss_markers(self._demux_packets()), [None])
        ):
            if isinstance(packet, av.Packet):
                is_incomplete = next_packet is Discontinuity.LOST or (
                    next_packet is None and self._is_partial(packet)
                )
                packet.is_corrupt = is_incomplete or (packet.is_corrupt and not is_transport_stream)
            if packet is not None:
                yield packet

    def _is_partial(self, last_packet: Packet) -> bool:
        byte_count = self.container.size or 0
        return may_be_partial(last_packet, self.format, byte_count) and self.is_truncated()

    def _demux_packets(self) -> Iterator[Packet | Discontinuity]:
        # With no streams selected, all are demuxed, so that their bytes can be accounted for.
        streams = [self.stream] if self.is_indexed else []
        error_count = 0
        byte_count = self.container.size or 0
        with self.file.open_bytes() as file:
            detector = PacketLossDetector(file, self.format)
            while error_count < MAX_CONSECUTIVE_ERRORS:
                try:
                    for packet in self.container.demux(*streams):
                        if packet.size and packet.stream_index == self.stream.index:
                            error_count = 0
                            if discontinuity := detector.find_discontinuity_before(packet):
                                yield discontinuity
                            detector.add_packet(packet)
                            yield packet
                            if is_final_multipart_frame(packet, self.format, byte_count):
                                return
                        else:
                            detector.add_packet(packet)
                    if discontinuity := detector.find_discontinuity_at_end():
                        yield discontinuity
                    return
                except av.FFmpegError:
                    error_count += 1
                    yield Discontinuity.LOST


def get_format_name(container: InputContainer) -> str:
    """Return the first of the demuxer's names, such as `mov` or `matroska`."""
    return container.format.name.partition(",")[0]


def get_nominal_frame_seconds(stream: av.VideoStream) -> float:
    """Return the nominal duration of one frame of `stream`, in seconds."""
    return float(1 / (stream.guessed_rate or stream.average_rate or DEFAULT_RATE))
