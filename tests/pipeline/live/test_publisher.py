from contextlib import closing

import msgpack
import numpy as np
import pytest
import zmq
from live import find_free_port, wait_until

from pipeline.live.publisher import Publisher
from stages.core.frame import Frame, OutsideReason, Status
from stages.core.rendered_frame import RenderedFrame, Result


@pytest.mark.parametrize(
    ("status", "reason"), [(Status.OUTSIDE, OutsideReason.BLUR), (Status.CALIBRATED, None)]
)
def test_header_has_the_status_and_the_reason(status, reason):
    image = np.zeros((2, 2, 3), np.uint8)
    frame = RenderedFrame.from_frame(Frame(0, 0, image), Result(image, None, status, reason=reason))
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with (
        closing(Publisher(f"zmq+{address}")) as publisher,
        zmq.Context.instance().socket(zmq.SUB) as subscriber,
    ):
        subscriber.subscribe(b"")
        subscriber.connect(address)
        # A PUB socket drops messages until the subscription has arrived.
        wait_until(lambda: publisher.write(image, frame) or subscriber.poll(0))
        header = msgpack.unpackb(subscriber.recv_multipart()[0])
    assert (header["status"], header["reason"]) == (status, reason)
