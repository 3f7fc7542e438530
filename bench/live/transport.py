"""An MPEG-TS sender and receiver on loopback, which timestamp each frame."""

import socket
import threading
import time
from fractions import Fraction
from pathlib import Path

import av

from stages.media.writers.video import TICKS_PER_SECOND

TS_PACKET_BYTES = 188
VIDEO_START_CODE = b"\x00\x00\x01\xe0"


def send_stream(
    input_path: Path, port: int, fps: float, frame_count: int, sized: bool
) -> list[float]:
    """Send `frame_count` frames to `port`, and return each one's send time in Unix seconds.

    Encoded packets are looped, so that the sender takes little CPU from the run under test.
    """
    options = {
        "flush_packets": "1",
        "pkt_size": "1316",
        "omit_video_pes_length": "0" if sized else "1",
    }
    url = f"udp://127.0.0.1:{port}"
    times = list[float]()
    with av.open(f"file:{input_path}") as file, av.open(url, "w", "mpegts", options) as output:
        stream = output.add_stream_from_template(file.streams.video[0])
        packets = [packet for packet in file.demux(video=0) if packet.size]
        start = time.perf_counter()
        for index in range(frame_count):
            packet = packets[index % len(packets)]
            packet.stream = stream
            packet.time_base = Fraction(1, TICKS_PER_SECOND)
            packet.pts = packet.dts = round(index / fps * TICKS_PER_SECOND)
            time.sleep(max(0, start + index / fps - time.perf_counter()))
            times.append(time.time())
            output.mux(packet)
    return times


class PacketReceiver:
    def __init__(self) -> None:
        self.times: dict[float, float] = {}
        """The arrival time of each frame's last byte, by presentation time in seconds."""
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
        self.socket.bind(("127.0.0.1", 0))
        self.address = self.socket.getsockname()
        self._thread = threading.Thread(target=self._receive_packets, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.socket.sendto(b"", self.address)
        self._thread.join()
        self.socket.close()

    def _receive_packets(self) -> None:
        seconds = -1.0
        while data := self.socket.recv(1 << 16):
            for offset in range(0, len(data), TS_PACKET_BYTES):
                is_payload_start = data[offset + 1] & 0x40
                if (
                    is_payload_start
                    and (start := data.find(VIDEO_START_CODE, offset, offset + TS_PACKET_BYTES))
                    >= 0
                ):
                    bits = int.from_bytes(data[start + 9 : start + 14])
                    pts = (bits >> 33 & 7) << 30 | (bits >> 17 & 0x7FFF) << 15 | bits >> 1 & 0x7FFF
                    seconds = pts / TICKS_PER_SECOND
            self.times[seconds] = time.time()
