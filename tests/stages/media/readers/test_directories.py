"""Directories as input: DICOM series, DICOMDIR, and images of several kinds."""

import re

import numpy as np
import pydicom
import pytest
from dicom import save_frames, wrap_video
from PIL import Image
from pydicom import uid
from pydicom.fileset import FileSet
from support import generate_frames, make_video, save_images

from stages.media.readers.factory import find_dicom_series, open_recording, read_frames
from stages.utils.errors import InputError

COLOR = generate_frames(12, noise=6)
DEPTH = [np.arange(1920, dtype="u2").reshape(40, 48) * 30 + index for index in range(3)]
MASKS = [np.uint8(255) * (depth > 9000) for depth in DEPTH]


def read_images(path, **options):
    return [frame.source for frame in read_frames(path, **options)]


def save_series(directory, images=COLOR, prefix="IM", **tags):
    """Save single-frame files whose names run against their Instance Numbers."""
    directory.mkdir(exist_ok=True)
    tags = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.1", "SeriesNumber": 1} | tags
    return [
        save_frames(
            directory / f"{prefix}{len(images) - index}",
            [image],
            InstanceNumber=index + 1,
            FrameTime=None,
            **tags,
        )
        for index, image in enumerate(images)
    ]


def test_dicom_directory_is_read_in_series_and_instance_order(tmp_path):
    files = save_series(tmp_path, COLOR[:10], "B")
    files += save_series(tmp_path, COLOR[10:], "A", SeriesInstanceUID="1.2.3.0", SeriesNumber=2)
    report = pydicom.dcmread(files[0])
    report.SOPClassUID = uid.BasicTextSRStorage
    del report.PixelData, report.Rows
    report.save_as(tmp_path / "report.dcm")
    (tmp_path / "notes.txt").write_text("not DICOM")
    save_images(tmp_path, COLOR[:1], ["thumbnail.jpg"])

    frames = list(read_frames(tmp_path))
    assert np.array_equal([frame.source for frame in frames], COLOR)
    assert [frame.pts_seconds for frame in frames] == pytest.approx(np.arange(12) / 25)
    assert [frame.index for frame in frames if frame.reset] == [10]
    assert find_dicom_series(tmp_path) == files
    assert np.array_equal(read_images(tmp_path, pattern="a*"), COLOR[10:])


def test_damaged_instance_keeps_its_index(tmp_path):
    files = save_series(tmp_path, COLOR[:4])
    files[1].write_bytes(files[1].read_bytes()[:-100])
    damage = []
    assert [frame.index for frame in open_recording(tmp_path).read_frames(damage=damage)] == [
        0,
        2,
        3,
    ]
    assert damage == [(1, 1)]
    files[1].write_bytes(files[1].read_bytes()[:200])
    with pytest.raises(InputError, match=rf"{files[1].name} .*damaged"):
        open_recording(tmp_path)


def test_dicomdir_is_one_study(tmp_path):
    file_set = FileSet()
    required = {"PatientID": "1", "StudyDate": "20200101", "StudyTime": "12", "StudyID": "1"}
    for path in save_series(tmp_path / "loose", COLOR[:3], Modality="ES", **required)[::-1]:
        file_set.add(path)
    root = tmp_path / "disc"
    file_set.write(root)
    (root / "PT000000").rename(root / "pt000000")
    save_images(root, COLOR[3:5], ["logo.png", "splash.bmp"])
    for path in (root / "DICOMDIR", root):
        assert np.array_equal(read_images(path), COLOR[:3])
        assert root / "DICOMDIR" in open_recording(path).files
    files = find_dicom_series(root)
    assert len(files) == 3
    files[1].unlink()
    with pytest.raises(InputError, match=r"DICOMDIR lists PT000000/.*does not exist"):
        open_recording(root)


def test_multi_frame_files_lose_no_frame_and_stay_separate_in_batch(tmp_path):
    save_frames(tmp_path / "b", COLOR[:2], InstanceNumber=1)
    save_frames(tmp_path / "a", COLOR[2:5], InstanceNumber=2)
    frames = list(read_frames(tmp_path))
    assert np.array_equal([frame.source for frame in frames], COLOR[:5])
    assert [frame.pts_seconds for frame in frames] == [0, 0.5, 1, 1.5, 2]
    assert find_dicom_series(tmp_path) == []


