"""Reading a capture device with a timeout. FFmpeg's own reads of one cannot be interrupted."""

import time
from collections.abc import Iterator

import av
from av.container import InputContainer

from stages.media.readers.container import Packet

POLL_SECONDS = 0.001


def read_device_packets(container: InputContainer, timeout_seconds: float) -> Iterator[Packet]:
    """Yield the packets of a device that was opened in non-blocking mode.

    Raises:
        TimeoutError: The device gave no frame for `timeout_seconds`.
    """
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            packet = _read_packet(container)
        except av.BlockingIOError:
            packet = None
        except StopIteration:
            return
        if packet is not None:
            yield packet
            deadline = time.monotonic() + timeout_seconds
        elif time.monotonic() > deadline:
            raise TimeoutError(f"the device gave no frame for {timeout_seconds:g} s")
        else:
            time.sleep(POLL_SECONDS)


def _read_packet(container: InputContainer) -> Packet | None:
    """Return a copy of the next packet, or None if it is empty, as a corrupt V4L2 buffer is.

    A V4L2 packet points into the driver's memory, which is unmapped when the device is closed,
    while raw frames that share that memory may still be queued.
    """
    original = next(container.demux())
    if not original.size:
        return None
    packet = av.Packet(original.size)
    packet.update(original)
    packet.stream = original.stream
    packet.time_base = original.time_base
    packet.pts = original.pts
    packet.dts = original.dts
    packet.duration = original.duration
    packet.is_keyframe = original.is_keyframe
    packet.is_corrupt = original.is_corrupt
    return packet
