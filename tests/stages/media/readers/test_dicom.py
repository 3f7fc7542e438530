import json
import tracemalloc

import numpy as np
import pydicom
import pytest
from dicom import save_frames, wrap_video
from pydicom import uid
from support import (
    compute_max_difference,
    decode_video,
    generate_frames,
    make_video,
    read_timestamps,
    run_cli,
)

from stages.media.readers.factory import open_recording, read_frames
from stages.metrics.psnr import psnr
from stages.utils.errors import InputError

FRAMES = generate_frames(6, noise=6)


def read_images(path):
    return [frame.source for frame in read_frames(path)]


@pytest.mark.parametrize(
    ("suffix", "codec", "syntax"),
    [
        ("mp4", "libx264", uid.MPEG4HP41F),
        ("ts", "libx264", uid.MPEG4HP41F),
        ("mpg", "mpeg2video", uid.MPEG2MPMLF),
        ("m2v", "mpeg2video", uid.MPEG2MPML),
        ("mp4", "libx265", uid.HEVCMP51),
    ],
)
@pytest.mark.parametrize("fragments", [1, 7])
def test_fragmented_video_matches_original(tmp_path, suffix, codec, syntax, fragments):
    video = make_video(
        tmp_path / f"a.{suffix}", generate_frames(30, 96, 80, noise=6), codec, options={"g": "8"}
    )
    path = wrap_video(tmp_path / "IM0001", video, fragments, syntax)
    expected = read_images(video)
    assert len(expected) == 30 and np.array_equal(read_images(path), expected)
    assert np.array_equal(next(open_recording(path).read_frames(21)).source, expected[21])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        read_images(path)


@pytest.mark.parametrize(
    ("syntax", "options"),
    [
        (uid.ExplicitVRLittleEndian, {}),
        (uid.ImplicitVRLittleEndian, {}),
        (uid.RLELossless, {}),
        (uid.JPEGBaseline8Bit, {}),
        (uid.JPEGBaseline8Bit, {"fragments": 3}),
        (uid.JPEGBaseline8Bit, {"fragments": 3, "table": False}),
    ],
)
def test_multi_frame_pixels_and_timestamps_are_read(tmp_path, syntax, options):
    path = save_frames(tmp_path / "a.dcm", FRAMES, syntax, **options)
    actual_frames = list(read_frames(path))
    min_psnr = 38 if "JPEG" in syntax.name else 99
    assert min(map(psnr, (frame.source for frame in actual_frames), FRAMES)) > min_psnr
    assert [frame.pts_seconds for frame in actual_frames] == [0, 0.5, 1, 1.5, 2, 2.5]
    path.write_bytes(path.read_bytes()[: -path.stat().st_size // 5])
    with pytest.raises(InputError, match=r"frames 4 to 5$"):
        read_images(path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_incorrect_frame_count_neither_drops_nor_adds_frames(tmp_path, syntax):
    for declared_count in (None, 0):
        path = save_frames(tmp_path / "a.dcm", FRAMES, syntax, NumberOfFrames=declared_count)
        assert np.array_equal(read_images(path), FRAMES)
    save_frames(path, FRAMES, syntax, NumberOfFrames=8, DataSetTrailingPadding=bytes(20_000))
    with pytest.raises(InputError, match=r"frames 6 to 7$"):
        read_images(path)
    for invalid_attributes in (
        {"NumberOfFrames": 4},
        {"NumberOfFrames": None, "Columns": 39},
        {"PhotometricInterpretation": "YBR_FULL_422"},
    ):
        with pytest.raises(InputError, match="more pixels than its DICOM header states"):
            read_images(save_frames(path, FRAMES, syntax, **invalid_attributes))


@pytest.mark.parametrize(
    ("photometric", "expected_level"), [("MONOCHROME2", 64), ("MONOCHROME1", 191)]
)
def test_12_bit_gray_with_variable_timing_and_pixel_aspect_is_read(
    tmp_path, photometric, expected_level
):
    tags = {"SamplesPerPixel": 1, "BitsAllocated": 16, "BitsStored": 12, "PixelAspectRatio": [1, 2]}
    tags |= {"PhotometricInterpretation": photometric, "FrameTimeVector": [0, 100, 700]}
    actual_frames = list(
        read_frames(save_frames(tmp_path / "a", 3 * [np.full((4, 6), 1028, "u2")], **tags))
    )
    assert [(frame.pts_seconds, frame.pixel_aspect) for frame in actual_frames] == [
        (0, 2),
        (0.1, 2),
        (0.8, 2),
    ]
    assert (
        actual_frames[2].source.shape == (4, 6, 3)
        and (actual_frames[2].source == expected_level).all()
    )


def test_large_file_is_read_with_bounded_memory(tmp_path):
    frames = list(np.random.default_rng(0).integers(256, size=(200, 160, 160, 3), dtype="u1"))
    video = make_video(tmp_path / "a.mp4", frames, options={"qp": "0", "preset": "ultrafast"})
    for path in (save_frames(tmp_path / "a", frames), wrap_video(tmp_path / "b", video, 3)):
        next(read_frames(path))
        tracemalloc.start()
        assert sum(1 for _ in read_frames(path)) == 200
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak_bytes < path.stat().st_size / 5


def test_oversized_and_truncated_files_raise_input_error(tmp_path):
    path = save_frames(tmp_path / "a", FRAMES)
    dataset = pydicom.dcmread(path)
    dataset.Rows = dataset.Columns = 60_000
    dataset.save_as(path)
    with pytest.raises(InputError, match="60000x60000; the limit"):
        open_recording(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="no picture, or is damaged"):
        open_recording(path)


@pytest.mark.filterwarnings("ignore:Unknown encoding")
def test_attributes_do_not_leak_into_outputs_or_messages(tmp_path):
    save_frames(tmp_path / "a.dcm", FRAMES, SpecificCharacterSet="CANARY")
    result = run_cli("run", "a.dcm", "-o", "o.mkv", "--report", "r", "--csv", "c", cwd=tmp_path)
    output_bytes = b"".join((tmp_path / name).read_bytes() for name in ("o.mkv", "r", "c"))
    assert b"CANARY" not in output_bytes + (result.stdout + result.stderr).encode()
    assert (
        len(decode_video(tmp_path / "o.mkv")) == 6
        and read_timestamps(tmp_path / "o.mkv")[-1] == 2.5
    )


def test_third_party_files_match_pydicom(shared):
    for entry in json.loads((shared / "media/expected.json").read_text()):
        if not entry["file"].endswith(".dcm"):
            continue
        path = shared / "media" / entry["file"]
        expected = entry["props"]
        actual_frames = list(read_frames(path))
        dataset = pydicom.dcmread(path)
        assert len(actual_frames) == expected["frames"]
        assert "{1}x{0}".format(*actual_frames[0].source.shape) == expected["size"]
        expected_pixels = dataset.pixel_array
        if expected["pi"] == "PALETTE COLOR":
            expected_pixels = pydicom.pixels.apply_color_lut(expected_pixels, dataset) >> 8
        assert (
            compute_max_difference([frame.source for frame in actual_frames], expected_pixels) <= 1
        )
        if expected["frame_time"] != "None":
            assert actual_frames[1].pts_seconds == pytest.approx(
                float(expected["frame_time"]) / 1000
            )
        if path.name.startswith("SC_"):  # Colour bars, of which the top one is red.
            assert compute_max_difference(actual_frames[0].source[2, 50], (255, 0, 0)) <= 2
