"""The part of a video that an interrupted run left. Containers cannot be appended to."""

import math
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

import av

from stages.media.readers.container import Packet, VideoFile
from stages.media.readers.packet_loss import Discontinuity
from stages.utils.errors import InputError

# Seconds of video after which a muxed packet has certainly reached the file.
FLUSH_SECONDS = 5


class PartialVideo:
    """A resumed run writes a hidden copy, which replaces the video only once it is the longer.

    So the video stays playable, under its own name, through a full disk or another interruption.
    """

    def __init__(self, output: Path) -> None:
        self.output = output.resolve()
        self.temporary_path = self.output.with_name(f".earlier.{self.output.name}")
        self._is_copying = False
        self._missing_frame_count = 0
        """How many more frames the copy needs, to hold all of the video's."""
        self._replace_after_seconds = 0.0

    @property
    def frame_count(self) -> int:
        """The complete frames in the video, or in a longer hidden file that a killed run left."""
        return max(self._frame_counts.values())

    def begin_copy(self) -> Path:
        """Return the path to write the copy to. `read_packets` works from now on."""
        self._missing_frame_count = self.frame_count
        self._keep_longer_file()
        self.temporary_path.touch()
        with suppress(OSError):  # FAT and some network file systems have no modes.
            shutil.copymode(self.output, self.temporary_path)
        self._is_copying = True
        return self.temporary_path

    def record_frame(self, seconds: float) -> None:
        """Count a frame muxed with this timestamp, and replace the video once that is safe."""
        if not self._is_copying:
            return
        if self._missing_frame_count:
            self._missing_frame_count -= 1
            self._replace_after_seconds = seconds + FLUSH_SECONDS
        elif seconds > self._replace_after_seconds:
            self._replace_after_seconds = math.inf
            # Windows cannot rename an open file; there, `finish_copy` does it.
            with suppress(PermissionError):
                self.temporary_path.replace(self.output)
                self._is_copying = False

    def finish_copy(self) -> None:
        """Keep the longer of the video and the copy, which must be closed. Delete the other."""
        if self._is_copying:
            self._is_copying = False
            self._frame_counts[self.temporary_path] = _count_complete_frames(self.temporary_path)
            self._keep_longer_file()

    def read_codec_tag(self) -> str:
        """Return the video's four-character code, such as `avc1`."""
        with VideoFile(self.output).open() as video:
            return video.stream.codec_context.codec_tag

    def read_packets(self, count: int) -> Iterator[tuple[float, float, Packet]]:
        """Yield `(seconds, duration_seconds, packet)` for the first `count` frames.

        The packets are in Annex B format, as the encoder produces them.
        """
        with VideoFile(self.output).open() as video:
            to_annex_b = av.BitStreamFilterContext("h264_mp4toannexb", video.stream)
            first_pts = None
            for packet in islice(video.container.demux(video.stream), count):
                if first_pts is None:
                    first_pts = packet.pts
                seconds = ((packet.pts or 0) - (first_pts or 0)) * video.time_base_seconds
                duration_seconds = (packet.duration or 0) * video.time_base_seconds
                for annex_b_packet in to_annex_b.filter(packet):
                    yield seconds, duration_seconds, annex_b_packet

    def discard_copy(self) -> None:
        self.temporary_path.unlink(missing_ok=True)

    @cached_property
    def _frame_counts(self) -> dict[Path, int]:
        return {path: _count_complete_frames(path) for path in (self.temporary_path, self.output)}

    def _keep_longer_file(self) -> None:
        counts = self._frame_counts
        if counts[self.temporary_path] >= max(1, counts[self.output]):
            self.temporary_path.replace(self.output)
            counts[self.output] = counts[self.temporary_path]
        self.discard_copy()


def _count_complete_frames(path: Path) -> int:
    """Count the leading intact frames. The file's last is excluded, as it may be truncated."""
    count = 0
    with suppress(InputError), VideoFile(path).open() as video:
        for packet in video.read_packets():
            if isinstance(packet, Discontinuity) or packet.is_corrupt:
                return count
            count += 1
    return max(0, count - 1)
