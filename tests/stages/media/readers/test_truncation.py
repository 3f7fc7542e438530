"""A truncated input raises InputError after its intact frames, and a complete one does not."""

import io
import os
from functools import cache

import av
import numpy as np
import pytest
from decoding import (
    collect_frames,
    encode_video,
    read_standard_input,
    read_video,
)
from live import redirect_stdin
from support import generate_frames

from stages.media.readers.truncation import TruncationDetector

FRAME_COUNT = 24
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}
STREAMED = {"is_seekable": False}
FORMATS = {
    "matroska": {"format_name": "matroska"},
    "streamed matroska": {"format_name": "matroska", "has_audio": True} | STREAMED,
    "fragmented mp4": {"format_name": "mp4", "container_options": FRAGMENTED} | STREAMED,
    "avi": {"format_name": "avi"},
    "streamed avi": {"format_name": "avi", "codec": "mpeg4"} | STREAMED,
    "mpegts": {"format_name": "mpegts", "has_audio": True},
    "hevc mpegts": {"format_name": "mpegts", "codec": "libx265"},
    "program stream": {"format_name": "mpeg", "codec": "mpeg1video"},
    "vob": {"format_name": "vob", "codec": "mpeg2video"},
    "video cd": {"format_name": "vcd", "codec": "mpeg1video"},
    "flv": {"format_name": "flv"},
    "streamed flv": {"format_name": "flv"} | STREAMED,
    "asf": {"format_name": "asf", "codec": "wmv2"},
    "streamed asf": {"format_name": "asf", "codec": "wmv2"} | STREAMED,
    "y4m": {"format_name": "yuv4mpegpipe", "codec": "rawvideo"},
    "nut": {"format_name": "nut", "has_audio": True} | STREAMED,
    "raw nut": {"format_name": "nut", "codec": "rawvideo"} | STREAMED,
    "mpeg4 nut": {"format_name": "nut", "codec": "mpeg4"} | STREAMED,
    "ivf": {"format_name": "ivf", "codec": "libvpx"},
    "ogg": {"format_name": "ogg", "codec": "libvpx", "container_options": {"page_duration": "1"}},
    "mxf": {"format_name": "mxf", "codec": "mpeg2video"} | STREAMED,
}


@cache
def encode_sample(name):
    return encode_video(
        generate_frames(FRAME_COUNT, 64, 48, noise=20),
        options={"g": "6", "qmin": "2", "qmax": "20", "b": "2M"},
        **FORMATS[name],
    )


def list_packets(content):
    with av.open(io.BytesIO(content)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("route", ["pipe", "redirect", "file"])
@pytest.mark.parametrize("name", FORMATS)
def test_truncated_input_raises_after_its_intact_frames(tmp_path, name, route):
    content = encode_sample(name)
    expected, error = collect_frames(read_video(content, route, tmp_path))
    assert error is None
    expected_seconds = np.arange(FRAME_COUNT) / 25
    assert [frame.pts_seconds for frame in expected] == pytest.approx(expected_seconds)

    packets = [packet for packet in list_packets(content) if packet[0] is not None]
    position, size = packets[len(packets) * 3 // 4]
    truncated = content[: position + min(size // 2, 101)]
    actual, error = collect_frames(read_video(truncated, route, tmp_path))
    assert ("truncated" if route == "file" else "cut short") in str(error)
    assert FRAME_COUNT // 3 <= len(actual) < FRAME_COUNT
    for actual_frame, expected_frame in zip(actual, expected, strict=False):
        assert actual_frame.pts_seconds == pytest.approx(expected_frame.pts_seconds)
        assert np.array_equal(actual_frame.source, expected_frame.source)


@pytest.mark.parametrize("name", ["matroska", "fragmented mp4", "avi", "flv", "asf"])
def test_cut_between_packets_is_detected_where_a_size_is_stated(tmp_path, name):
    content = encode_sample(name)
    position, _ = list_packets(content)[15]
    _, error = collect_frames(read_video(content[:position], "pipe", tmp_path))
    assert "cut short" in str(error)


def test_piped_mp4_with_its_index_first_is_checked(tmp_path):
    path = tmp_path / "faststart.mp4"
    with av.open(path, "w", container_options={"movflags": "faststart"}) as container:
        stream = container.add_stream("mpeg4", 25, width=48, height=40)
        for image in generate_frames(12, noise=20):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
    content = path.read_bytes()
    assert len(list(read_video(content, "pipe", tmp_path))) == 12
    frames, error = collect_frames(read_video(content[:-5], "pipe", tmp_path))
    assert len(frames) == 11
    assert "cut short" in str(error)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p10le", "yuv411p", "gray", "gray16le"])
def test_y4m_frame_size_follows_the_pixel_format(tmp_path, pixel_format):
    content = encode_video(
        generate_frames(3, 35, 33), "yuv4mpegpipe", "rawvideo", pixel_format, None, {"strict": "-1"}
    )
    assert len(list(read_video(content, "pipe", tmp_path))) == 3
    frames, error = collect_frames(read_video(content[:-1], "pipe", tmp_path))
    assert len(frames) == 2
    assert "cut short" in str(error)


@pytest.mark.parametrize("name", FORMATS)
def test_detector_result_does_not_depend_on_read_sizes(name):
    content = encode_sample(name)
    random = np.random.default_rng(0)
    with av.open(io.BytesIO(content)) as container:
        stream = container.streams.video[0]
        format_name = container.format.name
        for length in [len(content), *random.integers(1, len(content), 8)]:
            scanned = TruncationDetector()
            scanned.scan_file(io.BytesIO(content[:length]))
            fed = TruncationDetector()
            offset = 0
            while offset < length:
                end = min(length, offset + int(random.choice([1, 7, 500, 5000])))
                fed.feed_bytes(content[offset:end])
                offset = end
            is_truncated = fed.is_truncated(format_name, stream)
            assert is_truncated == scanned.is_truncated(format_name, stream)
            assert not (is_truncated and length == len(content))


@pytest.mark.parametrize("route", ["pipe", "redirect", "file"])
@pytest.mark.parametrize(
    ("format_name", "codec", "pixel_format", "size"),
    [("mpjpeg", "mjpeg", "yuvj420p", (48, 40)), ("dv", "dvvideo", "yuv420p", (720, 576))],
)
def test_intra_only_stream_loses_only_its_cut_frame(
    tmp_path, route, format_name, codec, pixel_format, size
):
    images = [np.full((size[1], size[0], 3), 100, np.uint8)] * 3
    content = encode_video(images, format_name, codec, pixel_format)
    assert len(list(read_video(content, route, tmp_path))) == 3
    frames, error = collect_frames(read_video(content[:-50], route, tmp_path))
    assert len(frames) == 2
    assert error is not None


def test_pipe_without_frames_is_an_input_error(tmp_path):
    frames, error = collect_frames(read_video(b"YUV4MPEG2 W8 H8 F25:1\n", "pipe", tmp_path))
    assert frames == []
    assert "holds no frames" in str(error)


def test_non_blocking_pipe_is_waited_for(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(read_descriptor, False)

    def deliver_content(*_):
        with os.fdopen(write_descriptor, "wb") as pipe:
            pipe.write(encode_video(generate_frames(3), "nut"))

    monkeypatch.setattr("select.select", deliver_content)
    with redirect_stdin(read_descriptor):
        assert len(list(read_standard_input())) == 3
