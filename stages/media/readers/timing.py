"""Presentation times and durations of frames, where timestamps jump or are missing."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from math import inf
from statistics import median

import av

from stages.core.frame import DEFAULT_RATE
from stages.media.readers.container import Packet

MAX_RATE = 500  # A higher frame rate is a time base that an encoder has stated in its place.
INTERVAL_COUNT = 9
MAX_DRIFT_SECONDS = 1
MIN_STEP_SECONDS = 1e-3


class TimestampRebaser:
    """Maps timestamps to continuous times, by moving the origin wherever they jump."""

    def __init__(self, origin: float | None = None) -> None:
        self.origin = origin
        """The timestamp at time 0. If it is None, the next timestamp counts as a jump."""

    def rebase_timestamp(
        self, timestamp: float, *, fallback: float, minimum: float, maximum: float = inf
    ) -> float:
        """Return the time of `timestamp`, or `fallback` if that is outside [minimum, maximum].

        Later timestamps then continue from `fallback`.
        """
        if self.origin is None or not minimum <= timestamp - self.origin <= maximum:
            self.origin = timestamp - fallback
        return timestamp - self.origin


class StreamClock:
    """Maps a sender's timestamps to increasing times from 0, across jumps and reconnections.

    Both methods take the next frame's `timestamp` and `duration` in seconds, and return its time.
    `is_first` marks the first frame of a connection.
    """

    def __init__(self) -> None:
        self._first_arrival: float | None = None
        self._rebaser = TimestampRebaser(origin=0.0)
        self._seconds = -1.0
        self._end_seconds = 0.0

    def advance_recorded(self, timestamp: float | None, duration: float, is_first: bool) -> float:
        """Follow the timestamps. Where they are missing or decrease, add the durations."""
        if timestamp is None:
            return self._advance_to(self._end_seconds, duration)
        if is_first:
            self._rebaser.origin = None
        seconds = self._rebaser.rebase_timestamp(
            timestamp, fallback=self._end_seconds, minimum=self._seconds - duration
        )
        return self._advance_to(seconds, duration)

    def advance_live(
        self, timestamp: float | None, duration: float, is_first: bool, arrival: float
    ) -> float:
        """Follow the timestamps while they agree with the `arrival` times of the frames."""
        if self._first_arrival is None:
            self._first_arrival = arrival
        elapsed = arrival - self._first_arrival
        if timestamp is None:
            return self._advance_to(elapsed, duration)
        if is_first:
            self._rebaser.origin = None
        seconds = self._rebaser.rebase_timestamp(
            timestamp,
            fallback=max(elapsed, self._seconds),
            minimum=max(elapsed - MAX_DRIFT_SECONDS, self._seconds - duration),
            maximum=elapsed + MAX_DRIFT_SECONDS,
        )
        return self._advance_to(seconds, duration)

    def _advance_to(self, seconds: float, duration: float) -> float:
        self._seconds = max(seconds, self._seconds + MIN_STEP_SECONDS)
        self._end_seconds = self._seconds + duration
        return self._seconds


class DurationEstimator:
    """Estimates from the codec's frame rate or, failing that, from the packets' timestamps."""

    def __init__(self, stream: av.VideoStream, is_parsed: bool) -> None:
        """Without a parser (`is_parsed` false), FFmpeg gives H.264 frames a field's duration."""
        self._stream = stream
        self._is_parsed = is_parsed
        self._time_base = float(stream.time_base or 0)
        self._last_timestamp: int | None = None
        self._intervals: deque[int] = deque(maxlen=INTERVAL_COUNT)

    def observe_packets(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """Yield `packets`, recording their timestamps.

        The first frame needs an interval too. FFmpeg has already read the second packet to probe.
        """
        first_packets = list(islice(packets, 2))
        for packet in first_packets:
            self._add_packet(packet)
        yield from first_packets
        for packet in packets:
            self._add_packet(packet)
            yield packet

    def _add_packet(self, packet: Packet) -> None:
        timestamp = packet.pts if packet.dts is None else packet.dts
        if timestamp is None:
            return
        if self._last_timestamp is not None and timestamp > self._last_timestamp:
            self._intervals.append(timestamp - self._last_timestamp)
        self._last_timestamp = timestamp

    def get_seconds(self, frame: av.VideoFrame) -> float:
        """Return how long `frame` is displayed."""
        stated_seconds = frame.duration * self._time_base
        if self._is_parsed and stated_seconds >= 1 / MAX_RATE:
            return stated_seconds
        codec_rate = self._stream.codec_context.framerate
        if codec_rate and codec_rate <= MAX_RATE:
            return float(1 / codec_rate)
        if self._intervals:
            return median(self._intervals) * self._time_base
        rates = (self._stream.average_rate, self._stream.guessed_rate)
        return float(1 / next((rate for rate in rates if rate and rate <= MAX_RATE), DEFAULT_RATE))
