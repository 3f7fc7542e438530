"""The serializable description of a validated run, which each worker receives."""

from pathlib import Path

from pipeline.chain.plan import PipelinePlan
from pipeline.runtime.pacing import Pace
from stages.draw.renderer import Renderer
from stages.encode.stage import EncodeStage, create_writer
from stages.media.readers.base import Recording
from stages.media.writers.encoder import Encoder
from stages.media.writers.frame_csv import FrameCsvWriter
from stages.media.writers.images import DirectoryWriter
from stages.utils.config import Config
from stages.utils.urls import is_stream


class OutputPaths(Config):
    """The paths and URLs that a run writes."""

    outputs: tuple[str, ...] = ()
    masks: str | None = None
    csv: str | None = None
    report: str | None = None

    def list_files(self) -> list[str]:
        """Return the names that writers open: all but streams and the report."""
        names = (*self.outputs, self.masks, self.csv)
        return [name for name in names if name and not is_stream(name)]

    def encode_stage(
        self, encoder: Encoder, renderer: Renderer, audio_source: Recording | None = None
    ) -> EncodeStage:
        """Return the encode stage for a recording. It creates no file until the first frame."""
        audio = audio_source.audio_file if audio_source else None
        return EncodeStage(
            [
                create_writer(output, encoder, from_zero=True, sound=audio)
                for output in self.outputs
            ],
            DirectoryWriter(Path(self.masks)) if self.masks else None,
            renderer,
            FrameCsvWriter(Path(self.csv)) if self.csv else None,
        )


class Job(Config):
    """A plan with its input, outputs and resume position."""

    plan: PipelinePlan
    input: str | None = None
    """None for a live run, whose source and outputs stay in the supervisor's process."""
    targets: OutputPaths = OutputPaths()
    pace: Pace | None = None
    checkpoint_directory: str | None = None
    resume_index: int | None = None
    is_resumed: bool = False
    """If so, and `resume_index` is None, the interrupted run left no usable checkpoint."""
