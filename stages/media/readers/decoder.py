"""Error-resilient decoding, which finds the intact frames and their indices."""

from collections import deque
from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple, cast

import av

from stages.media.readers.base import TruncatedError
from stages.media.readers.codec import PacketDecoder
from stages.media.readers.container import Packet, Video
from stages.media.readers.packet_loss import Discontinuity, has_blank_sector

# Both are numbers of packets.
MAX_REORDER_DEPTH = 32
MAX_DISCONTINUITY_DISTANCE = 8

IndexedFrame = tuple[int, av.VideoFrame]


class _PacketInfo(NamedTuple):
    """Metadata of a packet that was sent to the decoder, which returns it with the frame."""

    order: int
    pts: int | None
    is_keyframe: bool


class _FrameClock:
    """Estimates the number of missing frames from recent timestamps."""

    def __init__(self, frame_duration: float) -> None:
        self.frame_duration = frame_duration
        self.origins: deque[float] = deque(maxlen=2 * MAX_DISCONTINUITY_DISTANCE)
        """For each recent frame, the pts of frame 0 extrapolated at the nominal frame rate."""

    def add_timestamp(self, pts: int | None, index: int) -> None:
        if pts is not None:
            self.origins.append(pts - index * self.frame_duration)

    def is_constant_rate(self) -> bool:
        """Return whether the frame rate is constant.

        Some outliers are allowed, because timestamps that FFmpeg estimates near corruption are
        inexact.
        """
        median_origin = median(self.origins or [0])
        inlier_count = sum(
            abs(origin - median_origin) < self.frame_duration / 4 for origin in self.origins
        )
        return inlier_count > 0.7 * len(self.origins)

    def count_missing_frames(self, pts: int | None, index: int, use_last_origin: bool) -> int:
        """Return how many frames are missing before the frame at `pts`, or -1 if unknown.

        Args:
            pts: The frame's presentation timestamp.
            index: The index that the frame has if none is missing.
            use_last_origin: Whether to extrapolate from the last frame instead of the median.
        """
        if pts is None or not self.origins:
            return -1
        origin = self.origins[-1] if use_last_origin else median(self.origins)
        return round((pts - origin) / self.frame_duration) - index


