"""Standard input is a recording, unless the user says that it is live."""

import csv
import json
import select
import socket
import threading
import time
from pathlib import Path

import pytest
from live import pipe_to_stdin, redirect_stdin
from support import decode_video, generate_frames, load_images, make_video

from endostream import InputError, run
from stages.encode.stage import EncodeStage
from stages.media.writers.video import VideoWriter

FRAME_COUNT = 30
NO_PROCESSING = {"sr": False, "enhance": False}
pytestmark = pytest.mark.usefixtures("in_scratch")


def write_like_a_transcoder(content, first_frame_encoded):
    """Trickle as a live source would until a frame is encoded, then deliver the rest at once."""
    chunk_size = len(content) // FRAME_COUNT
    offset = 5 * chunk_size
    yield content[:offset]
    while offset < len(content) and not first_frame_encoded.wait(0.1):
        is_pipe_empty = not select.select([0], [], [], 0)[0]
        if is_pipe_empty:
            yield content[offset : offset + chunk_size]
            offset += chunk_size
    yield content[offset:]


@pytest.mark.parametrize(
    ("options", "is_recording"),
    [
        ({}, True),
        ({"config": "live", "keep_all": True}, True),
        ({"config": "live"}, False),
        ({"keep_all": False}, False),
    ],
    ids=str,
)
def test_a_slow_pipe_drops_frames_only_if_it_is_live(monkeypatch, options, is_recording):
    process = EncodeStage.process
    first_frame_encoded = threading.Event()

    def process_slowly(self, frame):
        first_frame_encoded.set()
        time.sleep(0.01)
        process(self, frame)

    monkeypatch.setattr(EncodeStage, "process", process_slowly)
    source = make_video(Path("a.nut"), generate_frames(FRAME_COUNT, noise=9), "rawvideo")
    with pipe_to_stdin(write_like_a_transcoder(source.read_bytes(), first_frame_encoded)):
        report = run("-", "out.mp4", **NO_PROCESSING, **options)
    assert report.frames_in == FRAME_COUNT
    assert (len(decode_video("out.mp4")) == FRAME_COUNT) == is_recording


def test_a_still_recording_is_not_labeled_as_a_frozen_signal():
    source = make_video(Path("a.nut"), generate_frames(1, 160, 120) * FRAME_COUNT, "rawvideo")
    with redirect_stdin(source):
        run("-", "out/", **NO_PROCESSING)
    first_image, *_, last_image = load_images(Path("out"))
    assert (first_image == last_image).all()


def test_truncated_pipe_keeps_its_frames_and_has_status_2():
    source = make_video(Path("a.mkv"), generate_frames(FRAME_COUNT, noise=9), options={"g": "1"})
    content = source.read_bytes()
    with pipe_to_stdin([content[: len(content) // 2]]), pytest.raises(InputError):
        run("-", "out.mp4", csv="out.csv", report="report.json", **NO_PROCESSING)
    report = json.loads(Path("report.json").read_text())
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert "standard input" in report["error"]
    assert 10 <= report["frames_in"] == len(rows) == len(decode_video("out.mp4")) < FRAME_COUNT


@pytest.fixture
def udp_url():
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        yield f"udp://127.0.0.1:{receiver.getsockname()[1]}"


@pytest.mark.parametrize("view", [False, True])
def test_truncated_pipe_has_status_2_without_a_file_output(udp_url, view):
    source = make_video(Path("a.mkv"), generate_frames(FRAME_COUNT, noise=9), options={"g": "1"})
    content = source.read_bytes()
    with pipe_to_stdin([content[: len(content) // 2]]), pytest.raises(InputError, match="cut"):
        run("-", None if view else udp_url, view=view, **NO_PROCESSING)


def test_a_recording_waits_for_a_slow_network_output(monkeypatch, udp_url):
    write = VideoWriter.write

    def write_slowly(self, image, frame):
        time.sleep(0.01)
        write(self, image, frame)

    monkeypatch.setattr(VideoWriter, "write", write_slowly)
    with pipe_to_stdin([make_video(Path("a.mkv"), generate_frames(FRAME_COUNT)).read_bytes()]):
        (output,) = run("-", udp_url, **NO_PROCESSING).outputs
    assert (output.written, output.dropped) == (FRAME_COUNT, 0)


def test_overwriting_the_file_that_is_piped_in_loses_no_frame():
    path = Path("a.nut")
    make_video(
        path, generate_frames(FRAME_COUNT, 320, 240), "rawvideo"
    )  # It exceeds a pipe's buffer.
    path = path.rename("a.mkv")
    with path.open("rb") as file, pipe_to_stdin(iter(lambda: file.read(4096), b"")):
        run("-", path, overwrite=True, record_source=False, **NO_PROCESSING)
    assert len(decode_video(path)) == FRAME_COUNT
