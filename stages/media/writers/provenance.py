"""Recognizing the video files of release 0.1.0, which have no metadata tags, by their encoding."""

from contextlib import suppress
from pathlib import Path

from stages.media.colorspace import BT709
from stages.media.readers.container import VideoFile
from stages.utils.errors import InputError

MAX_START_SECONDS = 1  # A source recording starts at 0, and the ffmpeg program's MPEG-TS at 1.4 s.


def has_output_encoding(path: Path) -> bool:
    """Return whether `path` is H.264 with BT.709 primaries and no B-frames, as every output is."""
    if not path.is_file():
        return False
    with suppress(InputError), VideoFile(path).open() as video:
        codec = video.stream.codec_context
        is_bt709 = codec.color_primaries == BT709 and codec.color_trc == BT709
        return codec.name == "h264" and is_bt709 and not codec.has_b_frames
    return False


def has_source_recording_layout(path: Path) -> bool:
    """Return whether `path` has one stream, which is video and starts at time 0."""
    with suppress(InputError), VideoFile(path).open() as video:
        start_seconds = (video.stream.start_time or 0) * video.time_base_seconds
        return len(video.container.streams) == 1 and start_seconds < MAX_START_SECONDS
    return False
