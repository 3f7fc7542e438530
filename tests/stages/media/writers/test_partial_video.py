"""Resuming a `VideoWriter`, without the pipeline around it."""

import resource
import stat
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import pytest
from support import decode_video, generate_frames

from stages.core.frame import Frame
from stages.core.rendered_frame import RenderedFrame
from stages.media.writers.encoder import Encoder
from stages.media.writers.progress import VideoStreamParams, WriteProgress
from stages.media.writers.tags import Tags, read_tags
from stages.media.writers.video import VideoWriter
from stages.utils.errors import EndostreamError

IMAGES = generate_frames(20, 48, 32, noise=10) * 10
FRAME_SECONDS = 0.2
pytestmark = pytest.mark.usefixtures("in_scratch")


@dataclass(frozen=True)
class HighProfileEncoder(Encoder):
    """Like NVENC, it has other parameter sets than our x264 and omits the chroma location."""

    @property
    def options(self):
        return super().options | {"x264-params": "cabac=1:8x8dct=1:ref=3:chromaloc=0"}


def write_frames(path, start, stop, encoder=None, on_frame=lambda index: None):
    """Write frames `start` to `stop` - 1, after the first `start` frames that are in `path`."""
    with closing(VideoWriter(path, encoder or Encoder())) as writer:
        if start:
            stream_params = VideoStreamParams((48, 32), 0, FRAME_SECONDS, (1, 1))
            progress = WriteProgress(start, start - 1, stream_params)
            assert writer.has_persisted(progress)
            writer.resume_after(progress)
        for index in range(start, stop):
            frame = Frame(
                index, index * FRAME_SECONDS, IMAGES[index], duration_seconds=FRAME_SECONDS
            )
            writer.write(IMAGES[index], RenderedFrame.from_source(frame))
            on_frame(index)


def assert_frames_are_intact(frames, first_index, stop_index):
    assert len(frames) == stop_index - first_index
    for index, frame in enumerate(frames, first_index):
        expected = av.VideoFrame.from_ndarray(IMAGES[index]).to_ndarray(format="yuv420p")
        assert np.abs(frame.to_ndarray().astype(int) - expected).mean() < 2, index


def list_names():
    return sorted(map(str, Path().iterdir()))


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.ts"])
@pytest.mark.parametrize(
    "encoders",
    [
        (HighProfileEncoder(), Encoder(), HighProfileEncoder()),
        (Encoder(), HighProfileEncoder(), Encoder()),
        (Encoder(), Encoder(quantiser=8), Encoder(quantiser=8)),
    ],
    ids=["high-baseline-high", "baseline-high-baseline", "quantiser"],
)
def test_resuming_with_other_parameter_sets_keeps_every_frame_decodable(name, encoders):
    path = Path(name)
    write_frames(path, 0, 20, encoders[0])
    write_frames(path, 10, 80, encoders[1])
    write_frames(path, 70, 130, encoders[2])

    frames = decode_video(path)
    assert_frames_are_intact(frames, 0, 130)
    assert {frame.chroma_location for frame in frames} == {2}
    assert read_tags(path) == Tags()
    with av.open(path) as container:
        stream = container.streams.video[0]
        if path.suffix in (".mp4", ".mov"):
            assert stream.codec_context.codec_tag == "avc3"
        # A player that seeks starts a decoder at any keyframe.
        packets = [packet for packet in container.demux(stream) if packet.size]
        for keyframe_index in (120, 10, 70, 0, 60):
            stream.codec_context.flush_buffers()
            following = [*packets[keyframe_index : keyframe_index + 5], None]
            frames = [frame for packet in following for frame in stream.decode(packet)]
            assert_frames_are_intact(frames, keyframe_index, keyframe_index + 5)


def test_resuming_with_the_same_encoder_keeps_avc1_and_the_permissions():
    path = Path("a.mp4")
    write_frames(path, 0, 20)
    path.chmod(0o600)
    write_frames(path, 10, 30)
    with av.open(path) as container:
        assert container.streams.video[0].codec_context.codec_tag == "avc1"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("free_fraction", [0, 0.5, 0.9])
def test_resuming_on_a_disk_that_is_still_full_leaves_the_video_unchanged(name, free_fraction):
    path = Path(name)
    write_frames(path, 0, 60)
    content = path.read_bytes()
    with (
        limit_file_size(int(len(content) * free_fraction)),
        pytest.raises(EndostreamError, match=f"cannot write {name}"),
    ):
        write_frames(path, 20, 100)
    assert list_names() == [name]
    assert path.read_bytes() == content

    write_frames(path, 20, 100)
    assert list_names() == [name]
    assert_frames_are_intact(decode_video(path), 0, 100)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_the_video_never_shrinks_while_it_is_resumed(name):
    path = Path(name)
    write_frames(path, 0, 60)
    frame_counts = []

    def count_frames(index):
        if index % 5 == 0:
            with av.open(path) as container:
                frame_counts.append(sum(packet.size > 0 for packet in container.demux()))

    write_frames(path, 20, 120, on_frame=count_frames)
    assert frame_counts == sorted(frame_counts)
    assert frame_counts[0] == 60
    assert frame_counts[-1] > 100


@pytest.mark.parametrize("visible_frame_count", [None, 0, 10])
def test_a_longer_hidden_file_from_a_killed_run_is_recovered(visible_frame_count):
    path = Path("a.mp4")
    write_frames(path, 0, 60)
    path.rename(".earlier.a.mp4")
    if visible_frame_count is not None:
        path.touch()
        write_frames(path, 0, visible_frame_count)
    write_frames(path, 50, 70)
    assert list_names() == ["a.mp4"]
    assert_frames_are_intact(decode_video(path), 0, 70)
