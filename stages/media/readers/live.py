"""Reading a live source continuously, through timeouts and sender restarts."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import av
from av.container import InputContainer

from stages.core.frame import Frame, SignalWarning
from stages.media.readers import connect, udp
from stages.media.readers.capture import read_device_packets
from stages.media.readers.codec import get_field_order
from stages.media.readers.connect import CaptureOptions, CertificateError, is_camera
from stages.media.readers.container import Packet
from stages.media.readers.deinterlace import Deinterlace
from stages.media.readers.frame_converter import FrameConverter, PreparedFrame
from stages.media.readers.interlace.decombing import CombingNotice
from stages.media.readers.pipe import StandardInput, is_redirected
from stages.media.readers.piped_recording import clear_concatenation_flags, detect_recording
from stages.media.readers.progressive import ProgressiveReader
from stages.media.readers.stream_decoder import (
    PacketObserver,
    ParserRequiredError,
    Recorder,
    StreamDecoder,
)
from stages.media.readers.timing import DurationEstimator, StreamClock
from stages.media.readers.tracks import list_video_streams, select_video_stream
from stages.utils.errors import InputError, get_error_message
from stages.utils.urls import PIPE, get_url_scheme, redact_url

RETRY_SECONDS = 0.25
# These formats have no timestamps, or synthetic ones.
UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "h264", "hevc", "image2pipe", "jpeg_pipe")
REJECTION_ERRORS = (
    av.HTTPUnauthorizedError,
    av.HTTPForbiddenError,
    av.PermissionError,
    CertificateError,
)
TIMEOUT_ERRORS = (TimeoutError, av.ExitError)

log = logging.getLogger("endostream")


@dataclass(frozen=True)
class PendingFrame:
    """A decoded frame. The consumer converts it to RGB, because many are dropped."""

    create_frame: Callable[[], Frame]
    seconds: float
    """When its packet was read, on `time.perf_counter`."""
    is_recorded: bool = False
    """Whether it must not be dropped, because it is from a recording, which can be paused."""


class Stream:
    """A network stream, capture device or standard input."""

    def __init__(
        self,
        name: str,
        capture: CaptureOptions,
        interlace: Deinterlace,
        recorder: Recorder | None,
        keep_all: bool = False,
        on_packet: PacketObserver | None = None,
    ) -> None:
        self.name = name
        self.capture = capture
        self.interlace = interlace
        self.decoder = StreamDecoder(recorder, on_packet)
        self.connections = 0
        self.start_seconds = time.perf_counter()
        self.skip_parser = get_url_scheme(name) == "udp"
        self.is_recording = keep_all or (name == PIPE and is_redirected())
        self.clock = StreamClock()
        self.combing_notice = CombingNotice()

    def iterate_arrivals(self, stop: threading.Event) -> Iterator[PendingFrame]:
        """Yield frames until `stop` is set. Only standard input ends by itself.

        Raises:
            InputError: The source rejects its first connection, or standard input is truncated or
                damaged. The frames before the error have been yielded.
        """
        if self.name == PIPE:
            yield from self._read_standard_input(stop)
            return
        logged_cause = ""
        while not stop.is_set():
            previous_connection_count = self.connections
            cause = "it ended"
            retry_seconds = RETRY_SECONDS
            try:
                with self._open_connection() as (container, packets):
                    yield from self._read_connection(container, packets, stop)
            except ParserRequiredError:
                self.skip_parser = False
                continue
            except (av.FFmpegError, OSError) as error:
                cause = get_error_message(error)
                if self.skip_parser and isinstance(error, av.ExitError):
                    retry_seconds = 0  # Datagrams are lost while the port is closed.
                is_device_error = is_camera(self.name) and not isinstance(error, TIMEOUT_ERRORS)
                if (
                    is_device_error or isinstance(error, REJECTION_ERRORS)
                ) and not self.connections:
                    # The error contains the unredacted URL, so it is not chained.
                    raise InputError(f"cannot read {self.label}: {cause}") from None
            if not stop.is_set() and (
                cause != logged_cause or self.connections > previous_connection_count
            ):
                log.warning("No picture from %s (%s); trying again.", self.label, cause)
                logged_cause = cause
            stop.wait(retry_seconds)

    @property
    def label(self) -> str:
        return "standard input" if self.name == PIPE else redact_url(self.name)

    def _read_standard_input(self, stop: threading.Event) -> Iterator[PendingFrame]:
        standard_input = StandardInput()
        try:
            with connect.open_standard_input(standard_input) as container:
                stream, packets = _select_stream(container, container.demux())
                packets = standard_input.read_packets(container, stream, packets)
                if not self.is_recording:
                    self.is_recording, packets = detect_recording(
                        packets, _is_timed(container), self.start_seconds
                    )
                if self.is_recording and container.format.name == "mpegts":
                    packets = clear_concatenation_flags(packets)
                yield from self._read_frames(container, stream, packets, stop, standard_input)
                if stop.is_set():
                    return
                standard_input.check_complete(container)
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"cannot read standard input: {get_error_message(error)}") from None
        if not self.connections:
            raise InputError("standard input holds no frames that can be decoded")
        if self.is_recording and (damaged_count := self.decoder.damaged_packets):
            raise InputError(f"standard input is damaged in {damaged_count} of its packets")

    @contextmanager
    def _open_connection(self) -> Iterator[tuple[InputContainer, Iterator[Packet]]]:
        if self.skip_parser:
            with udp.open_unparsed_stream(self.name) as connection:
                yield connection
            return
        with connect.open_source(self.name, self.capture) as container:
            if is_camera(self.name):
                frame_seconds = 1 / self.capture.rate if self.capture.rate else 0
                packets = read_device_packets(container, connect.READ_SECONDS + frame_seconds)
            else:
                packets = container.demux()
            yield container, packets

    def _read_connection(
        self, container: InputContainer, packets: Iterator[Packet], stop: threading.Event
    ) -> Iterator[PendingFrame]:
        stream, packets = _select_stream(container, packets)
        codec_name = stream.codec_context.name
        if self.skip_parser and (container.format.name, codec_name) != ("mpegts", "h264"):
            raise ParserRequiredError
        if get_url_scheme(self.name).startswith("http") and container.duration:
            raise InputError(
                f"{self.label} serves a recording, not a live stream; download it first"
            )
        packets = (
            packet for packet in packets if packet.size and packet.stream_index == stream.index
        )
        yield from self._read_frames(container, stream, packets, stop)

    def _read_frames(
        self,
        container: InputContainer,
        stream: av.VideoStream,
        packets: Iterator[Packet],
        stop: threading.Event,
        standard_input: StandardInput | None = None,
    ) -> Iterator[PendingFrame]:
        decoder = self.decoder
        converter = FrameConverter(stream)
        durations = DurationEstimator(stream, is_parsed=not self.skip_parser)
        field_order = get_field_order(stream)
        time_base = float(stream.time_base or 0)
        is_timed = _is_timed(container)
        # Deinterlacing can hold frames back until the decoder has recovered.
        damage_flags: deque[bool] = deque()

        def decode_frames() -> Iterator[av.VideoFrame]:
            for frame in decoder.decode_packets(
                stream,
                durations.observe_packets(packets),
                stop,
                is_parsed=not self.skip_parser,
                standard_input=standard_input,
            ):
                damage_flags.append(decoder.is_damaged)
                yield frame

        is_first = True
        reader = ProgressiveReader(
            converter,
            self.interlace,
            field_order,
            self.combing_notice,
            can_look_ahead=self.is_recording,
        )
        for _, prepared in reader.read_frames(enumerate(decode_frames())):
            frame = prepared.frame
            if is_first:
                self.connections += 1
            duration = durations.get_seconds(frame)
            timestamp = None if frame.pts is None else frame.pts * time_base
            if self.is_recording:
                seconds = self.clock.advance_recorded(timestamp, duration, is_first)
            else:
                timestamp = timestamp if is_timed else None
                seconds = self.clock.advance_live(
                    timestamp, duration, is_first, decoder.arrival_seconds
                )
            is_damaged = damage_flags.popleft() or decoder.is_damaged
            notice = SignalWarning.DAMAGED if is_damaged else None
            create_frame = partial(
                _create_frame, converter, prepared, seconds, duration, is_first, notice
            )
            yield PendingFrame(create_frame, decoder.arrival_seconds, self.is_recording)
            is_first = False


def _select_stream(
    container: InputContainer, packets: Iterator[Packet]
) -> tuple[av.VideoStream, Iterator[Packet]]:
    """Return the main video stream, and all of `packets`, including those read to select it."""
    if streams := list_video_streams(container):
        stream, packets = select_video_stream(streams, packets)
        if stream.codec_context:
            return stream, packets
    raise OSError("it holds no video that FFmpeg can decode")


def _is_timed(container: InputContainer) -> bool:
    return container.format.name not in UNTIMED_FORMATS


def _create_frame(
    converter: FrameConverter,
    prepared: PreparedFrame,
    seconds: float,
    duration_seconds: float,
    is_first: bool,
    notice: SignalWarning | None,
) -> Frame:
    image = converter.convert_frame(prepared)
    frame = Frame(
        0,
        seconds,
        image,
        duration_seconds=duration_seconds,
        pixel_aspect=prepared.pixel_aspect,
        reset=is_first,
    )
    frame.notice = notice
    frame.telemetry.codecs["decoder"] = "software"
    return frame
