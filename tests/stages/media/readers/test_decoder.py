"""Frame indices are correct after a seek and after corruption."""

from pathlib import Path

import av
import numpy as np
import pytest
from support import generate_frames, make_video, run_cli, save_images

from stages.media.readers.factory import open_recording, read_frames
from stages.utils.errors import InputError

FRAMES = generate_frames(90, 96, 80, noise=25)
MPEG_OPTIONS = {"g": "10", "sc_threshold": "1000000000", "qmin": "8", "qmax": "8"}
X264_OPTIONS = {"x264-params": "keyint=10:scenecut=0:b-adapt=0:bframes=2", "qp": "16"}
OPEN_GOP_OPTIONS = X264_OPTIONS | {"x264-params": X264_OPTIONS["x264-params"] + ":open-gop=1"}
VIDEO_FORMATS = {
    "mp4": ("mp4", "libx264", X264_OPTIONS),
    "open mp4": ("mp4", "libx264", OPEN_GOP_OPTIONS),
    "interlaced": ("mp4", "libx264", X264_OPTIONS | {"x264-params": "keyint=10:tff=1"}),
    "hevc": ("mp4", "libx265", {"x265-params": "keyint=10:qp=14:log-level=none"}),
    "mkv": ("mkv", "libx264", X264_OPTIONS),
    "mjpeg mkv": ("mkv", "mjpeg", {"qmax": "8"}),
    "ts": ("ts", "libx264", X264_OPTIONS),
    "mpg": ("mpg", "mpeg2video", MPEG_OPTIONS | {"bf": "2"}),
    "avi": ("avi", "mpeg4", MPEG_OPTIONS),
    "xvid": ("avi", "mpeg4", MPEG_OPTIONS | {"bf": "2"}),
    "h264 avi": ("avi", "libx264", X264_OPTIONS),
    "mjpeg avi": ("avi", "mjpeg", {"qmax": "8"}),
    "wmv": ("wmv", "wmv2", MPEG_OPTIONS),
}


def create_video(directory, kind, **video_options):
    suffix, codec, options = VIDEO_FORMATS[kind]
    pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    container = {"cluster_time_limit": "300"} if suffix == "mkv" else {}
    return make_video(
        directory / f"a.{suffix}",
        FRAMES,
        codec,
        pixel_format,
        options=options,
        container=container,
        **video_options,
    )


def summarize_frames(frames):
    """Return `(index, seconds, pixel_hash)` for each frame."""
    return [
        (frame.index, round(frame.pts_seconds, 3), hash(frame.source.tobytes())) for frame in frames
    ]


@pytest.mark.parametrize("kind", VIDEO_FORMATS)
def test_seeking_matches_sequential_decoding(tmp_path, kind):
    recording = open_recording(create_video(tmp_path, kind))
    expected = summarize_frames(recording.read_frames())
    assert recording.count_frames() == len(expected) == 90
    assert recording.get_seek_index(85) > 60 or kind == "xvid"
    for first in (1, 9, 10, 11, 12, 47, 58, 89):
        assert (
            summarize_frames(recording.read_frames(first, first + 12))
            == expected[first : first + 13]
        )
    with pytest.raises(InputError, match="ends before frame 90"):
        next(recording.read_frames(90))


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "ts", "wmv"])
def test_seek_is_exact_with_variable_rate_and_concatenation(tmp_path, suffix):
    timestamps = np.random.default_rng(0).integers(20, 400, 90).cumsum().tolist()
    path = create_video(tmp_path, suffix, times_ms=timestamps)
    if suffix == "ts":
        path.write_bytes(path.read_bytes() * 2)
    expected = summarize_frames(read_frames(path))
    assert open_recording(path).count_frames() == len(expected)
    assert summarize_frames(open_recording(path).read_frames(len(expected) - 25)) == expected[-25:]


