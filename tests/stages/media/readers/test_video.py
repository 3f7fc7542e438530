import json
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support import compute_max_difference, generate_frames, make_video, save_images

from stages.analysis.scene_cut import SceneCutDetector
from stages.media.readers.factory import open_recording, read_frames
from stages.metrics.psnr import psnr
from stages.utils.errors import InputError

COLOR = (200, 80, 70)
LOSSLESS = {"codec": "libx264rgb", "pix_fmt": "rgb24", "options": {"qp": "0"}}


def create_uniform_yuv_frame(size, red_weight, blue_weight, is_full_range):
    """Return a uniform frame of `COLOR`, converted with the formulas of BT.601 and BT.709."""
    r, g, b = np.divide(COLOR, 255)
    y = red_weight * r + (1 - red_weight - blue_weight) * g + blue_weight * b
    u = (b - y) / (2 - 2 * blue_weight)
    v = (r - y) / (2 - 2 * red_weight)
    luma, chroma = (255 * y, 255) if is_full_range else (16 + 219 * y, 224)
    frame = av.VideoFrame(*size, "yuv420p")
    for plane, value in zip(frame.planes, (luma, 128 + chroma * u, 128 + chroma * v), strict=True):
        plane.update(bytes([round(value)]) * plane.buffer_size)
    return frame


@pytest.mark.parametrize(
    ("size", "weights", "tag", "is_full_range"),
    [
        ((64, 48), (0.299, 0.114), 6, False),
        ((64, 48), (0.299, 0.114), 6, True),
        ((64, 48), (0.2126, 0.0722), 1, False),
        ((64, 48), (0.2126, 0.0722), 1, True),
        ((1280, 720), (0.299, 0.114), 5, False),
        ((720, 576), (0.299, 0.114), None, False),
        ((1280, 720), (0.2126, 0.0722), None, False),
    ],
)
@pytest.mark.parametrize("codec", ["libx264", "ffv1"])
def test_colors_follow_matrix_and_range_tags(tmp_path, size, weights, tag, is_full_range, codec):
    def configure_stream(stream):
        if tag:
            stream.codec_context.colorspace = tag
            stream.codec_context.color_range = 2 if is_full_range else 1

    frames = [create_uniform_yuv_frame(size, *weights, is_full_range)]
    options = {"qp": "0"} if codec == "libx264" else {}
    path = make_video(
        tmp_path / "flat.mkv", frames, codec, options=options, prepare=configure_stream
    )
    assert compute_max_difference(next(read_frames(path)).source, COLOR) <= 1


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [False, True])
def test_rotation_applies_to_pixels_and_pixel_aspect(tmp_path, degrees, mirror):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)
        stream.set_display_rotation(degrees, hflip=mirror)

    (image,) = generate_frames(1)
    path = make_video(tmp_path / "turned.mp4", [image], prepare=configure_stream, **LOSSLESS)
    frame = next(read_frames(path))
    upright = np.rot90(image, degrees // 90)
    assert np.array_equal(frame.source, upright[:, ::-1] if mirror else upright)
    assert frame.pixel_aspect == Fraction(4, 3) ** (-1 if degrees % 180 else 1)


def test_flagged_frames_are_deinterlaced(tmp_path):
    fields = generate_frames(20, 96, 80)[::2]
    interlaced_images = [first_field.copy() for first_field in fields[::2]]
    for image, second_field in zip(interlaced_images, fields[1::2], strict=True):
        image[::2] = second_field[::2]
    options = {"x264-params": "bff=1", "qp": "4"}
    frames = list(read_frames(make_video(tmp_path / "i.mp4", interlaced_images, options=options)))
    assert [frame.pts_seconds for frame in frames] == pytest.approx(np.arange(5) / 25)
    assert psnr(frames[2].source, fields[4]) > psnr(interlaced_images[2], fields[4]) + 1


FORMATS = [
    ("mp4", "libx264", {"movflags": "faststart"}),
    ("mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
    ("mkv", "libx264", {}),
    ("avi", "mpeg4", {}),
    ("wmv", "wmv2", {}),
    ("ts", "libx264", {}),
    ("ts", "libx265", {}),
    ("m2ts", "libx264", {}),
    ("avi", "libx264", {}),
    ("wmv", "libx264", {}),
    ("mpg", "mpeg2video", {}),
]


@pytest.mark.parametrize(("suffix", "codec", "container"), FORMATS)
def test_truncation_is_reported_after_intact_frames(tmp_path, suffix, codec, container):
    frames = generate_frames(40, 96, 80, noise=25)
    path = make_video(
        tmp_path / f"a.{suffix}",
        frames,
        codec,
        container=container,
        # The thread count decides the packet sizes. With some, FFmpeg misplaces a timestamp in a
        # program stream.
        options={"g": "8", "qmin": "8", "qmax": "8", "threads": "3"},
    )
    all_frames = list(read_frames(path))
    assert [frame.pts_seconds for frame in all_frames] == pytest.approx(np.arange(40) / 25)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * 0.63)])
    intact_frames = []
    with pytest.raises(InputError, match="truncated or damaged after"):
        intact_frames.extend(read_frames(path))
    assert len(intact_frames) >= 10
    assert {frame.source.tobytes() for frame in intact_frames} <= {
        frame.source.tobytes() for frame in all_frames
    }


