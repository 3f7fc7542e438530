"""A recording as review reads it: its frames' names and times, and its identity."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from pipeline.chain.factories.decode import create_preprocess_stage
from pipeline.chain.plan import PipelinePlan
from stages.core.frame import DEFAULT_RATE, Frame
from stages.core.image import RgbImage
from stages.media.readers.base import Recording
from stages.media.readers.images import ImageSequenceReader
from stages.utils.errors import InputError

SAMPLE_BYTES = 1 << 20
MIN_CAPTURE_RATE = 0.01
MAX_CAPTURE_RATE = 1000


class Study:
    """The facts about a recording that the page, the bands and the exports share."""

    def __init__(self, recording: Recording, plan: PipelinePlan) -> None:
        """Count the frames.

        Raises:
            InputError: The recording has no frames, or the `capture_rate` is implausible.
        """
        capture_rate = plan.settings.capture_rate
        if capture_rate and not MIN_CAPTURE_RATE <= capture_rate <= MAX_CAPTURE_RATE:
            raise InputError(
                f"--capture-rate {capture_rate:g} should be from {MIN_CAPTURE_RATE} to "
                f"{MAX_CAPTURE_RATE} frames a second"
            )
        self.recording = recording
        self.plan = plan
        self.name = get_display_name(recording.path.resolve())
        self.frame_count = recording.count_frames()
        if not self.frame_count:
            raise InputError(f"{recording.path} holds no frames that can be decoded")
        self.has_clock = bool(capture_rate) or not isinstance(recording, ImageSequenceReader)
        """False for images, whose times are only nominal."""
        self.frame_rate = capture_rate or (None if self.has_clock else DEFAULT_RATE)
        """The rate that gives each frame's time, or None if its timestamp does."""

    @cached_property
    def file_names(self) -> list[str] | None:
        """The name of each frame's file, or None if the recording is one container."""
        files = self.recording.list_frame_files()
        return [get_display_name(file) for file in files] if files else None

    @property
    def crop_fractions(self) -> tuple[float, float, float, float]:
        """The crop's (x, y, width, height), as fractions of the size of the uncropped frame."""
        field_of_view = self.plan.source.field_of_view
        if not (field_of_view and (crop := self.plan.crop)):
            return 0, 0, 1, 1
        width, height = field_of_view.size
        return crop[0] / width, crop[1] / height, crop[2] / width, crop[3] / height

    @property
    def clock_description(self) -> str:
        """A sentence that says where the times come from."""
        if not self.has_clock:
            return f"Images have no clock, so times assume {DEFAULT_RATE} frames a second."
        if self.frame_rate:
            return f"Times assume a capture rate of {self.frame_rate:g} frames a second."
        return "Times are the file's timestamps, which in an export may not be the capsule's clock."

    def get_seconds(self, index: int, timestamp_seconds: float | None) -> float | None:
        """Return the time of frame `index`, whose timestamp is `timestamp_seconds`."""
        return round(index / self.frame_rate, 4) if self.frame_rate else timestamp_seconds

    def blank_and_crop(self, frame: Frame) -> RgbImage:
        """Return the source of `frame` as the decode stage leaves it, from any thread.

        Raises:
            InputError: A region to blank or crop does not fit the frame.
        """
        stage = create_preprocess_stage(self.plan)
        stage.stills = True  # This skips the detection of scene cuts.
        stage.process(frame)
        return frame.source


def get_display_name(path: Path) -> str:
    """Return the name of `path`, with `?` for each byte that is not valid UTF-8."""
    return path.name.encode(errors="replace").decode()


def compute_content_key(files: Sequence[Path], sizes: Sequence[int] | None = None) -> str:
    """Hash sizes and content samples, so the key survives moving, copying and renaming.

    Args:
        sizes: The sizes of `files` in bytes, if they are already known.
    """
    sizes = [file.stat().st_size for file in files] if sizes is None else list(sizes)
    digest = hashlib.sha256(str(sizes).encode())
    for index in dict.fromkeys(len(files) * third // 3 for third in range(3)):
        with files[index].open("rb") as content:
            for third in range(3):
                content.seek(sizes[index] * third // 3)
                digest.update(content.read(SAMPLE_BYTES))
    return digest.hexdigest()[:24]
