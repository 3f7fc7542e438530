"""The source that the first worker reads, and the sink that the last worker writes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from pipeline.chain.decoder_probe import create_nvdec_accelerator
from pipeline.config.settings import Settings
from pipeline.runtime.job import Job
from pipeline.runtime.pacing import Pace, pace_frames
from stages.core.frame import Frame
from stages.encode.stage import EncodeStage
from stages.media.readers.base import FrameRange
from stages.media.readers.factory import open_recording


@dataclass(frozen=True)
class SourceContext:
    """What the first worker provides to its `FrameSource`."""

    first_index: int
    """The index of the first frame to read, which is later when a run is resumed."""
    corrupt_ranges: list[FrameRange]
    """The source appends the ranges that it cannot decode. Checkpoints and the report hold them."""
    is_stop_requested: Callable[[], bool]
    """For a source that can block between frames."""
    wait_until_drained: Callable[[], None]
    """Blocks until all frames read so far are delivered and `Observer.on_warm` has returned."""


class FrameSource(Protocol):
    """The input of a run."""

    def read_frames(self, context: SourceContext) -> Iterator[Frame]:
        """Open the input and return its frames. Called once, in the first worker."""


class FrameSink(Protocol):
    """The outputs of a run."""

    def create_encode_stage(self, thread_count: int) -> EncodeStage:
        """Return the stage that writes the frames. Called once, in the last worker.

        `thread_count` is the video encoder's thread budget; 0 lets the encoder choose.
        """


@dataclass(frozen=True)
class Endpoints:
    source: FrameSource
    sink: FrameSink


@dataclass(frozen=True)
class RecordingSource:
    """Reads a video file, a DICOM file or a directory of images."""

    path: Path
    settings: Settings
    gpu_index: int

    def read_frames(self, context: SourceContext) -> Iterator[Frame]:
        settings = self.settings
        accelerator = None
        if settings.decoder == "nvdec":
            accelerator = create_nvdec_accelerator(self.gpu_index)
        recording = open_recording(
            self.path, accelerator, settings.deinterlace, pattern=settings.pattern
        )
        return recording.read_frames(context.first_index, settings.last, context.corrupt_ranges)


@dataclass(frozen=True)
class PacedSource:
    """Delivers the frames of another source on a benchmark's schedule."""

    source: FrameSource
    pace: Pace

    def read_frames(self, context: SourceContext) -> Iterator[Frame]:
        return pace_frames(self.source.read_frames(context), self.pace, context.wait_until_drained)


@dataclass(frozen=True)
class FileSink:
    """Writes the videos, images, masks and CSV that `job.targets` names."""

    job: Job

    def create_encode_stage(self, thread_count: int) -> EncodeStage:
        job = self.job
        plan = job.plan
        encoder = replace(plan.encoder, threads=thread_count)
        audio_source = None
        if job.input and plan.settings.audio:
            audio_source = open_recording(Path(job.input), pattern=plan.settings.pattern)
        encode = job.targets.encode_stage(encoder, plan.create_renderer(), audio_source)
        if job.is_resumed and job.resume_index is None:
            encode.restart_output()
        return encode


def create_file_endpoints(job: Job) -> Endpoints:
    """Return the endpoints for the recording `job.input`. They open no file until they are used."""
    assert job.input
    gpu_index = job.plan.backend.device.index or 0
    source: FrameSource = RecordingSource(Path(job.input), job.plan.settings, gpu_index)
    if job.pace:
        source = PacedSource(source, job.pace)
    return Endpoints(source, FileSink(job))
