"""Running the pipeline from any frame index of a recording."""

from collections.abc import Iterator
from itertools import chain

from pipeline.chain.builder import build_stages
from pipeline.chain.factories.enhance import build_branch_parts
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.view_branch import retain_frame
from pipeline.config.stage_registry import ALL_STAGES
from stages.backends.step_runner import StepRunner
from stages.core.frame import Frame
from stages.core.stage import run_stages
from stages.media.readers.base import Recording

WARMUP_FRAMES = 2
PREROLL_FRAMES = WARMUP_FRAMES + 1  # The extra frame makes the first step back a cache hit.


class SeekingReader:
    """Decodes sequentially where possible, and seeks where that is faster."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.frames: Iterator[Frame] = iter(())
        self.next_frame: Frame | None = None
        self.position: int | None = None
        """Every frame from this index up to `next_frame` is corrupt. None if it is unknown."""

    def move_to(self, index: int) -> None:
        position = self.position
        self.position = None  # It stays unknown if decoding raises.
        if position is None or not self.recording.get_seek_index(index) <= position <= index:
            self.frames = self.recording.read_frames(index, damage=[])
            self.next_frame = next(self.frames, None)
        while self.next_frame and self.next_frame.index < index:
            self.next_frame = next(self.frames, None)
        self.position = index
        if self.next_frame:
            self.next_frame.reset = True

    def read_frame(self, max_index: int) -> Frame | None:
        """Return the next intact frame, or None if there is none up to `max_index`."""
        if (frame := self.next_frame) is None or frame.index > max_index:
            return None
        self.position = None
        self.next_frame = next(self.frames, None)
        self.position = frame.index + 1
        return frame

    def peek_frame(self, index: int) -> Frame | None:
        """Return frame `index`, or None if it is corrupt. `read_frame` still yields every frame."""
        frame = self.next_frame
        decoded_frames = []
        while frame and frame.index < index:
            if frame := next(self.frames, None):
                decoded_frames.append(frame)
        self.frames = chain(decoded_frames, self.frames)
        return frame if frame and frame.index == index else None


def get_preroll_start(index: int) -> int:
    """Return the index at which processing starts after a jump to frame `index`."""
    return max(0, index - PREROLL_FRAMES)


class Cursor:
    """Processes one frame per call, so that the caller never blocks for long."""

    def __init__(self, recording: Recording, plan: PipelinePlan, models: ModelStore) -> None:
        """`plan` has a view branch. The stages end where that starts."""
        self.reader = SeekingReader(recording)
        self.stages = [
            *build_stages(plan, models, ALL_STAGES[: ALL_STAGES.index("enhance")]),
            StepRunner(build_branch_parts(plan, models, applies_enhancement=False), plan.backend),
        ]
        self.last_frame: Frame | None = None
        self.first_warm_index = 0

    def is_near(self, index: int) -> bool:
        """Return whether it reaches `index` with warm state at no more cost than a seek."""
        return (
            self.reader.position is not None
            and index - PREROLL_FRAMES <= self.reader.position <= index
        )

    def restart_at(self, reader: SeekingReader) -> None:
        """Continue with `reader`, whose last call, other than `peek_frame`, was `move_to`."""
        self.reader = reader
        self.first_warm_index = reader.position + WARMUP_FRAMES if reader.position else 0

    def advance_toward(self, index: int) -> dict[int, Frame | None]:
        """Process one frame toward `index`.

        Returns:
            The result of `retain_frame` by its index, nothing during warm-up, or `{index: None}`
            if that frame is corrupt.
        """
        if not self.is_near(index):
            self.reader.move_to(get_preroll_start(index))
            self.restart_at(self.reader)
        if not (frame := self.reader.read_frame(index)):
            return {index: None}
        self.last_frame = retain_frame(run_stages(self.stages, frame), self.last_frame)
        return {frame.index: self.last_frame} if frame.index >= self.first_warm_index else {}
