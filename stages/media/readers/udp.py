"""Reading MPEG-TS over UDP without waiting for the start of the next frame."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import av
from av.container import InputContainer

from stages.media.readers import connect
from stages.media.readers.container import Packet
from stages.media.readers.pes_terminator import PesTerminator
from stages.utils.urls import normalize_url

MAX_DATAGRAM_BYTES = 1 << 16
# Each datagram takes the GIL. At Python's default of 5 ms, a thread that runs only Python code, as
# in torch.compile, would limit the reader to about 100 datagrams a second.
SWITCH_INTERVAL_SECONDS = 5e-5


class _DatagramFile:
    """The file object from which the demuxer reads `datagrams`, through a `PesTerminator`."""

    def __init__(self, datagrams: Iterator[Packet]) -> None:
        self._datagrams = datagrams
        self._terminator = PesTerminator()
        self._buffer = b""
        self._error: Exception | None = None
        # FFmpeg's own timeouts do not apply to a file object.
        self._deadline = time.monotonic() + connect.OPEN_TIMEOUT_SECONDS

    def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes. An error ends the file, so that the demuxer is flushed."""
        while not self._buffer and not self._error:
            try:
                if time.monotonic() > self._deadline:
                    raise TimeoutError("timed out: its datagrams hold no packet to demux")
                self._buffer = self._terminator.process_datagram(bytes(next(self._datagrams)))
            except StopIteration:
                break
            except (av.FFmpegError, OSError) as error:
                self._error = error
        data = self._buffer[:size]
        self._buffer = self._buffer[size:]
        return data

    def read_packets(self, container: InputContainer) -> Iterator[Packet]:
        """Yield the packets of `container`, which reads this file, and then raise any error."""
        self._deadline = time.monotonic() + connect.READ_SECONDS
        for packet in container.demux():
            yield packet
            self._deadline = time.monotonic() + connect.READ_SECONDS
        self.raise_read_error()

    def raise_read_error(self) -> None:
        if self._error:
            raise self._error


@contextmanager
def open_unparsed_stream(name: str) -> Iterator[tuple[InputContainer, Iterator[Packet]]]:
    """Open the UDP URL `name`, and yield its container and its packets.

    Each PES packet is assumed to be one complete frame, because FFmpeg's parser would also wait for
    the start of the next. The `data` demuxer returns the datagrams unchanged.
    """
    with ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
        whitelist = {"protocol_whitelist": "udp"}
        options = connect.UDP_PROTOCOL_OPTIONS | {"raw_packet_size": str(MAX_DATAGRAM_BYTES)}
        receiver = connect.open_input(normalize_url(name), "data", options | whitelist)
        file = _DatagramFile(stack.enter_context(receiver).demux())
        options = connect.LOW_LATENCY_OPTIONS | connect.UDP_DEMUXER_OPTIONS | {"fflags": "+noparse"}
        try:
            container = av.open(file, "r", container_options=options | whitelist)
        except av.FFmpegError:
            file.raise_read_error()
            raise
        yield stack.enter_context(container), file.read_packets(container)