@pytest.mark.parametrize(("suffix", "codec", "container"), [FORMATS[0], *FORMATS[2:5]])
def test_truncation_at_frame_boundary_is_detected(tmp_path, suffix, codec, container):
    path = make_video(
        tmp_path / f"a.{suffix}", generate_frames(40, 96, 80, noise=25), codec, container=container
    )
    with av.open(path) as file:
        end = [packet.pos for packet in file.demux(video=0)][20]
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(InputError, match="truncated"):
        list(read_frames(path))


def test_incorrect_header_frame_count_is_not_an_error(tmp_path):
    path = make_video(tmp_path / "a.avi", generate_frames(10), "mpeg4")
    content = bytearray(path.read_bytes())
    length_offset = content.index(b"strh") + 40
    content[length_offset : length_offset + 4] = (500).to_bytes(4, "little")
    path.write_bytes(content)
    assert open_recording(path).expected_frames == 500
    assert len(list(read_frames(path))) == 10


@pytest.mark.parametrize("suffix", ["mpg", "ts"])
def test_concatenated_recordings_have_monotonic_timestamps(tmp_path, suffix):
    path = make_video(tmp_path / f"a.{suffix}", generate_frames(5), "mpeg2video")
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.pts_seconds for frame in read_frames(path)] == pytest.approx(np.arange(10) / 25)


def test_duplicate_timestamp_does_not_shift_later_frames(tmp_path):
    timestamps = [0, 40, 40, 80, 120]
    path = make_video(tmp_path / "a.mkv", generate_frames(5), "ffv1", times_ms=timestamps)
    assert [frame.pts_seconds * 1000 for frame in read_frames(path)] == pytest.approx(timestamps)


def test_raw_mjpeg_truncated_within_frame_is_reported(tmp_path):
    path = make_video(tmp_path / "a.mjpeg", generate_frames(5, noise=20), "mjpeg", "yuvj420p")
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match="after 4 frames"):
        list(read_frames(path))


def test_directory_is_read_in_numeric_order_ignoring_other_files(tmp_path):
    frames = generate_frames(4)
    save_images(tmp_path, frames, ["a_2.png", "A_3.PNG", "a_10.bmp", "b_1.png"])
    (tmp_path / "notes.txt").write_text("x")
    (tmp_path / "._a_2.png").write_text("x")
    actual = list(read_frames(tmp_path))
    assert np.array_equal([frame.source for frame in actual], frames)
    assert [frame.reset for frame in actual] == [True, False, False, True]


def test_16_bit_gray_and_exif_rotated_images_are_converted(tmp_path):
    Image.fromarray(np.full((4, 6), 100 * 257, np.uint16)).save(tmp_path / "0.png")
    (image,) = generate_frames(1)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(image).convert("RGBA").save(tmp_path / "1.png", exif=exif)
    gray, rotated = (frame.source for frame in read_frames(tmp_path))
    assert gray.shape == (4, 6, 3) and (gray == 100).all()
    assert np.array_equal(rotated, np.rot90(image, -1))


def test_oversized_image_is_rejected(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="9000x9000; the limit"):
        list(read_frames(tmp_path / "huge.png"))


def test_cut_detector_flags_only_scene_and_size_changes():
    detector = SceneCutDetector()
    frames = [
        *generate_frames(30, 96, 80, noise=15),
        *generate_frames(2, 96, 80, seed=3),
        *generate_frames(1),
    ]
    assert [index for index, frame in enumerate(frames) if detector.is_cut(frame)] == [0, 30, 32]


def test_third_party_videos_match_expected_properties(shared):
    for entry in json.loads((shared / "media/expected.json").read_text()):
        path = shared / "media" / entry["file"]
        expected = entry["props"]
        if "codec" not in expected:
            continue
        if expected["trc"] == 16:
            with pytest.raises(InputError, match="HDR"):
                list(read_frames(path))
            continue
        actual = [
            (frame.pts_seconds, frame.source.shape[1::-1], frame.pixel_aspect)
            for frame in read_frames(path)
        ]
        timestamps, sizes, aspects = zip(*actual, strict=True)
        assert len(actual) == expected["frames"], path
        assert list(sizes[0][:: -1 if expected["rot"] else 1]) == expected["size"][0], path
        assert aspects[0] == Fraction(expected["sar"].replace("None", "1")), path
        if expected["dt_ms"]:
            intervals_ms = np.diff(timestamps) * 1000
            assert [intervals_ms.min(), intervals_ms.max()] == pytest.approx(
                expected["dt_ms"], abs=0.1
            ), path


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".mp4"])
def test_non_utf8_title_does_not_prevent_reading(tmp_path, suffix):
    def configure_stream(stream):
        stream.metadata["title"] = stream.container.metadata["title"] = "Salle QQQ"

    path = make_video(tmp_path / f"clip{suffix}", generate_frames(3), prepare=configure_stream)
    path.write_bytes(path.read_bytes().replace(b"Salle QQQ", "Salle été".encode("latin-1")))
    assert len(list(read_frames(path))) == 3
