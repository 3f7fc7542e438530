"""Timestamps, durations and pixel aspect ratios of pipes and network streams."""

import io
import socket
import threading
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import cycle, islice
from types import SimpleNamespace

import av
import numpy as np
import pytest
from decoding import encode_video, read_video
from live import allocate_udp_url, pipe_to_stdin
from support import generate_frames

from stages.media.readers.connect import CaptureOptions
from stages.media.readers.live import Stream

ASPECT = Fraction(4, 3)


@pytest.mark.parametrize("route", ["pipe", "redirect"])
@pytest.mark.parametrize(
    ("format_name", "codec"),
    [("avi", "libx264"), ("avi", "mpeg4"), ("asf", "libx264"), ("h264", "libx264")],
)
def test_b_frames_without_presentation_times_are_evenly_spaced(tmp_path, route, format_name, codec):
    content = encode_video(generate_frames(30, noise=2), format_name, codec, options={"bf": "3"})
    frames = list(read_video(content, route, tmp_path))
    assert [frame.pts_seconds for frame in frames] == pytest.approx(np.arange(30) / 25)
    assert [frame.duration_seconds for frame in frames] == pytest.approx([0.04] * 30)


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_recorded_avi_packets_get_their_presentation_order(codec):
    images = generate_frames(30, noise=2)
    with av.open(io.BytesIO(encode_video(images, "nut", codec, options={"bf": "3"}))) as container:
        expected = [packet.pts for packet in container.demux() if packet.size]
    packets = []
    recorder = SimpleNamespace(begin_stream=lambda _: None, add_packet=packets.append)
    with pipe_to_stdin([encode_video(images, "avi", codec, options={"bf": "3"})]):
        list(
            Stream("-", CaptureOptions(), "auto", recorder, True).iterate_arrivals(
                threading.Event()
            )
        )
    actual = np.array([packet.pts for packet in packets])
    assert expected != sorted(expected)
    assert np.array_equal(actual - actual[0], np.argsort(np.argsort(expected)))
    assert all(packet.pts >= packet.dts for packet in packets)


def encode_joined_stream(codec, gop_size=70, **codec_attributes):
    """Return a transport stream's PES packets from the sixth on.

    With the default `gop_size`, FFmpeg's probe ends before the first key frame.
    """
    scene_threshold = "0" if codec == "libx264" else "1000000"
    content = encode_video(
        generate_frames(90, 64, 48, noise=4),
        "mpegts",
        codec,
        options={"g": str(gop_size), "bf": "0", "sc_threshold": scene_threshold},
        container_options={"pat_period": "0.01"},
        sample_aspect_ratio=ASPECT,
        **codec_attributes,
    )
    with av.open(io.BytesIO(content)) as container:
        offsets = [packet.pos for packet in container.demux() if packet.size][5:]
    return [content[start:end] for start, end in zip(offsets, [*offsets[1:], None], strict=True)]


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_pipe_joined_between_key_frames_keeps_its_pixel_aspect(tmp_path, codec):
    frames = list(read_video(b"".join(encode_joined_stream(codec)), "pipe", tmp_path))
    assert [frame.pts_seconds for frame in frames] == pytest.approx(np.arange(20) / 25)
    assert {frame.pixel_aspect for frame in frames} == {ASPECT}


@contextmanager
def send_datagrams(url, chunks):
    stop = threading.Event()

    def send_chunks():
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for chunk in cycle(chunks):
                sender.sendto(chunk, ("127.0.0.1", int(url.rsplit(":", 1)[1])))
                if stop.wait(0.002):
                    return

    thread = threading.Thread(target=send_chunks)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize(
    ("codec", "codec_attributes"),
    [
        ("libx264", {}),
        ("libx264", {"gop_size": 2}),
        ("libx264", {"gop_size": 2, "framerate": Fraction(1000)}),
        ("mpeg2video", {}),
    ],
    ids=["h264", "h264 with short gops", "h264 with a time base for a rate", "mpeg2"],
)
def test_udp_stream_has_its_frame_duration_and_pixel_aspect(codec, codec_attributes):
    url = allocate_udp_url()
    arrivals = Stream(url, CaptureOptions(), "auto", None).iterate_arrivals(threading.Event())
    with send_datagrams(url, encode_joined_stream(codec, **codec_attributes)), closing(arrivals):
        frames = [arrival.create_frame() for arrival in islice(arrivals, 10)]
    assert [frame.duration_seconds for frame in frames] == pytest.approx([0.04] * 10)
    assert {frame.pixel_aspect for frame in frames} == {ASPECT}
