"""Base classes and errors for readers of recorded input."""

import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

from stages.core.frame import Frame
from stages.core.image import RgbImage
from stages.media.readers.container import VideoFile
from stages.media.readers.interlace.decombing import CombingNotice
from stages.utils.errors import InputError

FrameRange = tuple[int, int | None]
"""The first and last frame index, inclusive. The last is None if the recording's end is lost."""
MAX_LISTED_RANGES = 8


class TruncatedError(Exception):
    """The recording ends prematurely. The argument, if any, is the expected last frame index."""


class Recording(ABC):
    """Indexed frames. Corruption leaves a gap in the indices, and never shifts them."""

    expected_frames: int | None
    """An estimate for progress display only, because headers can be wrong."""
    audio_file: VideoFile | None = None
    """The file, if it has an audio track."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path]
        self.combing_notice = CombingNotice()

    @abstractmethod
    def count_frames(self) -> int:
        """Return the frame count, including corrupt frames. This may read the entire file."""

    @abstractmethod
    def sample_images(self, count: int) -> list[RgbImage]:
        """Return up to `count` cheaply decoded images, spread over the recording."""

    @abstractmethod
    def _read_intact_frames(self, first: int) -> Generator[Frame]:
        """Yield the intact frames from index `first` on."""

    def list_frame_files(self) -> list[Path] | None:
        """Return the file that holds each frame, or None if the recording is one container."""
        return None

    def create_approximate_reader(self) -> Self:
        """Return a faster reader of the same frames, for statistics and thumbnails.

        Its colors can be a level or two off, it leaves unflagged combing in, and `Frame.reset`
        is not reliable.
        """
        return self

    def get_seek_index(self, index: int) -> int:
        """Return the index at which decoding must start in order to reach frame `index`."""
        return index

    def get_range_start(self, index: int) -> int:
        """Return the first frame that is decoded from the same keyframe as frame `index`."""
        seek_index = self.get_seek_index(index)
        # Reading a keyframe itself starts at the one before it, as deinterlacing needs that.
        return min(index, seek_index + 1) if seek_index else 0

    def read_frames(
        self, first: int = 0, last: int | None = None, damage: list[FrameRange] | None = None
    ) -> Iterator[Frame]:
        """Yield the intact frames from index `first` to `last`, inclusive.

        Args:
            first: The index of the first frame.
            last: The index of the last frame, or None for the end of the recording.
            damage: A list to which each range of lost frames is appended.

        Raises:
            InputError: A frame is lost and `damage` is None, or there is no frame from `first` on.
        """

        def report_lost_range(frame_range: FrameRange) -> None:
            if damage is None:
                raise InputError(format_lost_frames(self.path, [frame_range]))
            damage.append(frame_range)

        expected_index = first
        start_seconds = time.perf_counter()
        try:
            with closing(self._read_intact_frames(first)) as frames:
                for frame in frames:
                    if frame.index > expected_index:
                        report_lost_range(
                            (
                                expected_index,
                                frame.index - 1 if last is None else min(frame.index - 1, last),
                            )
                        )
                        frame.reset = True
                    if last is not None and frame.index > last:
                        return
                    frame.arrival_seconds = start_seconds
                    expected_index = frame.index + 1
                    frame.telemetry.spans.append(("decode", start_seconds, time.perf_counter()))
                    yield frame
                    if last is not None and expected_index > last:
                        return
                    start_seconds = time.perf_counter()
        except TruncatedError as error:
            end_index = error.args[0] if error.args else None
            report_lost_range(
                (
                    expected_index,
                    end_index if end_index is None or last is None else min(end_index, last),
                )
            )
            return
        if expected_index == first:
            message = (
                f"ends before frame {first}" if first else "holds no frames that can be decoded"
            )
            raise InputError(f"{self.path} {message}")


class RandomAccessReader(Recording):
    """A recording whose frames can be decoded independently."""

    expected_frames: int

    @abstractmethod
    def _read_frame(self, index: int) -> Frame:
        """Return frame `index`. Raise CorruptImageError if it is corrupt."""

    def count_frames(self) -> int:
        return self.expected_frames

    def sample_images(self, count: int) -> list[RgbImage]:
        images = []
        for index in sorted(
            {self.count_frames() * sample_index // count for sample_index in range(count)}
        ):
            with suppress(InputError):  # The error is reported when `read_frames` reaches it.
                images.append(self._read_frame(index).source)
        return images

    def _read_intact_frames(self, first: int) -> Generator[Frame]:
        frame = None
        for index in range(first, self.count_frames()):
            try:
                frame = self._read_frame(index)
                yield frame
            except CorruptImageError:
                if self.count_frames() == 1:
                    raise
                frame = None
        if frame is None and first < self.count_frames():
            raise TruncatedError(self.count_frames() - 1)


class FramesLostError(InputError):
    """Some frames were lost. All the others have been processed."""


class CorruptImageError(InputError):
    """One image is corrupt."""


def format_lost_frames(path: Path | str, damage: list[FrameRange]) -> str:
    """Describe the lost frame ranges in `damage`, which must not be empty."""
    final_start, final_end = damage[-1]
    is_truncated = final_end is None
    gaps = damage[:-1] if is_truncated else damage
    clauses = []
    if gaps:
        listed_gaps = gaps[:MAX_LISTED_RANGES]
        labels = [
            str(first) if first == last else f"{first} to {last}" for first, last in listed_gaps
        ]
        omitted_count = len(gaps) - len(listed_gaps)
        suffix = f" and {omitted_count} more stretches" if omitted_count else ""
        clauses.append(f"has damage that cost it frames {', '.join(labels)}{suffix}")
    if is_truncated:
        clauses.append(f"is truncated or damaged after {final_start} frames")
    return f"{path} {', and '.join(clauses)}"
