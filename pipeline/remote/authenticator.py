"""The worker's allow-list, as a ZAP handler (ZeroMQ RFC 27).

pyzmq's own authenticators run on asyncio, whose default Windows loop needs tornado for ZeroMQ.
"""

import logging
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import zmq
from zmq.utils import z85

from pipeline.messaging.channel import Socket
from pipeline.remote.keys import read_key

ZAP_ADDRESS = "inproc://zeromq.zap.01"
ACCEPTED = (b"200", b"OK")
REJECTED = (b"400", b"Unknown key")

log = logging.getLogger("endostream")


def start_authenticator(context: zmq.Context[Any], allowed_directory: Path) -> None:
    """Admit only the CURVE keys in `allowed_directory` to `context`, until it is terminated.

    The directory is read at each handshake, so keys can be added and withdrawn at any time.
    """
    socket = context.socket(zmq.REP)
    socket.linger = 0
    socket.bind(ZAP_ADDRESS)
    arguments = (socket, allowed_directory)
    threading.Thread(target=_answer_requests, args=arguments, name="zap", daemon=True).start()


def _answer_requests(socket: Socket, allowed_directory: Path) -> None:
    # Without a bound handler ZeroMQ admits every key, so only termination may close the socket.
    with socket, suppress(zmq.ContextTerminated):
        while True:
            version, request_id, *_, mechanism, key = socket.recv_multipart()
            is_allowed = mechanism == b"CURVE" and _is_allowed(key, allowed_directory)
            status = ACCEPTED if is_allowed else REJECTED
            socket.send_multipart([version, request_id, *status, b"", b""])


def _is_allowed(key: bytes, allowed_directory: Path) -> bool:
    try:
        encoded_key = z85.encode(key)
        if any(read_key(path)[0] == encoded_key for path in allowed_directory.glob("*.key")):
            return True
        log.warning("Refused a client whose key is not in %s.", allowed_directory)
    except Exception as error:  # Any failure rejects this client and keeps the handler running.
        log.warning("%s", error)
    return False
