"""Size changes, cropping, field order, track selection and refused layouts, on every route."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from decoding import encode_video, read_video
from support import generate_frames

from stages.media.readers.factory import open_recording
from stages.utils.errors import InputError

ROUTES = ["file", "pipe"]
LOSSLESS = {"codec": "libx264rgb", "pixel_format": "rgb24", "options": {"qp": "0", "g": "3"}}


def get_images(frames):
    return [frame.source for frame in frames]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("codec", "second_part"),
    [
        ("mpeg1video", {}),
        ("mpeg2video", {}),
        ("mpeg2video", {"pixel_format": "yuv422p"}),
        ("mpeg4", {}),
        ("libx264", {}),
        ("libx265", {}),
    ],
)
def test_no_frame_is_lost_when_the_sequence_changes(tmp_path, route, codec, second_part):
    options = {"bf": "2"}
    first = encode_video(generate_frames(10, 96, 64), "mpegts", codec, options=options)
    second_images = generate_frames(10, 96 if second_part else 64, 64)
    second = encode_video(second_images, "mpegts", codec, options=options, **second_part)
    parts = [first, second, first]
    expected = [frame for part in parts for frame in read_video(part, "file", tmp_path)]
    actual = list(read_video(b"".join(parts), route, tmp_path))
    assert [frame.pts_seconds for frame in actual] == pytest.approx(np.arange(30) / 25)
    assert all(map(np.array_equal, get_images(actual), get_images(expected)))
    if route == "file":
        recording = open_recording(tmp_path / "video")
        assert recording.count_frames() == 30
        assert np.array_equal(next(recording.read_frames(19)).source, expected[19].source)


def insert_clean_aperture(content, width, height, x_offset, y_offset):
    """Add a `clap` box to a fragmented MP4, whose sample offsets are relative to the fragments."""
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, x_offset, 1, y_offset, 1)
    patched = bytearray(content)
    offset = 0
    for box_type in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = patched.index(box_type, offset) - 4
        (size,) = struct.unpack_from(">I", patched, offset)
        struct.pack_into(">I", patched, offset, size + len(box))
    patched[offset + size : offset + size] = box
    return bytes(patched)


def remux_to_matroska(content):
    buffer = io.BytesIO()
    with av.open(io.BytesIO(content)) as source, av.open(buffer, "w", "matroska") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return buffer.getvalue()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("format_name", ["mp4", "matroska"])
def test_container_cropping_is_applied(tmp_path, route, format_name):
    images = generate_frames(8, 48, 40, noise=9)
    flags = {"movflags": "frag_keyframe+empty_moov+default_base_moof+skip_trailer"}
    content = encode_video(images, "mp4", container_options=flags, **LOSSLESS)
    content = insert_clean_aperture(content, 32, 30, 3, -2)
    if format_name == "matroska":
        content = remux_to_matroska(content)
    expected = [image[3:33, 11:43] for image in images]
    frames = list(read_video(content, route, tmp_path))
    assert np.array_equal(get_images(frames), expected)
    assert frames[0].pixel_aspect == 1
    if route == "file":
        recording = open_recording(tmp_path / "video")
        assert np.array_equal(get_images(recording.read_frames(6)), expected[6:])
        assert np.array_equal(recording.sample_images(2)[0], expected[0])


@pytest.mark.parametrize(("width", "x_offset"), [(32, 0), (28, 1)])
def test_cropped_border_does_not_bleed_into_subsampled_chroma(tmp_path, width, x_offset):
    planes = np.full((60, 48), 128, np.uint8)
    blue = planes[40:].reshape(2, 20, 24)[0]
    blue[:] = 240
    blue[2:18, 4:20] = 128
    flags = {"movflags": "frag_keyframe+empty_moov+default_base_moof+skip_trailer"}
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    content = encode_video([frame], "mp4", options={"qp": "0"}, container_options=flags)
    content = insert_clean_aperture(content, width, 32, x_offset, 0)
    (image,) = get_images(read_video(content, "file", tmp_path))
    assert np.array_equal(image, np.full((32, width, 3), 130))


def weave_moving_bar(frame_count, first_row):
    """Return interlaced frames of a bar that moves 4 pixels a field."""
    images = np.zeros((frame_count, 32, 96, 3), np.uint8)
    for index, image in enumerate(images):
        image[first_row::2, 8 * index : 8 * index + 16] = 255
        image[1 - first_row :: 2, 8 * index + 4 : 8 * index + 20] = 255
    return images


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("field_order", "first_row"), [(2, 0), (3, 1), (4, 0), (5, 1)])
@pytest.mark.parametrize(
    ("format_name", "codec", "pixel_format"),
    [("matroska", "libx264", "yuv420p"), ("mov", "mjpeg", "yuvj422p")],
)
def test_container_field_order_selects_the_first_field(
    tmp_path, route, field_order, first_row, format_name, codec, pixel_format
):
    flags = {"movflags": "frag_keyframe+empty_moov"} if format_name == "mov" else None
    content = encode_video(
        weave_moving_bar(8, first_row),
        format_name,
        codec,
        pixel_format,
        {"qmax": "2"},
        flags,
        field_order=field_order,
    )
    expected = np.zeros((32, 96), bool)
    expected[:, 40:56] = True
    image = get_images(read_video(content, route, tmp_path))[5]
    assert np.array_equal(image[..., 1] > 128, expected)
    if route == "file":
        assert np.array_equal(next(open_recording(tmp_path / "video").read_frames(5)).source, image)
    combed = get_images(read_video(content, route, tmp_path, "off"))[5]
    assert not np.array_equal(combed[..., 1] > 128, expected)


def encode_two_tracks(format_name, thumbnail_size, thumbnail_count, frame_count):
    """Return a video whose first and default track is blue, and whose second is 64x48."""
    buffer = io.BytesIO()
    flags = {"movflags": "frag_keyframe+empty_moov"} if format_name == "mp4" else None
    with av.open(buffer, "w", format_name, container_options=flags) as container:
        width, height = thumbnail_size
        thumbnails = container.add_stream("mjpeg", 25, width=width, height=height)
        thumbnails.codec_context.pix_fmt = "yuvj420p"
        thumbnails.disposition = av.stream.Disposition.default
        video = container.add_stream("mpeg4", 25, width=64, height=48)
        for index, image in enumerate(generate_frames(frame_count, 64, 48)):
            tracks = [(video, av.VideoFrame.from_ndarray(image))]
            if index % (frame_count // thumbnail_count) == 0:
                tracks.insert(0, (thumbnails, av.VideoFrame.solid(width, height, "blue")))
            for stream, frame in tracks:
                frame.pts = index
                container.mux(stream.encode(frame))
    return buffer.getvalue()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("format_name", ["matroska", "mp4", "nut"])
@pytest.mark.parametrize(
    ("thumbnail_size", "thumbnail_count", "frame_count", "expected_width"),
    [
        ((32, 24), 1, 24, 64),
        ((128, 96), 1, 3, 64),
        ((80, 48), 3, 24, 64),
        ((16, 16), 24, 24, 64),
        ((48, 48), 24, 24, 48),  # Of two real videos, the first is read.
    ],
)
def test_thumbnail_track_is_not_selected(
    tmp_path, route, format_name, thumbnail_size, thumbnail_count, frame_count, expected_width
):
    content = encode_two_tracks(format_name, thumbnail_size, thumbnail_count, frame_count)
    shapes = [image.shape for image in get_images(read_video(content, route, tmp_path))]
    assert shapes == [(48, expected_width, 3)] * frame_count


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("field_order", ["tff", "bff"])
def test_field_coded_hevc_is_refused(tmp_path, route, field_order):
    options = {"x265-params": f"log-level=none:interlace={field_order}"}
    content = encode_video(generate_frames(4, 96, 32), "mpegts", "libx265", options=options)
    with pytest.raises(InputError, match="field-coded HEVC: each 96x32"):
        next(read_video(content, route, tmp_path))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("frame_packing", "layout"), [(3, "side by side"), (4, "top and bottom"), (6, None)]
)
def test_stereo_flag_in_the_bitstream_is_refused(tmp_path, route, frame_packing, layout):
    options = {"x264-params": f"frame-packing={frame_packing}"}
    frames = read_video(
        encode_video(generate_frames(9), "mpegts", options=options), route, tmp_path
    )
    if layout is None:
        assert len(list(frames)) == 9
        return
    with pytest.raises(InputError, match=rf"stereoscopic \({layout}\)"):
        next(frames)


@pytest.mark.parametrize("route", ROUTES)
def test_stereo_flag_in_the_container_is_refused(tmp_path, route):
    buffer = io.BytesIO()
    with av.open(buffer, "w", "matroska") as container:
        stream = container.add_stream("ffv1", 25, width=48, height=40)
        stream.metadata["stereo_mode"] = "right_left"
        container.mux(stream.encode(av.VideoFrame.solid(48, 40)))
    with pytest.raises(InputError, match=r"stereoscopic \(side by side\)"):
        next(read_video(buffer.getvalue(), route, tmp_path))


@pytest.mark.parametrize("route", ROUTES)
def test_pixel_aspect_follows_joined_recordings(tmp_path, route):
    parts = [
        encode_video(generate_frames(6), "mpegts", sample_aspect_ratio=aspect)
        for aspect in (Fraction(4, 3), Fraction(16, 11))
    ]
    aspects = [frame.pixel_aspect for frame in read_video(b"".join(parts), route, tmp_path)]
    assert aspects == [Fraction(4, 3)] * 6 + [Fraction(16, 11)] * 6
