"""A loopback TCP proxy that limits its rate, or stops forwarding without closing."""

import socket
import threading
import time
from contextlib import suppress

BLOCK_BYTES = 2048


class ThrottlingProxy:
    """Forwards to `target`, at most `bytes_per_second` per connection and direction."""

    def __init__(self, target, bytes_per_second=float("inf")):
        host, port = target.split(":")
        self.target = (host, int(port))
        self.bytes_per_second = bytes_per_second
        self.forwarded_bytes = 0
        self.stall_after_bytes = float("inf")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        for connection in self._sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self.target)
                self._sockets += [client, server]
                for endpoints in ((client, server), (server, client)):
                    threading.Thread(target=self._forward, args=endpoints, daemon=True).start()

    def _forward(self, source, destination):
        with suppress(OSError):
            while block := source.recv(BLOCK_BYTES):
                if self.forwarded_bytes >= self.stall_after_bytes:
                    return
                destination.sendall(block)
                self.forwarded_bytes += len(block)
                time.sleep(len(block) / self.bytes_per_second)
