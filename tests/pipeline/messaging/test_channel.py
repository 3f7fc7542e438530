import threading
from contextlib import closing

import pytest
import zmq
from support import generate_frames, wait_until

from pipeline.messaging.channel import (
    Receiver,
    Sender,
    StopRequested,
    Transport,
    open_address_prefix,
)
from stages.core.frame import Frame


@pytest.fixture(params=["inproc", "ipc", "tcp"])
def channel(request, monkeypatch):
    if request.param == "tcp":
        monkeypatch.setattr(zmq, "has", lambda _: False)
    with open_address_prefix(request.param != "inproc") as prefix:
        assert prefix.startswith(request.param)
        transport = Transport(prefix)
        supervisor, control, unused = (transport.create_socket() for _ in range(3))
        control.connect(transport.bind_socket(supervisor, "supervisor"))
        with (
            supervisor,
            control,
            unused,
            closing(Receiver(transport, unused, "b")) as receiver,
            closing(Sender(transport, control, receiver.address, credits=2)) as sender,
        ):
            yield sender, receiver, supervisor
        transport.context.term()


def test_credits_bound_queue_and_end_of_stream_drops_no_frame(channel):
    sender, receiver, _ = channel
    sent = []
    frames = generate_frames(20)

    def send_frames():
        for index, image in enumerate(frames):
            sender.send_frame(Frame(index, 0, image))
            sent.append(index)
        sender.end_stream()

    thread = threading.Thread(target=send_frames)
    thread.start()
    wait_until(lambda: len(sent) >= 2)
    thread.join(0.2)
    assert len(sent) == 2
    received = []
    for frame in receiver.receive_frames():
        received.append(frame)
        assert len(sent) <= len(received) + 2
    thread.join()
    assert all((f.source == p).all() for f, p in zip(received, frames, strict=True))


def test_a_stop_ends_the_wait_for_a_credit(channel):
    sender, _, supervisor = channel
    for index, image in enumerate(generate_frames(2)):
        sender.send_frame(Frame(index, 0, image))
    supervisor.send(b"")
    with pytest.raises(StopRequested):
        sender.wait_for_credit()