def test_several_studies_or_a_video_are_not_joined(tmp_path):
    directory = tmp_path / "export"
    save_series(directory, COLOR[:2])
    (other_study,) = save_series(directory, COLOR[:1], "X", StudyInstanceUID="1.2.4")
    with pytest.raises(InputError, match="2 DICOM studies"):
        open_recording(directory)
    assert find_dicom_series(directory) == []
    wrap_video(other_study, make_video(tmp_path / "a.mp4", COLOR), 1)
    with pytest.raises(InputError, match="DICOM video X1"):
        open_recording(directory)
    assert len(read_images(directory, pattern="X*")) == 12


@pytest.mark.parametrize(
    ("color_name", "other_kinds", "color_glob"),
    [
        ("{}_color.png", {"{:04}_depth.tiff": DEPTH, "{:04}_occlusion.png": MASKS}, "*_color.png"),
        ("frame_{}.png", {"frame_{}_mask.png": MASKS}, "frame_*[0-9].png"),
        ("{}.png", {"mask_{}.png": MASKS}, "[0-9]*.png"),
        ("FrameBuffer_{}.png", {"Depth_{}.png": COLOR[3:6]}, "framebuffer_*.png"),
        ("{}.bmp", {"{}.png": MASKS}, "*.bmp"),
        ("rgb{}.png", {"z{}.tif": [depth.astype("f4") for depth in DEPTH]}, "rgb*.png"),
        ("rgb{}.png", {"d{}.png": DEPTH}, "rgb*.png"),
        ("{}.png", {"fov_mask.png": MASKS[:1]}, "*[0-9].png"),
        ("{1}.bmp", {"{1}.png": MASKS}, "*.bmp"),
        ("{1}.bmp", {"{1}_seg.png": COLOR[3:6]}, "*.bmp"),
        ("{1}.png", {"{1}_mask.png": MASKS}, "!*_mask.png"),
        ("{1}.png", {"mask_{1}.png": MASKS}, "!mask_*.png"),
        ("left_{1}.png", {"left_{1}_mask.png": MASKS}, "!*_mask.png"),
        ("{1}.png", {"{1}_mask.png": MASKS, "{1}_z.png": DEPTH}, "!*_z.png|*_mask.png"),
        ("{1}_image.png", {"{1}_label.png": MASKS}, "*_image.png"),
    ],
)
def test_mixed_directory_is_rejected_with_a_usable_pattern(
    tmp_path, color_name, other_kinds, color_glob
):
    words = ["cecum", "ileum", "rectum"]
    for name, images in (other_kinds | {color_name: COLOR[:3]}).items():
        for index, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / name.format(index, words[index]))
    with pytest.raises(InputError, match=rf"'{re.escape(color_glob)}' \(3\).*--pattern GLOB"):
        open_recording(tmp_path)
    assert np.array_equal(read_images(tmp_path, pattern=color_glob), COLOR[:3])


@pytest.mark.parametrize(
    ("names", "images"),
    [
        ("frame_001.png frame_002.JPG frame_10.jpeg", COLOR),
        ("polyp_1.jpg polyp_2.jpg normal_1.jpg normal_2.jpg kvasir-seg_1.jpg", COLOR),
        ("case1_cecum.jpg case1_rectum.jpg case2_cecum.jpg case2_rectum.jpg", COLOR),
        ("invasion-depth.png unmasked.jpg IMG_2041.jpg a1.png", COLOR),
        ("colon_occlusion.jpg colon_polyp.jpg colon_normal.jpg", COLOR),
        ("a1.png b1.png scan.png", [COLOR[0], DEPTH[0], MASKS[0]]),
        ("a_1_mask.png a_2_mask.png b_1_mask.png", MASKS),
    ],
)
def test_directory_of_one_kind_is_accepted(tmp_path, names, images):
    names = names.split()
    save_images(tmp_path, images[: len(names)], names)
    assert len(read_images(tmp_path)) == len(names)


def test_pattern_without_effect_is_rejected(tmp_path):
    save_images(tmp_path, COLOR[:2])
    with pytest.raises(InputError, match=r"that match --pattern '\*\.jpg'"):
        open_recording(tmp_path, pattern="*.jpg")
    with pytest.raises(InputError, match=r"0\.png is a file"):
        open_recording(tmp_path / "0.png", pattern="*.png")
