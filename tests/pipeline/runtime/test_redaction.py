"""No stored report names its input."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from live import redirect_stdin
from support import generate_frames, make_video, save_images

from endostream import EndostreamError, InputError, run
from pipeline.config.settings import Settings
from pipeline.runtime.job import OutputPaths
from pipeline.runtime.redaction import PathRedactor

PLAIN = {"sr": False, "enhance": False}
pytestmark = pytest.mark.usefixtures("in_scratch")


def read_report():
    text = Path("report.json").read_text()
    assert "CANARY" not in text
    return json.loads(text)


@pytest.mark.parametrize("play", [False, True])
def test_a_truncated_input_is_not_named(play):
    Path("CANARY ward").mkdir()
    source = make_video(
        Path("CANARY ward/CANARY.avi"), generate_frames(12, noise=9), "mjpeg", "yuvj420p"
    )
    source.write_bytes(source.read_bytes()[:-3000])
    table = source.absolute().with_name("table.csv")
    with pytest.raises(InputError, match="CANARY"):
        run(f"./{source}", "CANARY_out.mp4", csv=table, report="report.json", play=play, **PLAIN)
    assert read_report()["error"].startswith("the input is truncated or damaged after")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a redirected file")
def test_an_output_next_to_a_redirected_input_is_stored_without_its_directory():
    directory = Path("CANARY").absolute()
    directory.mkdir()
    with redirect_stdin(make_video(directory / "in.mkv", generate_frames(2))):
        run("-", directory / "out.mp4", report="report.json", **PLAIN)
    assert read_report()["outputs"][0]["name"] == "out.mp4"


def test_an_output_is_stored_without_a_directory_that_the_input_spells_differently(clip):
    for name in ("CANARY", "other"):
        Path(name).mkdir()
    clip.rename("CANARY/in.mp4")
    run("other/../CANARY/in.mp4", "CANARY/out.mp4", report="report.json", play=True, **PLAIN)
    assert read_report()["outputs"][0]["name"] == "out.mp4"


def test_a_file_in_an_input_directory_is_not_named():
    source = save_images(Path("CANARY"), generate_frames(2), ["CANARY_1.png", "CANARY_2.png"])
    save_images(source, [generate_frames(1)[0][..., 0].astype("float32")], ["CANARY_3.tif"])
    with pytest.raises(InputError, match="CANARY_3"):
        run(source.absolute(), report="report.json", **PLAIN)
    assert read_report()["error"].startswith("the input has 32-bit samples")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("play", [False, True])
def test_an_output_named_after_the_input_is_not_named(clip, play):
    source = clip.rename("CANARY.mp4")
    Path("CANARY-2.ts").symlink_to("/dev/full")
    with pytest.raises(EndostreamError, match="No space left"):
        run(source, "CANARY-2.ts", report="report.json", overwrite=True, play=play, **PLAIN)
    assert read_report()["error"] == "cannot write output 1: No space left on device"


@pytest.mark.parametrize("name", ["frames", "12", "a"])
def test_a_name_that_is_a_word_of_the_message_is_replaced_once(name):
    redactor = PathRedactor([Path(name)], OutputPaths(), Settings())
    text = "has damage that cost it frames 12 to 14, and is truncated after 12 frames"
    assert redactor.redact_message(f"{name} {text}") == f"the input {text}"


@given(st.text(" '\"\\.:@é\n\udcff[$1", max_size=4), st.text(" '\"\\.:@é\n\udcff[$1", max_size=4))
def test_no_spelling_of_a_name_survives(prefix, suffix):
    directory = Path(f"{prefix}CANARY{suffix}")
    path = directory / f"{suffix}CANARY{prefix}.png"
    redactor = PathRedactor([directory, path], OutputPaths(), Settings())
    for message in (
        f"{directory} ends before frame 3",
        f"cannot read {path.absolute()}: no reason",
        f"{path.name} is not an image",
        f"cannot write {directory.absolute() / '.hidden'}: no reason",
        str(FileNotFoundError(2, "No such file", f"file:{path}")),
    ):
        assert "CANARY" not in redactor.redact_message(message)
