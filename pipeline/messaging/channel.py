"""ZeroMQ channels between workers. Credits bound each queue, which a high-water mark cannot."""

import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import zmq

from pipeline.messaging import protocol
from pipeline.messaging.frame_fields import FrameFields
from stages.core.frame import Frame

Socket = zmq.Socket[bytes]
MAX_PART_BYTES = 2 << 30
MAX_IPC_DIRECTORY_LENGTH = 90  # A Unix socket's path is limited to about 104 bytes.
# Costs in credit units. At full cost, a few repeats would fill a queue and serialize the workers.
FRAME_COST = 8
REPEAT_COST = 1


def _get_frame_cost(is_repeat: bool) -> int:
    return REPEAT_COST if is_repeat else FRAME_COST


class StopRequested(Exception):
    """The supervisor told this worker to stop."""


@dataclass
class Transport:
    """The ZeroMQ context and the address prefix that the sockets of a run share."""

    prefix: str
    context: zmq.Context[Socket] = field(default_factory=zmq.Context)
    pending_frames: dict[str, deque[Frame]] = field(default_factory=dict)
    """For in-process transport: the frames whose headers are in flight, by receiver address."""

    @property
    def by_reference(self) -> bool:
        return self.prefix.startswith("inproc")

    def create_socket(self, socket_type: int = zmq.DEALER) -> Socket:
        socket = self.context.socket(socket_type)
        socket.linger = 0
        socket.maxmsgsize = MAX_PART_BYTES
        return socket

    def bind_socket(self, socket: Socket, name: str) -> str:
        """Bind `socket` to the endpoint `name`, or to a free TCP port, and return its address."""
        socket.bind(self.prefix + ("*" if self.prefix.startswith("tcp") else name))
        return socket.getsockopt_string(zmq.LAST_ENDPOINT)


@contextmanager
def open_address_prefix(use_processes: bool) -> Iterator[str]:
    """Yield `inproc://` for threads. For processes, yield an IPC prefix, or else loopback TCP."""
    if not use_processes:
        yield "inproc://"
        return
    # Only its owner can access the directory, and no other run can bind the same paths.
    with tempfile.TemporaryDirectory(prefix="endostream-") as directory:
        is_valid_path = directory.isascii() and len(directory) <= MAX_IPC_DIRECTORY_LENGTH
        yield f"ipc://{directory}/" if zmq.has("ipc") and is_valid_path else "tcp://127.0.0.1:"


class _Endpoint:
    """One end of a channel. It also polls the control socket, so a stop interrupts any wait."""

    def __init__(self, transport: Transport, control: Socket) -> None:
        self.transport = transport
        self.control = control
        self.socket = transport.create_socket()
        self.poller = zmq.Poller()
        for socket in (self.socket, control):
            self.poller.register(socket, zmq.POLLIN)

    def _wait_for_message(self) -> None:
        if self.control in dict(self.poller.poll()):
            raise StopRequested

    def close(self) -> None:
        self.socket.close()


class Sender(_Endpoint):
    """The upstream end of a channel, which may have up to `credits` frames in flight."""

    def __init__(self, transport: Transport, control: Socket, address: str, credits: int) -> None:
        super().__init__(transport, control)
        self.address = address
        self.credits = credits * FRAME_COST
        self.socket.connect(address)

    def wait_for_credit(self) -> None:
        """Block until a frame can be sent.

        Call this before acquiring a frame, so that the wait does not add to its latency.
        """
        while self.credits < FRAME_COST:
            self._wait_for_message()
            if isinstance(credit := protocol.unpack_header(self.socket.recv()), protocol.Credit):
                self.credits += credit.amount

    def send_frame(self, frame: Frame) -> None:
        self.wait_for_credit()
        self.credits -= _get_frame_cost(frame.repeat)
        if not self.transport.by_reference:
            header, parts = protocol.serialize_frame(frame)
        else:
            self.transport.pending_frames[self.address].append(frame)
            header = protocol.FrameHeader(FrameFields.from_frame(frame))
            parts = []
        try:
            # pyzmq keeps each part alive until ZeroMQ has sent it.
            self.socket.send_multipart(
                [protocol.pack_header(header), *parts], zmq.NOBLOCK, copy=False
            )
        except zmq.Again:
            raise StopRequested from None  # A credit guarantees capacity, so the receiver exited.

    def end_stream(self) -> None:
        """Signal the end of the stream."""
        with suppress(zmq.Again):  # The receiver may have exited.
            self.socket.send(protocol.pack_header(protocol.EndOfStream()), zmq.NOBLOCK)


class Receiver(_Endpoint):
    """The downstream end of a channel, which binds the address."""

    def __init__(self, transport: Transport, control: Socket, name: str) -> None:
        super().__init__(transport, control)
        self.address = transport.bind_socket(self.socket, name)
        self.pending_frames: deque[Frame] = deque()
        transport.pending_frames[self.address] = self.pending_frames

    def receive_frames(self) -> Iterator[Frame]:
        """Yield frames until the end of the stream, returning each one's credit on receipt."""
        while True:
            self._wait_for_message()
            header_part, *parts = self.socket.recv_multipart(copy=False)
            header = protocol.unpack_header(header_part.bytes)
            if not isinstance(header, protocol.FrameHeader):
                return
            credit = protocol.Credit(_get_frame_cost(header.fields.repeat))
            with suppress(zmq.Again):  # The sender may have exited.
                self.socket.send(protocol.pack_header(credit), zmq.NOBLOCK)
            if self.transport.by_reference:
                yield self.pending_frames.popleft()
            else:
                yield protocol.deserialize_frame(header, [part.buffer for part in parts])
