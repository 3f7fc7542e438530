"""An index of a video's keyframes, for frame-accurate seeking."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import av
import numpy as np

from stages.media.readers.container import Packet, Video
from stages.media.readers.packet_loss import Discontinuity

MAX_NOT_CODED_BYTES = 8  # An MPEG-4 packet of at most this size encodes no frame.
# How far before a keyframe to seek, in successive attempts.
PREROLL_SECONDS = (0, 1, 4, 16)


class Keyframe(NamedTuple):
    """A keyframe. `timestamp` is in time base units, and `size` is its packet's, in bytes."""

    frame_index: int
    seconds: float
    timestamp: int
    size: int

    def seek_packets(self, video: Video) -> Iterator[Packet | Discontinuity] | None:
        """Seek to this keyframe, and return the packets from it on, or None on failure.

        Seeking is inexact in some formats, so the packet is verified by its timestamp and size.
        """
        for preroll_seconds in PREROLL_SECONDS:
            with suppress(av.FFmpegError):
                target = self.timestamp - int(preroll_seconds / video.time_base_seconds)
                video.container.seek(target, stream=video.stream)
                packets = video.read_packets()
                for packet in packets:
                    if isinstance(packet, Discontinuity) or not packet.is_keyframe:
                        continue
                    timestamp = video.get_timestamp(packet)
                    if timestamp == self.timestamp and packet.size == self.size:
                        return chain([packet], packets)
                    if timestamp is not None and timestamp > self.timestamp:
                        break
        return None


@dataclass(frozen=True)
class KeyframeIndex:
    """A video's frame count and its keyframes, in order."""

    frame_count: int
    keyframes: list[Keyframe]

    def find_preceding(self, index: int) -> Keyframe | None:
        """Return the last keyframe before frame `index`, or None if that is frame 0.

        A keyframe at `index` itself is not used, because deinterlacing needs the previous frame.
        """
        position = bisect_right(self.keyframes, index - 1, key=lambda key: key.frame_index)
        if position == 0 or self.keyframes[position - 1].frame_index == 0:
            return None
        return self.keyframes[position - 1]

    @classmethod
    def from_video(cls, video: Video) -> "KeyframeIndex | None":
        """Build the index from the packets, without decoding them.

        Returns:
            None unless each packet is certain to be one frame, and none is missing.
        """
        codec = video.stream.codec_context
        timestamps = list[int]()
        keyframe_packets = list[tuple[int, int]]()
        if video.is_in_decode_order and codec.has_b_frames and codec.name != "h264":
            return None
        is_complete = video.is_indexed or video.format == "matroska"
        for packet in video.read_packets():
            if isinstance(packet, Discontinuity):
                is_complete = False
                continue
            timestamp = video.get_timestamp(packet)
            if timestamp is None or not (keyframe_packets or packet.is_keyframe):
                return None
            if codec.name == "mpeg4" and packet.size <= MAX_NOT_CODED_BYTES:
                return None
            if packet.is_keyframe:
                keyframe_packets.append((timestamp, packet.size))
            if not packet.is_discard:
                timestamps.append(timestamp)
        sorted_timestamps = np.sort(timestamps)
        intervals = (
            np.diff(sorted_timestamps) * video.time_base_seconds / video.nominal_frame_seconds
        )
        if (
            not timestamps
            or not intervals.all()
            or keyframe_packets != sorted(keyframe_packets)
            or sorted_timestamps[0] < keyframe_packets[0][0]
        ):
            return None
        if not is_complete and (np.abs(intervals - 1) > 0.25).any():
            return None
        keyframes = []
        for timestamp, size in keyframe_packets:
            frame_index = int(np.searchsorted(sorted_timestamps, timestamp))
            seconds = float(timestamp - sorted_timestamps[0]) * video.time_base_seconds
            keyframes.append(Keyframe(frame_index, seconds, timestamp, size))
        return cls(len(timestamps), keyframes)
