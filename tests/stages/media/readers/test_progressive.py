"""Unflagged combing in files and streams."""

import threading
from contextlib import closing
from itertools import islice

import av
import numpy as np
import pytest
from combing import generate_decoy, generate_fields, generate_freeze, weave_fields
from decoding import collect_frames, encode_video, read_video
from live import serve_file_over_tcp

from stages.media.readers.connect import CaptureOptions
from stages.media.readers.factory import open_recording, read_frames
from stages.media.readers.frame_converter import FrameConverter
from stages.media.readers.interlace.combing import (
    HISTORY_FRAMES,
    PROBE_INTERVAL_FRAMES,
    REQUIRED_VOTES,
)
from stages.media.readers.interlace.decombing import CombingNotice
from stages.media.readers.live import Stream
from stages.media.readers.progressive import MAX_HISTORY_FRAMES, ProgressiveReader
from stages.metrics.psnr import psnr

X264_OPTIONS = {"crf": "16", "preset": "veryfast", "g": "10"}


def read_images(content, directory, mode="auto", route="file"):
    return [frame.source for frame in read_video(content, route, directory, mode)]


def find_changed_indices(actual, original):
    pairs = enumerate(zip(actual, original, strict=True))
    return [index for index, pair in pairs if not np.array_equal(*pair)]


@pytest.mark.parametrize("field_order", ["tff", "bff"])
@pytest.mark.parametrize(
    ("codec", "pixel_format", "options"),
    [
        ("libx264", "yuv420p", X264_OPTIONS),
        ("mpeg2video", "yuv420p", {"qmax": "4"}),
        ("mjpeg", "yuvj422p", {"qmax": "4"}),
        ("rawvideo", "uyvy422", {}),
        ("ffv1", "yuv422p10le", {}),
    ],
)
def test_every_frame_becomes_its_first_field_with_one_notice(
    tmp_path, caplog, field_order, codec, pixel_format, options
):
    fields = generate_fields(20)
    content = encode_video(weave_fields(fields, field_order), "nut", codec, pixel_format, options)
    combed = read_images(content, tmp_path, "off")
    frames = list(read_video(content, "file", tmp_path))
    (message,) = caplog.messages
    assert {"tff": "(top field", "bff": "(bottom field"}[field_order] in message
    assert [frame.pts_seconds for frame in frames] == pytest.approx(np.arange(10) / 25)
    for frame, combed_image, expected in zip(frames, combed, fields[::2], strict=True):
        assert psnr(frame.source, expected) > psnr(combed_image, expected) + 4
    piped = read_images(content, tmp_path, route="pipe")
    assert np.array_equal(piped, [frame.source for frame in frames])


def test_ground_truth_is_read_with_its_combing(tmp_path, caplog):
    content = encode_video(weave_fields(generate_fields(16), "tff"), "mp4", options=X264_OPTIONS)
    expected = read_images(content, tmp_path, "off")
    assert np.array_equal([frame.source for frame in read_frames(tmp_path / "video")], expected)
    assert not caplog.messages


@pytest.mark.parametrize("name", ["motion", "striped patch", "text", "noise"])
def test_compressed_progressive_video_is_unchanged(tmp_path, caplog, name):
    content = encode_video(generate_decoy(name), "nut", "mpeg2video", options={"qmin": "6"})
    assert np.array_equal(read_images(content, tmp_path), read_images(content, tmp_path, "off"))
    assert not caplog.messages


def test_flagged_video_is_not_filtered_twice(tmp_path, caplog):
    options = X264_OPTIONS | {"x264-params": "bff=1"}
    content = encode_video(weave_fields(generate_fields(20), "tff"), "mp4", options=options)
    assert np.array_equal(read_images(content, tmp_path), read_images(content, tmp_path, "on"))
    assert not caplog.messages


def test_pixels_of_mixed_video_do_not_depend_on_the_first_frame_read(tmp_path):
    fields = generate_fields(2 * (HISTORY_FRAMES + 60), 64, 96)
    images = fields[::2]
    onset_index = HISTORY_FRAMES - 30
    # After frame rate conversion, only some frames mix two fields.
    combed_indices = [index for index in range(onset_index, len(images) - 20) if index % 5 < 3]
    woven = weave_fields(fields, "bff")
    for index in combed_indices:
        images[index] = woven[index]
    content = encode_video(images, "mp4", options={"qp": "0", "preset": "ultrafast", "g": "10"})
    expected = read_images(content, tmp_path)
    changed_indices = find_changed_indices(expected, read_images(content, tmp_path, "off"))
    assert changed_indices == combed_indices[-len(changed_indices) :]
    assert changed_indices[0] < onset_index + 2 * PROBE_INTERVAL_FRAMES

    recording = open_recording(tmp_path / "video", interlace="auto")
    for first in range(onset_index - 4, len(images), 7):
        frames = list(recording.read_frames(first, first + 3))
        assert np.array_equal([frame.source for frame in frames], expected[first : first + 4])
        assert frames[-1].pts_seconds == pytest.approx(frames[-1].index / 25)


