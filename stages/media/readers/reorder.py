"""Presentation timestamps for the packets of formats that store none, such as AVI."""

from collections import deque

import av

from stages.media.readers.container import Packet

MAX_PENDING_PACKETS = 32  # Some packets give no frame of their own.


class PacketRestamper:
    """Holds packets until the decoder's output order gives their presentation timestamps."""

    def __init__(self, codec: av.VideoCodecContext) -> None:
        codec.copy_opaque = True  # Each frame then names its packet.
        self._pending: deque[Packet] = deque()
        self._pts_by_dts: dict[object, int] = {}
        self._next_pts = 0

    def add_packet(self, packet: Packet) -> None:
        """Queue `packet`, before it is decoded."""
        packet.opaque = packet.dts
        self._pending.append(packet)

    def pop_packets(self, frames: list[av.VideoFrame], is_final: bool = False) -> list[Packet]:
        """Take the decoder's next `frames`, and return the packets that are ready, in order.

        If `is_final`, that is all of them.
        """
        for frame in frames:
            pts = self._next_pts if frame.pts is None else frame.pts  # Drained frames have none.
            self._pts_by_dts[frame.opaque] = pts
            self._next_pts = pts + frame.duration
        packets = []
        while self._pending:
            packet = self._pending[0]
            is_overdue = is_final or len(self._pending) > MAX_PENDING_PACKETS
            if packet.dts not in self._pts_by_dts and not is_overdue:
                break
            packet.pts = self._pts_by_dts.pop(packet.dts, packet.dts)
            packets.append(self._pending.popleft())
        return packets
