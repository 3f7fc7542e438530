"""Seeded nonsense ends in a clear error or a right result: never a traceback or a hang."""

import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from dicom import save_frames, wrap_video
from pydicom import uid
from support import generate_frames, make_video

import stages
from endostream import EndostreamError, InputError
from pipeline.config.settings import load_settings
from pipeline.messaging import protocol
from pipeline.review.bookmark import Bookmark, BookmarkEdit
from pipeline.review.bookmarks import Bookmarks
from stages.core.frame import Frame
from stages.data.manifest import read_index
from stages.media.readers.factory import open_recording
from stages.metrics.niqe import Niqe
from stages.nbi.profile import Profile
from stages.sr.registry import load_sr
from stages.training.nbi.chart import read_patch_colors, read_spectra
from stages.trust.calibration_file import load_calibration

SHIPPED = Path(stages.__file__).parent
FRAMES = generate_frames(20, 96, 80, noise=9)
# Far above normal use: these limits only detect unbounded time or memory.
MAX_SECONDS = 120
MAX_BYTES = 1 << 30
pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture(autouse=True)
def _limit_resources():
    start = time.monotonic()
    memory = psutil.Process().memory_info().rss
    yield
    assert time.monotonic() - start < MAX_SECONDS
    assert psutil.Process().memory_info().rss - memory < MAX_BYTES


def generate_corruptions(content, count, max_offset=None):
    """Yield `content` truncated, with a few bytes changed, or replaced by random bytes."""
    rng = np.random.default_rng(len(content))
    for index in range(count):
        corrupted = np.frombuffer(content, np.uint8).copy()
        offsets = rng.integers(
            min(len(content), max_offset or len(content)), size=rng.integers(1, 4)
        )
        corrupted[offsets] = rng.choice([*b'0123456789-.,e[]"\0\xff', *rng.bytes(4)], len(offsets))
        variants = [content[: offsets[0]], *2 * [corrupted.tobytes()], rng.bytes(index)]
        yield variants[index % len(variants)]


RECORDINGS = {
    "mp4": lambda: make_video(Path("a.mp4"), FRAMES, container={"movflags": "faststart"}),
    "mkv": lambda: make_video(Path("a.mkv"), FRAMES),
    "ts": lambda: make_video(Path("a.ts"), FRAMES),
    "mpg": lambda: make_video(Path("a.mpg"), FRAMES, "mpeg2video"),
    "avi": lambda: make_video(Path("a.avi"), FRAMES, "mpeg4"),
    "wmv": lambda: make_video(Path("a.wmv"), FRAMES, "wmv2"),
    "raw DICOM": lambda: save_frames(Path("a"), FRAMES[:3]),
    "JPEG DICOM": lambda: save_frames(Path("a"), FRAMES[:3], uid.JPEGBaseline8Bit),
    "video DICOM": lambda: wrap_video(Path("a"), make_video(Path("b.ts"), FRAMES), 3),
}


@pytest.mark.parametrize("kind", RECORDINGS)
def test_corrupt_recordings_decode_or_raise_input_error(kind):
    content = (path := RECORDINGS[kind]()).read_bytes()
    expected_frames = {frame.index: frame.source for frame in open_recording(path).read_frames()}
    for corrupted in (
        *generate_corruptions(content, 40),
        *generate_corruptions(content, 60, max_offset=900),
    ):
        path.write_bytes(corrupted)
        with suppress(InputError):
            recording = open_recording(path)
            recording.sample_images(3), recording.count_frames()
            decoded_frames = list(recording.read_frames(damage=[]))
            if content.startswith(corrupted):  # Only the truncated frame can be wrong.
                assert all(
                    np.array_equal(frame.source, expected_frames[frame.index])
                    for frame in decoded_frames[:-1]
                )


def save_bookmarks(path):
    Bookmarks([Path(__file__)], path).edit_bookmark(Bookmark(frame=1), BookmarkEdit(note="a"))
    return path.read_bytes()


SETTINGS = b'scale = 2\ncrop = [1, 2, 30, 40]\nblank = ["1,2,3,4"]\nworkers = "auto"\nlast = 9\n'
FILES = {
    "settings": (lambda _: SETTINGS, load_settings),
    "calibration": ("trust/realtime.calibration.safetensors", load_calibration),
    "calibration 1": ("trust/realtime-0.1.calibration.safetensors", load_calibration),
    "weights": ("sr/uncapstsr.safetensors", load_sr),
    "profile": ("nbi/srgb.safetensors", Profile.load),
    "endoqm": ("metrics/endoqm.safetensors", lambda path: Niqe.load(path)(FRAMES[0])),
    "index": (lambda _: b"path,group,split\nf,a,train\nf,b,test\n", read_index),
    "chart": (
        lambda _: b"R,G,B\n" + b"".join(b"%d,9,9\n" % (99 - n) for n in range(24)),
        lambda path: read_patch_colors(path, None),
    ),
    "spectrum": (
        lambda _: b"nm;power\n400;1,5\n550;2\n700;3\n",
        lambda path: read_spectra(path, 1),
    ),
    "bookmarks": (save_bookmarks, lambda path: Bookmarks([Path(__file__)], path)),
}


@pytest.mark.parametrize("kind", FILES)
def test_corrupt_files_load_or_raise_input_error(kind):
    (write_file, read_file) = FILES[kind]
    path = Path("f")
    content = (
        (SHIPPED / write_file).read_bytes() if isinstance(write_file, str) else write_file(path)
    )
    path.write_bytes(content)
    read_file(path)
    rejected_count = 0
    for corrupted in generate_corruptions(content, 200, max_offset=2500):
        path.write_bytes(corrupted)
        try:
            read_file(path)
        except InputError:
            rejected_count += 1
    assert rejected_count > 50


def test_corrupt_wire_messages_parse_or_are_rejected():
    header, _ = protocol.serialize_frame(Frame(0, 0, FRAMES[0]))
    for message in (
        header,
        protocol.Credit(8),
        protocol.WorkerFinished(3),
        protocol.Request({}, True, header.fields, header.arrays),
    ):
        for corrupted in generate_corruptions(protocol.pack_header(message), 200):
            with suppress(EndostreamError):
                assert isinstance(protocol.unpack_header(corrupted), protocol.Message)