@pytest.mark.parametrize("route", ["file", "pipe"])
def test_duplicates_get_the_same_pixels_and_their_own_timestamps(tmp_path, route):
    images = weave_fields(generate_fields(16), "tff")
    indices = np.repeat(range(8), [2, 1, 2, 1, 3, 70, 1, 2])
    expected = read_images(encode_video(images, "nut", "ffv1"), tmp_path)
    content = encode_video([images[index] for index in indices], "nut", "ffv1")
    frames = list(read_video(content, route, tmp_path))
    assert np.array_equal([frame.source for frame in frames], [expected[i] for i in indices])
    assert [frame.pts_seconds for frame in frames] == pytest.approx(np.arange(len(indices)) / 25)


@pytest.mark.parametrize("noise_sigma", [0, 2])
def test_recompressed_freeze_is_deinterlaced_from_any_first_frame(tmp_path, noise_sigma):
    fields = generate_fields(40, 64, 96)
    images = weave_fields(fields, "bff")
    images[15:15] = generate_freeze(images[14], 2 * HISTORY_FRAMES, noise_sigma)
    content = encode_video(images, "mp4", options=X264_OPTIONS)
    combed_psnr = psnr(read_images(content, tmp_path, "off")[14], fields[28])
    expected = read_images(content, tmp_path)
    assert min(psnr(image, fields[28]) for image in expected[14:-5]) > combed_psnr + 4
    recording = open_recording(tmp_path / "video", interlace="auto")
    for first in (15, 70, 200, len(images) - 7, len(images) - 4):
        actual = [frame.source for frame in recording.read_frames(first, first + 3)]
        assert np.array_equal(actual, expected[first : first + 4])


def test_seek_into_a_freeze_looks_back_a_bounded_distance(tmp_path):
    images = weave_fields(generate_fields(16, 64, 96), "tff")
    images += images[-1:] * (MAX_HISTORY_FRAMES + 50)
    options = {"qp": "0", "preset": "ultrafast", "g": "20"}
    (tmp_path / "a.mp4").write_bytes(encode_video(images, "mp4", options=options))

    def read_image(index, mode):
        (frame,) = open_recording(tmp_path / "a.mp4", interlace=mode).read_frames(index, index)
        return frame.source

    assert np.array_equal(read_image(600, "auto"), read_image(7, "auto"))
    assert not np.array_equal(read_image(7, "auto"), read_image(7, "off"))
    assert np.array_equal(read_image(len(images) - 1, "auto"), read_image(7, "off"))


def test_frames_that_wait_for_a_field_order_survive_truncation(tmp_path):
    content = encode_video(generate_decoy("stripes", 8), "avi", "mjpeg", "yuvj420p")
    content = content[: len(content) * 9 // 10]
    expected, _ = collect_frames(read_video(content, "file", tmp_path, "off"))
    actual, error = collect_frames(read_video(content, "file", tmp_path))
    assert error and len(actual) == len(expected) > 1


def test_live_frames_are_never_held_back(tmp_path):
    images = weave_fields(generate_fields(20), "tff")
    (tmp_path / "a.nut").write_bytes(encode_video(images, "nut", "rawvideo", "rgb24"))
    decoded_indices = []
    actual = []
    with av.open(tmp_path / "a.nut") as container:

        def decode_frames():
            for index, frame in enumerate(container.decode()):
                decoded_indices.append(index)
                yield index, frame

        converter = FrameConverter(container.streams.video[0])
        reader = ProgressiveReader(converter, "auto", None, CombingNotice(), can_look_ahead=False)
        for index, prepared in reader.read_frames(decode_frames()):
            assert index == decoded_indices[-1]
            actual.append(converter.convert_frame(prepared))
    assert find_changed_indices(actual, images) == list(range(REQUIRED_VOTES, 10))


def test_network_stream_reports_combing_once_across_reconnections(tmp_path, caplog):
    fields = generate_fields(16)
    path = tmp_path / "a.ts"
    path.write_bytes(encode_video(weave_fields(fields, "bff"), "mpegts", options=X264_OPTIONS))
    with serve_file_over_tcp(path) as url:
        stream = Stream(url, CaptureOptions(), "auto", None)
        with closing(stream.iterate_arrivals(threading.Event())) as arrivals:
            images = [arrival.create_frame().source for arrival in islice(arrivals, 16)]
    assert stream.connections == 2
    assert psnr(images[6], fields[12]) > 35 and psnr(images[14], fields[12]) > 35
    assert sum("interlaced" in message for message in caplog.messages) == 1
