"""Capture devices, with `av.open` replaced by one that plays raw video from memory."""

import errno
import io
import threading
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import av
import numpy as np
import pytest
from av.container.core import Flags
from decoding import encode_video
from support import compute_max_difference

from stages.media.readers import connect, live, v4l2
from stages.media.readers.connect import CaptureOptions
from stages.utils.errors import InputError

COLOR = (200, 80, 70)
# COLOR as Y, Cb and Cr.
BT601_LIMITED = (115, 106, 181)
BT709_LIMITED = (106, 111, 181)
BT601_FULL = (115, 103, 189)
open_container = av.open


class StallingDevice:
    """A non-blocking device that gives three HD frames, and then none."""

    def __init__(self, samples):
        luma, blue, red = samples
        yuyv = np.tile(np.array([[luma, blue], [luma, red]], np.uint8), (8, 640, 1))
        frames = [av.VideoFrame.from_ndarray(yuyv, "yuyv422") for _ in range(3)]
        self.container = open_container(
            io.BytesIO(encode_video(frames, "nut", "rawvideo", "yuyv422"))
        )
        self.packets = [packet for packet in self.container.demux() if packet.size]
        self.packets.insert(1, av.Packet())  # This stands for a corrupt V4L2 buffer.
        self.streams = self.container.streams
        self.format = self.container.format

    def demux(self):
        if not self.packets:
            raise av.BlockingIOError(errno.EAGAIN, "no frame is ready")
        yield self.packets.pop(0)

    def close(self):
        self.container.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@pytest.fixture
def device(monkeypatch):
    """The mock's settings, and each call's URL and options."""
    device = SimpleNamespace(samples=BT601_LIMITED, rate=None, calls=[])

    def open_device(url, mode, format_name=None, container_options=None, timeout=None):
        if mode == "w":
            return open_container(url, mode, format_name)
        device.calls.append((url, container_options))
        if device.rate and container_options.get("framerate") != device.rate:
            raise av.error.OSError(errno.EIO, "Input/output error")
        return StallingDevice(device.samples)

    monkeypatch.setattr(av, "open", open_device)
    monkeypatch.setattr(connect, "CAMERA_FORMAT", "v4l2")
    monkeypatch.setattr(connect, "READ_SECONDS", 0.01)
    monkeypatch.setattr(live, "RETRY_SECONDS", 0)
    monkeypatch.setattr(v4l2, "query_pixel_format", lambda _: v4l2.PixelFormat())
    return device


def capture_frames(name, frame_count=1, **capture):
    arrivals = live.Stream(name, CaptureOptions(**capture), "auto", None).iterate_arrivals(
        threading.Event()
    )
    with closing(arrivals):
        return [arrival.create_frame() for arrival in islice(arrivals, frame_count)]


def test_stalled_device_is_reopened(device):
    frames = capture_frames("camera:0", 7)
    assert [index for index, frame in enumerate(frames) if frame.reset] == [0, 3, 6]
    assert [url for url, _ in device.calls] == ["/dev/video0"] * 3
    assert int(device.calls[0][1]["fflags"]) == Flags.non_block.value


@pytest.mark.parametrize(
    ("driver_format", "samples"),
    [
        ({}, BT601_LIMITED),
        ({"colorspace": 8}, BT601_LIMITED),
        ({"colorspace": 3}, BT709_LIMITED),
        ({"colorspace": 8, "ycbcr_enc": 2}, BT709_LIMITED),
        ({"colorspace": 7}, BT601_FULL),
        ({"colorspace": 8, "quantization": 1}, BT601_FULL),
    ],
)
def test_raw_v4l2_color_follows_the_driver(device, monkeypatch, driver_format, samples):
    monkeypatch.setattr(v4l2, "query_pixel_format", lambda _: v4l2.PixelFormat(**driver_format))
    device.samples = samples
    (frame,) = capture_frames("camera:0")
    assert compute_max_difference(frame.source, COLOR) <= 1


def test_v4l2_query_of_a_regular_file_gives_the_defaults(tmp_path):
    (tmp_path / "video0").touch()
    assert v4l2.query_pixel_format(str(tmp_path / "video0")).colorspace == 0


def test_directshow_index_is_resolved_to_a_name(device, monkeypatch):
    devices = [
        av.device.DeviceInfo("@microphone", "Microphone", False, ["audio"]),
        av.device.DeviceInfo("@webcam", "Webcam", False, ["video"]),
        av.device.DeviceInfo("@card", "Capture card", False, ["video", "audio"]),
    ]
    monkeypatch.setattr(connect, "CAMERA_FORMAT", "dshow")
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)
    for name in ("camera:0", "camera:1", "camera:Webcam"):
        capture_frames(name)
    assert [url for url, _ in device.calls] == ["video=@webcam", "video=@card", "video=Webcam"]
    with pytest.raises(InputError, match="index is 2, but there are 2 capture devices"):
        capture_frames("camera:2")


@pytest.mark.parametrize("rate", ["30", "25", "29.97", "5"])
def test_avfoundation_is_opened_at_a_rate_that_it_supports(device, monkeypatch, rate):
    monkeypatch.setattr(connect, "CAMERA_FORMAT", "avfoundation")
    device.rate = rate
    assert len(capture_frames("camera:0")) == 1
    with pytest.raises(InputError, match="cannot read camera:0"):
        capture_frames("camera:0", rate=12)


def test_directshow_mjpeg_is_verified_after_opening(device, monkeypatch):
    monkeypatch.setattr(connect, "CAMERA_FORMAT", "dshow")
    with pytest.raises(InputError, match="--capture-format is mjpeg, but DirectShow chose"):
        capture_frames("camera:Webcam", format="mjpeg")
    ((_, options),) = device.calls
    assert "mjpeg" not in options.values()

    image = np.full((16, 16, 3), COLOR, np.uint8)
    monkeypatch.setattr(av, "open", open_container)
    content = encode_video([image] * 3, "nut", "mjpeg", "yuvj444p")
    monkeypatch.setattr(av, "open", lambda *_, **__: open_container(io.BytesIO(content)))
    (frame,) = capture_frames("camera:Webcam", format="mjpeg")
    assert compute_max_difference(frame.source, COLOR) <= 2
