"""Selection of the main video stream among cover art, thumbnails and previews."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

THUMBNAIL_DISPOSITIONS = Disposition.timed_thumbnails | Disposition.still_image
# Packets are read until one stream has this many, or until they total this many bytes.
PROBE_PACKET_COUNT = 16
MAX_PROBE_BYTES = 256 << 20
# A stream is a thumbnail track if another has at least this many times its frames or its pixels.
THUMBNAIL_RATIO = 4


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams that are not flagged as cover art or, if possible, as thumbnails."""
    streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & Disposition.attached_pic
    ]
    unflagged = [stream for stream in streams if not stream.disposition & THUMBNAIL_DISPOSITIONS]
    return unflagged or streams


def select_video_stream(
    streams: list[av.VideoStream], packets: Iterator[av.Packet[Any]]
) -> tuple[av.VideoStream, Iterator[av.Packet[Any]]]:
    """Return the first of `streams` that is not a thumbnail track, and all of `packets`.

    Most thumbnail tracks carry no flag, and some are marked as the default. Pipes state no frame
    counts, so the first `packets` of the container are counted. With one stream, none is read.
    """
    if len(streams) == 1:
        return streams[0], packets
    consumed = []
    byte_count = 0
    counts = Counter({stream.index: 0 for stream in streams})
    try:
        for packet in packets:
            consumed.append(packet)
            byte_count += packet.size
            if packet.size and packet.stream_index in counts:
                counts[packet.stream_index] += 1
            if max(counts.values()) >= PROBE_PACKET_COUNT or byte_count > MAX_PROBE_BYTES:
                break
    except av.InvalidDataError as error:
        packets = _raise_when_reached(error)
    packets = chain(iter(consumed), packets)
    max_count = max(counts.values())
    min_count = min(max_count, max(2, max_count // THUMBNAIL_RATIO + 1))
    candidates = [stream for stream in streams if counts[stream.index] >= min_count]
    max_area = max(map(_get_area, candidates))
    for stream in candidates:
        if _get_area(stream) * THUMBNAIL_RATIO > max_area:
            return stream, packets
    return candidates[0], packets


def _raise_when_reached(error: Exception) -> Iterator[av.Packet[Any]]:
    yield from ()
    raise error


def _get_area(stream: av.VideoStream) -> int:
    codec = stream.codec_context
    return codec.width * codec.height if codec else 0
