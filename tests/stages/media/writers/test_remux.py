"""A source recording holds the source's pictures exactly, and none of its user data."""

import io
import struct
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from support import decode_video, generate_frames, make_video

from stages.media.writers.nal import SeiMessage, build_sei_unit, parse_sei_messages, split_annex_b
from stages.media.writers.remux import SourceRemuxer
from stages.media.writers.tags import Tags, read_tags
from stages.media.writers.user_data import strip_user_data

CANARY = b"CANARY Jane Doe 1970-01-01"
IMAGES = generate_frames(6, 64, 64, noise=4)
START = b"\0\0\0\1"
UUID = bytes(range(1, 17))
# Registered (T.35), unregistered and filler payloads, and an H.264 recovery point.
USER_MESSAGES = b"".join(
    bytes([payload_type, len(payload)]) + payload
    for payload_type, payload in ((4, b"\xb5" + CANARY), (5, UUID + CANARY), (3, CANARY))
)
RECOVERY_POINT = b"\x06\x01\xc4"
H264_USER_DATA = START + b"\x06" + USER_MESSAGES + b"\x80" + START + b"\x1f" + CANARY
HEVC_USER_DATA = b"".join(
    START + header + USER_MESSAGES + b"\x80" for header in (b"\x4e\1", b"\x50\1", b"\x7e\1")
)
MPEG_USER_DATA = b"\0\0\1\xb2" + CANARY
pytestmark = pytest.mark.usefixtures("in_scratch")


def record_source(source_path):
    """Return the path of a recording of `source_path`, made as a live run makes it."""
    with av.open(source_path) as source:
        stream = source.streams.video[0]
        with closing(SourceRemuxer(Path("out.source"), stream)) as recording:
            for packet in source.demux(stream):
                if packet.size:
                    recording.write(packet)
    return recording.path


