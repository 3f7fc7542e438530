"""The ZeroMQ feed of frames and masks for other programs."""

from typing import Any

import msgpack
import zmq

from pipeline.messaging.channel import Socket
from stages.core.image import RgbImage
from stages.core.rendered_frame import RenderedFrame
from stages.utils.errors import InputError
from stages.utils.urls import normalize_url, redact_url

SCHEMES = ("zmq+tcp", "zmq+ipc")
FEED_VERSION = 1


class Publisher:
    """A PUB socket, so a slow subscriber drops complete frames and causes no backpressure."""

    is_video = False

    def __init__(self, url: str) -> None:
        context: zmq.Context[Socket] = zmq.Context.instance()
        self.socket = context.socket(zmq.PUB)
        self.socket.linger = 200
        self.socket.hwm = 2
        self.socket.maxmsgsize = 1024
        try:
            self.socket.bind(
                normalize_url(url).removeprefix("zmq+").replace("localhost", "127.0.0.1")
            )
        except zmq.ZMQError as error:
            self.socket.close()
            cause = zmq.strerror(error.errno or 0)
            raise InputError(f"cannot publish at {redact_url(url)}: {cause}") from None

    def write(self, image: RgbImage, frame: RenderedFrame) -> None:
        mask = frame.result.mask
        header = {
            "version": FEED_VERSION,
            "index": frame.index,
            "seconds": frame.pts_seconds,
            "height": len(image),
            "width": image.shape[1],
            "status": frame.result.status,
            "reason": frame.result.reason,
            "notice": frame.notice,
            "simulated": frame.result.simulated,
        }
        parts: list[Any] = [msgpack.packb(header), image, b"" if mask is None else mask]
        self.socket.send_multipart(parts, copy=False)

    def close(self) -> None:
        self.socket.close()
