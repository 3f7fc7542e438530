"""`overwrite` on a directory replaces endostream's frames and no other file."""

import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from live import allocate_udp_url
from PIL import Image
from support import generate_frames, load_images, save_images

from endostream import InputError, run
from stages.core.frame import Frame
from stages.core.rendered_frame import RenderedFrame
from stages.media.writers.frame_files import list_frame_indices
from stages.media.writers.images import DirectoryWriter
from stages.media.writers.tags import Tags, read_tags

OUTPUT = Path("out")
(IMAGE,) = generate_frames(1, 16, 12)
PLAIN = {"sr": False, "enhance": False}
pytestmark = pytest.mark.usefixtures("in_scratch")


def write_unmarked_frames(indices):
    """Write frames as release 0.1.0 did."""
    OUTPUT.mkdir(exist_ok=True)
    for index in indices:
        cv2.imwrite(str(OUTPUT / f"{index:06d}.png"), IMAGE)


@pytest.mark.parametrize("option", ["output", "masks"])
def test_a_users_files_survive_and_stale_frames_do_not(clip, option, caplog):
    options = {option: "out/", "scale": 1, "enhance": False}
    run(clip, last=5, **options)
    save_images(OUTPUT, [IMAGE], ["000006.png"])
    write_unmarked_frames([7, 8, 4711])
    shutil.copy(OUTPUT / "000005.png", OUTPUT / "000009.png")
    (OUTPUT / "000010.png").symlink_to("000006.png")
    (OUTPUT / "000011.png").touch()
    user_paths = sorted(OUTPUT.iterdir())[6:]
    contents = [path.read_bytes() for path in user_paths]

    run(clip, last=2, overwrite=True, **options)

    assert list_frame_indices(OUTPUT) == [0, 1, 2, 6, 7, 8, 9, 10, 11, 4711]
    assert [path.read_bytes() for path in user_paths] == contents
    assert "Keeping out/000006.png and 6 more" in caplog.text


def test_a_users_file_that_a_frame_would_replace_is_refused_before_any_change(clip):
    run(clip, "out/", last=3, **PLAIN)
    save_images(OUTPUT, [IMAGE], ["000002.png"])
    contents = {path: path.read_bytes() for path in OUTPUT.iterdir()}
    for source in (clip, allocate_udp_url()):
        with pytest.raises(InputError, match=r"out/000002\.png is not known to be a frame"):
            run(source, "out/", overwrite=True)
    assert {path: path.read_bytes() for path in OUTPUT.iterdir()} == contents


@pytest.mark.parametrize(
    ("unmarked_indices", "first", "expected_indices"),
    [
        (range(3), 0, [0, 1, 2]),
        ([0, 2], 0, [0, 1, 2]),
        ([0, 1, 2, 4711], 0, [0, 1, 2, 4711]),
        ([4711], 0, [0, 1, 2, 4711]),
        (range(60, 63), 60, [60, 61, 62]),
    ],
    ids=["recording", "live", "with a user's", "a user's alone", "range"],
)
def test_frames_of_release_0_1_0_are_replaced(unmarked_indices, first, expected_indices):
    write_unmarked_frames(unmarked_indices)
    source = save_images(Path("in"), [IMAGE] * (first + 3))
    run(source, "out/", first=first, overwrite=True, **PLAIN)
    assert list_frame_indices(OUTPUT) == expected_indices


def test_unmarked_frames_with_a_pixel_aspect_are_replaced(clip):
    OUTPUT.mkdir()
    for index in range(3):
        Image.fromarray(IMAGE).save(OUTPUT / f"{index:06d}.png", compress_level=1, dpi=(300, 320))
    run(clip, "out/", last=3, overwrite=True, **PLAIN)
    assert list_frame_indices(OUTPUT) == [0, 1, 2, 3]


def test_an_unmarked_sequence_that_the_run_would_not_rewrite_is_refused(clip):
    write_unmarked_frames(range(20))
    contents = {path: path.read_bytes() for path in OUTPUT.iterdir()}
    with pytest.raises(InputError, match=r"000003\.png is not known"):
        run(clip, "out/", last=2, overwrite=True)
    with pytest.raises(InputError, match=r"000000\.png is not known"):
        run(allocate_udp_url(), "out/", overwrite=True)
    assert {path: path.read_bytes() for path in OUTPUT.iterdir()} == contents


def test_a_sequence_of_unknown_origin_is_refused(clip):
    write_unmarked_frames([900, 901])
    with pytest.raises(InputError, match=r"000900\.png is not known"):
        run(clip, "out/", overwrite=True)
    assert list_frame_indices(OUTPUT) == [900, 901]


@given(st.permutations(range(30)), st.integers(1, 9), st.integers(1, 9), st.integers(0, 9))
def test_only_the_last_runs_frames_and_the_users_remain(indices, old_count, new_count, user_count):
    new_indices = sorted(indices[:new_count])
    old_indices = sorted(indices[5 : 5 + old_count])
    user_indices = indices[20 : 20 + user_count]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for level, run_indices in enumerate((old_indices, new_indices)):
            writer = DirectoryWriter(directory)
            for index in run_indices:
                writer.write(
                    np.full_like(IMAGE, level), RenderedFrame.from_source(Frame(index, 0, IMAGE))
                )
            names = [f"{index:06d}.png" for index in user_indices if level == 0]
            save_images(directory, [np.full_like(IMAGE, 9)] * len(names), names)
        pixel_values = [image.max() for image in load_images(directory)]
        actual = dict(zip(list_frame_indices(directory), pixel_values, strict=True))
    assert actual == dict.fromkeys(new_indices, 1) | dict.fromkeys(user_indices, 9)


@pytest.mark.parametrize("overlay", [False, True])
def test_frames_images_and_masks_are_tagged(overlay):
    source = save_images(Path("in"), [IMAGE])
    options = {"nbi": True, "overlay": overlay, "scale": 1, "enhance": False}
    run(source, ["out/", "image.jpg"], masks="masks", **options)
    expected = Tags(overlay=overlay, simulated_nbi=True)
    assert read_tags(OUTPUT / "000000.png") == read_tags(Path("image.jpg")) == expected
    assert read_tags(Path("masks/000000.png")) == Tags()
