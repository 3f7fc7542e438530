"""Sending large messages between hosts in chunks.

ZeroMQ's heartbeat timeout restarts only when a whole message part has arrived. An image in one
part would therefore look like a silent peer on a slow link.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import zmq

from pipeline.messaging import protocol
from pipeline.messaging.channel import Socket

HEARTBEAT_INTERVAL_MS = 250
MIN_CHUNK_BYTES = 4096
# This bounds the per-chunk overhead. The link must carry one chunk within the heartbeat timeout.
MAX_CHUNKS_PER_PART = 128


def encode_message(message: protocol.Message, parts: Sequence[Any] = ()) -> list[Any]:
    """Return the header, then the chunks of each byte buffer in `parts`, after an empty frame."""
    frames: list[Any] = [protocol.pack_header(message)]
    for buffer in parts:
        part = memoryview(buffer)
        chunk_bytes = max(MIN_CHUNK_BYTES, len(part) // MAX_CHUNKS_PER_PART + 1)
        frames.append(b"")
        frames += [part[start : start + chunk_bytes] for start in range(0, len(part), chunk_bytes)]
    return frames


def decode_message(frames: Sequence[zmq.Frame]) -> tuple[protocol.Message, list[memoryview]]:
    """Return the message and the parts that `encode_message` was given."""
    message = protocol.unpack_header(frames[0].bytes)
    runs = groupby((frame.buffer for frame in frames[1:]), bool)
    return message, [memoryview(bytearray().join(run)) for has_data, run in runs if has_data]


def enable_heartbeats(socket: Socket, timeout_ms: int) -> None:
    """Make `socket` drop a connection from which nothing arrives for `timeout_ms`.

    Both ends ping often: a sender's pings queue behind its data, so it relies on its peer's.
    """
    socket.heartbeat_ivl = HEARTBEAT_INTERVAL_MS
    socket.heartbeat_timeout = timeout_ms
