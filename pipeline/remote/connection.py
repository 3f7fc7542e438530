"""A client's connection to a worker on another host."""

import time
from collections.abc import Sequence
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from pipeline.messaging import protocol
from pipeline.messaging.channel import MAX_PART_BYTES
from pipeline.remote.transport import decode_message, enable_heartbeats, encode_message
from stages.utils.errors import EndostreamError, InputError

HEARTBEAT_TIMEOUT_MS = 2000
PROBE_TIMEOUT_MS = 4000  # Longer, as the probe's pings share the link's queues with frames.
POLL_INTERVAL_MS = 50


class WorkerLost(Exception):
    """The connection ended while a request was outstanding."""


class _MonitoredSocket:
    """A CURVE client socket that tracks whether it is connected."""

    def __init__(
        self, context: zmq.Context[Any], address: str, keys: Sequence[bytes], timeout_ms: int
    ) -> None:
        self.address = address
        socket = self.socket = context.socket(zmq.DEALER)
        socket.linger = 0
        socket.maxmsgsize = MAX_PART_BYTES
        socket.ipv6 = "[" in address
        socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = keys
        socket.handshake_ivl = timeout_ms
        enable_heartbeats(socket, timeout_ms)
        self.events = socket.get_monitor_socket()
        self.is_connected = False
        socket.connect(address)

    def poll_disconnection(self) -> bool:
        """Process pending events. Return whether an established connection has ended."""
        has_disconnected = False
        while self.events.poll(0):
            event = recv_monitor_message(self.events)["event"]
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise InputError(f"the worker at {self.address} does not allow this client's key")
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.is_connected = True
            elif event == zmq.EVENT_DISCONNECTED and self.is_connected:
                self.is_connected = False
                has_disconnected = True
        return has_disconnected


class Connection:
    """Exchanges one request and its response at a time.

    ZeroMQ starts its heartbeat timeout only after it has written a ping, which it cannot do while
    a large request fills the send buffer. A second socket, the probe, carries only heartbeats, and
    so detects a worker that is lost at that moment.
    """

    def __init__(self, address: str, keys: Sequence[bytes]) -> None:
        """`keys` are the client's public and secret keys, and the worker's public key."""
        self.address = address
        self._context: zmq.Context[Any] = zmq.Context()
        self._data = _MonitoredSocket(self._context, address, keys, HEARTBEAT_TIMEOUT_MS)
        self._probe = _MonitoredSocket(self._context, address, keys, PROBE_TIMEOUT_MS)

    def wait_until_connected(self, timeout_seconds: float) -> bool:
        """Return whether the worker is connected, or connects within `timeout_seconds`."""
        deadline = time.monotonic() + timeout_seconds
        while True:
            self._poll_disconnection()
            if self._data.is_connected or time.monotonic() >= deadline:
                return self._data.is_connected
            self._data.events.poll(POLL_INTERVAL_MS)

    def send_request(
        self, request: protocol.Message, parts: Sequence[Any] = ()
    ) -> tuple[protocol.Message, list[memoryview]]:
        """Send `request` and return the response, however long a live worker takes.

        Raises:
            WorkerLost: The caller must close this connection, as a late response may still arrive.
        """
        socket = self._data.socket
        try:
            socket.send_multipart(encode_message(request, parts), zmq.NOBLOCK, copy=False)
        except zmq.Again:
            raise WorkerLost from None
        while not socket.poll(POLL_INTERVAL_MS):
            if self._poll_disconnection():
                raise WorkerLost
        try:
            return decode_message(socket.recv_multipart(copy=False))
        except protocol.VersionError as error:
            raise EndostreamError(f"cannot use the worker at {self.address}: {error}") from error

    def close(self) -> None:
        self._context.destroy(0)

    def _poll_disconnection(self) -> bool:
        disconnections = [self._data.poll_disconnection(), self._probe.poll_disconnection()]
        return any(disconnections)