@pytest.mark.parametrize("kind", [kind for kind in VIDEO_FORMATS if kind != "interlaced"])
@pytest.mark.parametrize(("start", "length"), [(0.31, 0.06), (0.5, 0.2), (0.64, 0.03)])
def test_corruption_drops_frames_without_shifting_indices(tmp_path, kind, start, length):
    path = create_video(tmp_path, kind)
    expected = summarize_frames(read_frames(path))
    content = bytearray(path.read_bytes())
    offset = int(start * len(content))
    byte_count = int(length * len(content))
    content[offset : offset + byte_count] = bytes(byte_count)
    path.write_bytes(content)
    damage = []
    actual = summarize_frames(open_recording(path).read_frames(damage=damage))
    lost_indices = {index for first, last in damage for index in range(first, last + 1)}
    assert 0 < len(lost_indices) < 90 * length + 23
    assert [frame_summary[:2] for frame_summary in actual] == [
        frame_summary[:2] for frame_summary in expected if frame_summary[0] not in lost_indices
    ]
    # The frame in which the zeros begin can appear intact, because few codecs have a checksum.
    assert len(set(actual) - set(expected)) <= (4 if "jpeg" not in kind else 1)
    assert actual[-12:] == expected[-12:]


@pytest.mark.parametrize("kind", ["wmv", "mkv", "ts", "mpg", "avi"])
def test_zeroed_sector_is_reported(tmp_path, kind):
    path = create_video(tmp_path, kind)
    expected = summarize_frames(read_frames(path))
    content = path.read_bytes()
    for start in np.linspace(0.15, 0.92, 9) * len(content) // 4096 * 4096:
        path.write_bytes(content[: int(start)] + bytes(4096) + content[int(start) + 4096 :])
        damage = []
        actual = summarize_frames(open_recording(path).read_frames(damage=damage))
        assert damage and len(set(actual) - set(expected)) <= 1, start


def test_corruption_in_shared_asf_packets_is_detected(tmp_path):
    path = make_video(tmp_path / "a.wmv", generate_frames(400, 48, 40), "wmv2", options={"g": "12"})
    expected = summarize_frames(read_frames(path))
    content = path.read_bytes()
    for start in range(4096, len(content) - 8192, 1024):
        path.write_bytes(content[:start] + bytes(2048) + content[start + 2048 :])
        damage = []
        actual = summarize_frames(open_recording(path).read_frames(damage=damage))
        assert damage or actual == expected, start


@pytest.mark.parametrize("kind", ["mp4", "mkv", "ts", "h264 avi", "xvid"])
def test_truncation_among_b_frames_preserves_indices(tmp_path, kind):
    path = create_video(tmp_path, kind)
    if kind == "mp4":
        path = make_video(path, FRAMES, options=X264_OPTIONS, container={"movflags": "faststart"})
    index_by_hash = {
        pixel_hash: index for index, _, pixel_hash in summarize_frames(read_frames(path))
    }
    content = path.read_bytes()
    for end in np.linspace(0.3, 0.42, 16) * len(content) // 2 * 2 + 1:
        path.write_bytes(content[: int(end)])
        actual = summarize_frames(open_recording(path).read_frames(damage=[]))
        assert len(actual) > 15 and all(
            index_by_hash.get(pixel_hash, index) == index for index, _, pixel_hash in actual
        ), end


def test_run_continues_after_corruption_and_reports_lost_frames(tmp_path):
    path = create_video(tmp_path, "mjpeg avi")
    with av.open(path) as file:
        packets = [(packet.pos, packet.size) for packet in file.demux(video=0)]
    with path.open("r+b") as file:
        for offset, size in (*packets[20:23], packets[50]):
            file.seek(offset)
            file.write(bytes(size))
    result = run_cli("run", "a.avi", "-o", "o/", "--no-sr", "--report", "r", cwd=tmp_path)
    assert result.returncode == 2 and "frames 20 to 22, 50\n" in result.stderr
    indices = [int(file.stem) for file in sorted((tmp_path / "o").iterdir())]
    assert indices == [index for index in range(90) if index not in (20, 21, 22, 50)]
    assert '"dropped": 4' in (tmp_path / "r").read_text()


def test_corrupt_image_drops_only_its_frame(tmp_path):
    names = ["胃_1.png", "胃_2.PNG", "胃_10.png", "胃_11.png"]
    directory = save_images(tmp_path / "ü", FRAMES[:4], names)
    (directory / "胃_2.PNG").write_bytes(b"")
    Path(directory / "old.png").mkdir()
    damage = []
    actual = list(open_recording(directory).read_frames(damage=damage))
    assert damage == [(1, 1)] and [frame.index for frame in actual] == [0, 2, 3]
    assert np.array_equal(actual[1].source, FRAMES[2]) and actual[1].reset
