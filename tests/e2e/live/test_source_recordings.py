"""`overwrite` replaces the source recordings of its own output, and never an input."""

import os
import shutil
from pathlib import Path

import pytest
from live import pipe_to_stdin, redirect_stdin
from support import decode_video, generate_frames, make_video

from endostream import InputError, run

NO_PROCESSING = {"sr": False, "enhance": False}
pytestmark = pytest.mark.usefixtures("in_scratch")


def record_source(output, frame_count=5, codec="libx264", pixel_format="yuv420p", **options):
    # FFmpeg cannot detect the format of a very small MPEG-TS file.
    frames = generate_frames(frame_count, 96, 80, noise=20)
    source = make_video(Path("input.nut"), frames, codec, pixel_format)
    with redirect_stdin(source):
        run("-", output, **NO_PROCESSING, **options)
    source.unlink()


def read_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.name != "input.nut"}


def test_a_redirected_source_recording_is_not_modified():
    record_source("y.mp4")
    shutil.copy("y.source.ts", "y.source-2.ts")
    os.link("y.source-2.ts", "link")
    contents = read_files()
    for name in ("y.source.ts", "link"):
        with redirect_stdin(name), pytest.raises(InputError, match="would overwrite the input"):
            run("-", "y.mp4", overwrite=True)
    assert read_files() == contents


def test_a_live_capture_is_not_replaced_by_a_pipe_that_could_be_reading_it():
    record_source("y.mp4", config="live")
    contents = read_files()
    with pipe_to_stdin([contents["y.source.ts"]]), pytest.raises(InputError, match="piped into"):
        run("-", "y.mp4", overwrite=True)
    assert read_files() == contents


@pytest.mark.parametrize(
    ("codec", "pixel_format", "suffix"),
    [("libx264", "yuv420p", "ts"), ("mjpeg", "yuvj420p", "mkv"), ("rawvideo", "bgra", "nut")],
)
def test_only_the_same_output_replaces_a_source_recording(codec, pixel_format, suffix):
    record_source("case.mp4", 5, codec, pixel_format)
    contents = read_files()
    with pytest.raises(InputError, match=rf"case\.source\.{suffix} .* another output \(\.mp4\)"):
        record_source("case.mkv", overwrite=True)
    assert read_files() == contents

    record_source("case.mp4", 3, overwrite=True)
    assert sorted(read_files()) == ["case.mp4", "case.source.ts"]
    assert len(decode_video("case.source.ts")) == 3


@pytest.mark.parametrize("name", ["case.source.ts", "case.source-2.ts", "case.source.mkv"])
def test_a_users_file_named_as_a_source_recording_is_refused(name):
    record_source("case.mp4", record_source=False)
    make_video(Path(name), generate_frames(12))
    contents = read_files()
    with pytest.raises(InputError, match=f"{name} already exists and is not known"):
        record_source("case.mp4", overwrite=True)
    assert read_files() == contents


def test_an_output_cannot_take_a_source_recordings_name():
    with pytest.raises(InputError, match=r"case\.source-2\.ts is named for two outputs"):
        record_source(["case.mp4", "case.source-2.ts"])


def test_source_recordings_of_release_0_1_0_are_replaced_with_their_output():
    def tag_as_bt709(stream):
        stream.codec_context.color_primaries = 1
        stream.codec_context.color_trc = 1

    make_video(Path("case.mp4"), generate_frames(2), options={"bf": "0"}, prepare=tag_as_bt709)
    make_video(Path("case.source.ts"), generate_frames(12))
    make_video(Path("case.source-2.ts"), generate_frames(12))
    for path in Path().iterdir():
        os.utime(path, (1e9, 1e9))
    with pytest.raises(InputError, match=r"not known to be the source recording of case\.mkv"):
        record_source("case.mkv", overwrite=True)
    record_source("case.mp4", overwrite=True)
    assert sorted(read_files()) == ["case.mp4", "case.source.ts"]
    assert len(decode_video("case.source.ts")) == 5
