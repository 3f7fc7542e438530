"""Decoding one connection of a live source, and tracking the corruption in it."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import av

from stages.media.readers.codec import PacketDecoder
from stages.media.readers.container import Packet
from stages.media.readers.pipe import StandardInput
from stages.media.readers.reorder import PacketRestamper

DECODE_TIMEOUT_SECONDS = 4
# Streams with intra refresh recover gradually, and never send a keyframe.
MAX_RECOVERY_SECONDS = 10

PacketObserver = Callable[[av.VideoStream, Packet, bool], None]
"""Inspects each packet on arrival. The last argument is True for a connection's first."""


class Recorder(Protocol):
    """Receives each connection's stream, and then its packets with presentation timestamps."""

    def begin_stream(self, stream: av.VideoStream) -> None: ...
    def add_packet(self, packet: Packet) -> None: ...


class ParserRequiredError(Exception):
    """The stream's packets are not one frame each, so it must be reopened with the parser."""


@dataclass
class StreamDecoder:
    """Decodes the connections of one source, through corruption that the codec conceals."""

    recorder: Recorder | None
    on_packet: PacketObserver | None
    damaged_packets: int = 0
    arrival_seconds: float = 0.0
    """When the latest packet was read, on `time.perf_counter`."""
    _recovery_deadline: float = 0.0

    @property
    def is_damaged(self) -> bool:
        """Whether the latest frame may have been predicted from a corrupt one."""
        return self.arrival_seconds < self._recovery_deadline

    def decode_packets(
        self,
        stream: av.VideoStream,
        packets: Iterator[Packet],
        stop: threading.Event,
        *,
        is_parsed: bool,
        standard_input: StandardInput | None,
    ) -> Iterator[av.VideoFrame]:
        """Yield the frames of one connection, until `packets` ends or `stop` is set.

        Raises:
            ParserRequiredError: The stream was not `is_parsed`, and needs to be.
            OSError: A source other than `standard_input` has stopped giving intact frames.
        """
        self._recovery_deadline = 0.0
        decoder = PacketDecoder(stream)
        restamper = None
        if self.recorder and decoder.is_in_decode_order and stream.codec_context.has_b_frames:
            restamper = PacketRestamper(stream.codec_context)
        last_pts = None
        has_decoded_frame = False
        last_intact_seconds = 0.0
        last_frame = None
        try:
            for packet_index, packet in enumerate(packets):
                self.arrival_seconds = time.perf_counter()
                if stop.is_set():
                    return
                if not is_parsed and packet.pts in (None, last_pts):
                    raise ParserRequiredError
                last_pts = packet.pts
                is_corrupt = packet.is_corrupt
                if restamper:
                    restamper.add_packet(packet)
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:
                    frames = []
                    is_corrupt = True
                if self.on_packet:
                    self.on_packet(stream, packet, packet_index == 0)
                if self.recorder and packet_index == 0:
                    self.recorder.begin_stream(stream)
                self._record_packets(restamper.pop_packets(frames) if restamper else [packet])
                has_decoded_frame |= bool(frames)
                if has_decoded_frame:
                    self._update_damage(frames, is_corrupt)
                if not has_decoded_frame or (
                    frames and not is_corrupt and not frames[0].is_corrupt
                ):
                    last_intact_seconds = self.arrival_seconds
                elif (
                    self.arrival_seconds - last_intact_seconds > DECODE_TIMEOUT_SECONDS
                    and not standard_input
                ):
                    # The sender may have changed codec.
                    raise OSError("it can no longer be decoded")
                last_frame = frames[-1] if frames else last_frame
                yield from frames
            frames = decoder.drain_frames()
            if restamper:
                self._record_packets(restamper.pop_packets(frames))
        finally:
            if restamper:
                self._record_packets(restamper.pop_packets([], is_final=True))
        if standard_input and standard_input.is_truncated:
            # A delayed frame may follow B-frames that never arrived, and would take their number.
            frames = [] if decoder.is_in_decode_order else _take_consecutive(last_frame, frames)
        self._update_damage(frames, is_packet_corrupt=False)
        yield from frames

    def _record_packets(self, packets: list[Packet]) -> None:
        if self.recorder:
            for packet in packets:
                self.recorder.add_packet(packet)

    def _update_damage(self, frames: list[av.VideoFrame], is_packet_corrupt: bool) -> None:
        """Track corruption, which the decoder conceals and later frames are predicted from."""
        if is_packet_corrupt or any(frame.is_corrupt for frame in frames):
            self.damaged_packets += 1
            self._recovery_deadline = self.arrival_seconds + MAX_RECOVERY_SECONDS
        elif any(frame.key_frame for frame in frames):
            self._recovery_deadline = 0


def _take_consecutive(
    previous: av.VideoFrame | None, frames: list[av.VideoFrame]
) -> list[av.VideoFrame]:
    """Return the leading `frames` that follow `previous` with no gap in their timestamps."""
    for index, frame in enumerate(frames):
        if previous is not None:
            if previous.pts is None or frame.pts is None:
                return frames[:index]
            if frame.pts - previous.pts > 1.5 * previous.duration:
                return frames[:index]
        previous = frame
    return frames
