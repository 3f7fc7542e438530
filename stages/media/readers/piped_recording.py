"""Telling a recording that is piped to standard input from a live source."""

import time
from collections import deque
from collections.abc import Iterator

from stages.media.readers.container import Packet

LOOK_AHEAD_SECONDS = 0.3
LOOK_AHEAD_BYTES = 256 << 20
MAX_BACKLOG_SECONDS = 5  # The most video that a live pipe can have buffered during startup.
# A transport stream's corruption flag precedes the loss by up to this many packets.
FLAG_LEAD_PACKETS = 3


def detect_recording(
    packets: Iterator[Packet], is_timed: bool, start_seconds: float
) -> tuple[bool, Iterator[Packet]]:
    """Return whether the pipe is a recording, and all of `packets`, of which a few were read.

    It is one if it ends at once, or delivers more video than the time since `start_seconds`, on
    `time.perf_counter`, allows. Unless the format `is_timed`, its durations are ignored.
    """
    buffer: deque[Packet] = deque()
    deadline = time.perf_counter() + LOOK_AHEAD_SECONDS
    buffered_bytes = 0
    buffered_seconds = 0.0
    for packet in packets:
        buffer.append(packet)
        now = time.perf_counter()
        buffered_bytes += packet.size
        # Durations are summed, because timestamps can be discontinuous.
        if is_timed:
            buffered_seconds += min(1, float((packet.duration or 0) * (packet.time_base or 0)))
        is_recording = buffered_seconds > now - start_seconds + MAX_BACKLOG_SECONDS
        if is_recording or now > deadline or buffered_bytes > LOOK_AHEAD_BYTES:
            break
    else:
        is_recording = True

    def replay_packets() -> Iterator[Packet]:
        while buffer:
            yield buffer.popleft()
        yield from packets

    return is_recording, replay_packets()


def clear_concatenation_flags(packets: Iterator[Packet]) -> Iterator[Packet]:
    """Keep a transport stream packet's corruption flag only if the timestamps also jump forward.

    The demuxer also sets the flag where recordings were concatenated, which loses nothing.
    """
    suspect_packet_count = 0
    max_next_dts = None
    for packet in packets:
        suspect_packet_count = (
            FLAG_LEAD_PACKETS if packet.is_corrupt else max(0, suspect_packet_count - 1)
        )
        has_dts_jump = (
            max_next_dts is not None and packet.dts is not None and packet.dts > max_next_dts
        )
        packet.is_corrupt = bool(suspect_packet_count and has_dts_jump)
        if packet.dts is not None and packet.duration:
            max_next_dts = packet.dts + 1.5 * packet.duration
        yield packet