class Decoder:
    """Decodes a video, and omits every frame that may depend on corrupt data.

    A frame that was predicted from a corrupt one shows invented tissue, and FFmpeg does not flag
    it. So from any corruption to the next intact keyframe, frames are counted but not yielded.
    """

    def __init__(self, video: Video, index: int) -> None:
        """Create a decoder whose first frame will have the index `index`."""
        self.video = video
        self.index = index
        self.codec = video.stream.codec_context
        self.codec.copy_opaque = True
        self.packet_decoder = PacketDecoder(video.stream)
        self.pending_packets: dict[int, _PacketInfo] = {}
        self.buffered_frames: list[IndexedFrame] = []
        """B-frames, buffered until their later reference frame is known to be intact."""
        self.corrupt_range: tuple[int, int] | None = None
        """The decode order of the first and last corrupt packets since the last intact keyframe."""
        self.last_keyframe = _PacketInfo(0, None, True)
        self.is_dropping = False
        self.discontinuity_order: int | None = None
        """The position of the last discontinuity in decode order."""
        self.clock = _FrameClock(video.nominal_frame_seconds / (video.time_base_seconds or 1))
        self.flush_order = 0.0

    def decode_frames(
        self, packets: Iterable[Packet | Discontinuity], min_pts: int | None = None
    ) -> Iterator[IndexedFrame]:
        """Yield `(index, frame)` for each intact frame, in presentation order.

        Args:
            packets: Packets and discontinuity markers, in decode order.
            min_pts: Packets with a lower pts depend on an earlier keyframe, and are skipped.

        Raises:
            TruncatedError: The file is truncated, or no intact keyframe follows a corruption.
        """
        order = 0
        last_order_with_offset = 0
        has_keyframe = False
        for packet in packets:
            order += 1
            if isinstance(packet, Discontinuity):
                self.discontinuity_order = order
                if packet is Discontinuity.LOST:
                    self._mark_corrupt(order)
                continue
            pts = None if self.video.is_in_decode_order else packet.pts
            if min_pts is not None and pts is not None and pts < min_pts:
                continue
            if packet.is_keyframe and not has_keyframe:
                has_keyframe = True
                self.clock.add_timestamp(self.video.get_timestamp(packet), self.index)
            if (
                packet.is_keyframe
                and self.corrupt_range
                and self.corrupt_range[1] > self.flush_order
            ):
                # Reset the decoder, or it may keep waiting for the lost reference frames.
                yield from self._decode_packet(None, None)
                self.codec.flush_buffers()
                self.flush_order = order - 0.5
            # In a program stream, timestamps are extrapolated from the last packet with a byte
            # offset.
            if packet.pos is not None:
                last_order_with_offset = order
            has_reliable_pts = (
                not self.corrupt_range
                or last_order_with_offset > self.corrupt_range[1]
                or self.video.format != "mpeg"
            )
            packet_info = _PacketInfo(order, pts, packet.is_keyframe and has_reliable_pts)
            packet.opaque = packet_info
            if packet_info.is_keyframe:
                self.last_keyframe = packet_info
            if has_keyframe and not packet.is_discard:
                self.pending_packets[order] = packet_info
            # A capture can begin between two keyframes.
            yield from self._decode_packet(packet, order if has_keyframe else None)
        is_truncated = self.video.is_truncated()
        if is_truncated:  # The frames still in the decoder may have lost their neighbors.
            self.discontinuity_order = order
            if self.video.is_in_decode_order:
                self._mark_corrupt(order + 1)
        yield from self._decode_packet(None, order + 1)
        yield from self.buffered_frames
        if self.corrupt_range or is_truncated:
            raise TruncatedError

    def _decode_packet(self, packet: Packet | None, order: int | None) -> Iterator[IndexedFrame]:
        frames = None
        try:
            if packet is None or not (packet.is_corrupt or has_blank_sector(packet, self.codec)):
                frames = self.packet_decoder.decode(packet)
        except av.FFmpegError:
            if order is None:
                return
        if frames is None and order is not None:
            self._mark_corrupt(order, None if packet is None else packet.pts)
        for frame in frames or ():
            packet_info = frame.opaque or _PacketInfo(order or 0, None, frame.key_frame)
            yield from self._validate_frame(frame, cast(_PacketInfo, packet_info))

    def _mark_corrupt(self, order: int, pts: int | None = None) -> None:
        if (
            self.corrupt_range
            and pts is not None
            and self.last_keyframe.pts is not None
            and pts < self.last_keyframe.pts
        ):
            # It precedes the last keyframe in presentation order, so no later frame depends on it.
            return
        first, last = self.corrupt_range or (order, order)
        self.corrupt_range = min(first, order), max(last, order)

    def _validate_frame(
        self, frame: av.VideoFrame, packet_info: _PacketInfo
    ) -> Iterator[IndexedFrame]:
        if frame.is_corrupt or (
            not self.corrupt_range and self._has_pts_discontinuity(frame, packet_info)
        ):
            # A keyframe that follows a discontinuity is itself intact.
            is_intact_keyframe = packet_info.is_keyframe and not frame.is_corrupt
            corrupt_order = packet_info.order - 1 if is_intact_keyframe else packet_info.order
            self._mark_corrupt(corrupt_order, packet_info.pts)
            self.buffered_frames.clear()
        if self.corrupt_range:
            missing_orders = (
                order
                for order, pending_info in self.pending_packets.items()
                if self._is_presented_before(pending_info, packet_info)
            )
            if packet_info.is_keyframe and packet_info.order > self.corrupt_range[1]:
                self.buffered_frames.clear()
                skipped_packets = [
                    self.pending_packets.pop(order) for order in list(missing_orders)
                ]
                self.index += self._count_skipped_frames(frame, skipped_packets)
                self.corrupt_range = None
                self.is_dropping = False
                self.discontinuity_order = None
            elif (
                self.is_dropping
                or packet_info.order >= self.corrupt_range[0]
                or self._may_follow_lost_frame(packet_info)
                or any(missing_orders)
            ):
                self.is_dropping = True
                return
        self._accept_frame(frame, packet_info)
        self.buffered_frames.append((self.index - 1, frame))
        if (
            frame.pict_type != av.video.frame.PictureType.B
            or len(self.buffered_frames) > MAX_REORDER_DEPTH
        ):
            yield from self.buffered_frames
            self.buffered_frames.clear()

    def _accept_frame(self, frame: av.VideoFrame, packet_info: _PacketInfo) -> None:
        self.clock.add_timestamp(frame.pts, self.index)
        self.index += 1
        self.pending_packets.pop(packet_info.order, None)
        # Some packets produce no frame.
        for order, pending_info in list(self.pending_packets.items()):
            is_earlier = pending_info.pts is not None and self._is_presented_before(
                pending_info, packet_info
            )
            if is_earlier or order < packet_info.order - MAX_REORDER_DEPTH:
                del self.pending_packets[order]

    def _is_presented_before(self, first: _PacketInfo, second: _PacketInfo) -> bool:
        if first.pts is None or second.pts is None:
            return first.order < second.order
        return first.pts < second.pts

    def _has_pts_discontinuity(self, frame: av.VideoFrame, packet_info: _PacketInfo) -> bool:
        if (
            self.discontinuity_order is None
            or abs(packet_info.order - self.discontinuity_order) > MAX_DISCONTINUITY_DISTANCE
        ):
            return False
        # It may be the boundary between concatenated recordings.
        if self.video.format == "mpegts" and not self.clock.is_constant_rate():
            return False
        return self.clock.count_missing_frames(frame.pts, self.index, use_last_origin=True) > 0

    def _may_follow_lost_frame(self, packet_info: _PacketInfo) -> bool:
        """Return whether a frame that precedes `packet_info`'s may have been lost undetected."""
        return self.codec.has_b_frames and (packet_info.pts is None or not self.video.is_indexed)

    def _count_skipped_frames(self, frame: av.VideoFrame, packets: list[_PacketInfo]) -> int:
        """Return the number of frames lost before `frame`, given the undecoded `packets`.

        If packets can be lost undetected or have no pts, timestamps are more reliable than the
        packet count.
        """
        is_reordered = self.video.is_in_decode_order and self.codec.has_b_frames
        if self.video.is_indexed and not is_reordered:
            return len(packets)
        is_constant_rate = self.clock.is_constant_rate()
        missing_count = self.clock.count_missing_frames(
            frame.pts, self.index, use_last_origin=not is_constant_rate
        )
        if is_constant_rate and missing_count >= 0:
            return missing_count
        if self.discontinuity_order is None:
            return len(packets)
        return max(len(packets), missing_count)