def remux_video(source_path, target_path, edit_packet, edit_extradata=None):
    with av.open(source_path) as source, av.open(target_path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        target.metadata["title"] = stream.metadata["title"] = CANARY.decode()
        if edit_extradata:
            stream.codec_context.extradata = edit_extradata(stream.codec_context.extradata)
        for packet in source.demux():
            if packet.size:
                edited = av.Packet(edit_packet(bytes(packet)))
                edited.pts = packet.pts
                edited.dts = packet.dts
                edited.duration = packet.duration
                edited.is_keyframe = packet.is_keyframe
                edited.time_base = packet.time_base
                edited.stream = stream
                target.mux(edited)
    return Path(target_path)


def insert_before_slice(access_unit, units):
    """The access unit has one slice, which is its last NAL unit."""
    offset = access_unit.rindex(START[1:])
    return access_unit[:offset] + units + access_unit[offset:]


def read_packets(path):
    with av.open(path) as container:
        return b"".join(bytes(packet) for packet in container.demux() if packet.size)


def assert_recording_is_exact_and_clean(source_path):
    assert CANARY in read_packets(source_path)
    recording_path = record_source(source_path)
    assert b"CANARY" not in recording_path.read_bytes() + read_packets(recording_path)
    expected = [frame.to_ndarray() for frame in decode_video(source_path)]
    assert len(expected) == len(IMAGES)
    assert np.array_equal([frame.to_ndarray() for frame in decode_video(recording_path)], expected)
    assert read_tags(recording_path) == Tags()
    return recording_path


@pytest.mark.parametrize("suffix", [".ts", ".mp4", ".mkv", ".nut"])
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_sei_user_data_is_removed_from_packets_and_extradata(codec, suffix):
    user_data = H264_USER_DATA if codec == "libx264" else HEVC_USER_DATA
    options = {"x265-params": "log-level=none:pools=none"} if codec == "libx265" else {}
    clean_path = make_video(Path("clean.ts"), IMAGES, codec, options=options)
    source_path = remux_video(
        clean_path,
        f"source{suffix}",
        lambda data: insert_before_slice(data, user_data),
        lambda extradata: extradata + user_data,
    )
    recording_path = assert_recording_is_exact_and_clean(source_path)
    # The encoders' own user data lists their options.
    assert b"options:" in read_packets(source_path)
    assert b"options:" not in read_packets(recording_path)


@pytest.mark.parametrize(
    ("codec", "suffix", "picture_code"),
    [("mpeg2video", ".ts", b"\0\0\1\1"), ("mpeg4", ".mkv", b"\0\0\1\xb6")],
)
def test_mpeg_user_data_is_removed(codec, suffix, picture_code):
    source_path = remux_video(
        make_video(Path(f"clean{suffix}"), IMAGES, codec),
        f"source{suffix}",
        lambda data: data.replace(picture_code, MPEG_USER_DATA + picture_code, 1),
        lambda extradata: extradata + MPEG_USER_DATA,
    )
    assert_recording_is_exact_and_clean(source_path)


def test_av1_metadata_is_removed():
    clean_path = make_video(Path("clean.mkv"), IMAGES, "libsvtav1", options={"preset": "12"})
    private_metadata = b"\x06" + CANARY + b"\x80"
    unit = bytes([5 << 3 | 2, len(private_metadata)]) + private_metadata
    assert_recording_is_exact_and_clean(
        remux_video(clean_path, "source.mkv", lambda data: data + unit)
    )


def encode_with_pillow(image, format_name, **options):
    content = io.BytesIO()
    Image.fromarray(image).save(content, format_name, **options)
    return content.getvalue()


def build_jpeg_segment(code, payload):
    return bytes([0xFF, code]) + struct.pack(">H", len(payload) + 2) + payload


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_comments_and_application_segments_are_removed(options):
    thumbnail = b"\xff\xd8" + CANARY + b"\xff\xd9" + CANARY
    segments = b"".join(build_jpeg_segment(code, thumbnail) for code in (0xE0, 0xE1, 0xEE, 0xFE))
    jpegs = (encode_with_pillow(image, "JPEG", **options) for image in IMAGES)

    def replace_with_annotated_jpeg(_):
        jpeg = next(jpegs)
        return jpeg[:2] + segments + jpeg[2:-2] + segments + jpeg[-2:] + CANARY

    clean_path = make_video(Path("clean.mkv"), IMAGES, "mjpeg", "yuvj420p")
    source_path = remux_video(clean_path, "source.mkv", replace_with_annotated_jpeg)
    assert_recording_is_exact_and_clean(source_path)


def test_png_text_is_removed():
    info = PngImagePlugin.PngInfo()
    info.add_text("Author", CANARY.decode())
    pngs = (encode_with_pillow(image, "PNG", pnginfo=info) for image in IMAGES)
    clean_path = make_video(Path("clean.nut"), IMAGES, "png", "rgb24")
    assert_recording_is_exact_and_clean(remux_video(clean_path, "source.nut", lambda _: next(pngs)))


def test_jpeg_segments_that_describe_the_color_are_kept():
    jpeg = encode_with_pillow(IMAGES[0], "JPEG", keep_rgb=True)
    assert b"Adobe" in jpeg
    jpeg = jpeg[:2] + build_jpeg_segment(0xFE, b"CS=ITU601\0") + jpeg[2:]
    two_fields = 2 * encode_with_pillow(IMAGES[0], "JPEG")
    for data in (jpeg, two_fields, two_fields[:-100]):
        assert strip_user_data("mjpeg", data) == data


def test_sei_messages_for_decoding_are_kept_when_they_share_a_unit_with_user_data():
    picture_timing = b"\x01\x03\x00\x00\x03\x01"  # With an emulation prevention byte.
    long_message = b"\x05\xff\x2d" + 300 * b"x"
    slice_unit = START + b"\x65\x88\x84"
    messages = picture_timing + USER_MESSAGES + long_message + RECOVERY_POINT
    actual = strip_user_data("h264", START + b"\x06" + messages + b"\x80" + slice_unit)
    assert actual == START + b"\x06" + picture_timing + RECOVERY_POINT + b"\x80" + slice_unit


def test_truncated_user_data_is_removed():
    slice_unit = START + b"\x65\x88\x84"
    truncated_unit = START + b"\x06\x05\xf0" + CANARY
    assert strip_user_data("h264", CANARY + truncated_unit + slice_unit) == slice_unit
    assert strip_user_data("h264", CANARY) == b""


def test_only_the_version_of_an_encoder_with_known_bugs_is_kept():
    message = SeiMessage(5, UUID + b"x264 - core 148 r2643 " + CANARY)
    (unit,) = split_annex_b(strip_user_data("h264", START + build_sei_unit(b"\x06", [message])))
    (retained,) = parse_sei_messages(unit[1:])
    assert retained.payload[16:] == b"x264 - core 148\0"
    divx = b"\0\0\1\xb2DivX503b1393p"
    assert strip_user_data("mpeg4", divx + CANARY) == divx


def test_a_recording_of_simulated_nbi_stays_tagged():
    tags = Tags(simulated_nbi=True)
    unit = build_sei_unit(b"\x06", [SeiMessage(5, tags.to_sei_payload() + b"; " + CANARY)])
    clean_path = make_video(Path("clean.ts"), IMAGES)
    source_path = remux_video(
        clean_path, "a.ts", lambda data: insert_before_slice(data, START + unit)
    )
    recording_path = record_source(source_path)
    assert read_tags(recording_path) == tags
    assert CANARY not in read_packets(recording_path)


PAYLOADS = st.lists(st.sampled_from([0, 0, 1, 3, 128, 255]), max_size=300).map(bytes)


@given(st.lists(st.builds(SeiMessage, st.integers(0, 600), PAYLOADS), min_size=1, max_size=4))
def test_sei_messages_round_trip(messages):
    (unit,) = split_annex_b(START + build_sei_unit(b"\x06", messages))
    assert list(parse_sei_messages(unit[1:])) == messages


FRAGMENTS = [START, b"\x06", b"\x4e", b"\xb2", b"\xff", b"\xff\xd8", b"\xff\xda", b"\xff\xe0"]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=4), max_size=20).map(b"".join))
def test_malformed_data_is_stripped_without_an_error(data):
    for codec_name in ("h264", "hevc", "mpeg2video", "mpeg4", "mjpeg", "png"):
        assert len(strip_user_data(codec_name, data)) <= len(data) + 16
