"""The stages' state at some recent frames, from which a run can be resumed."""

import io
import pickle
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from stages.core.frame import Frame
from stages.core.stage import Stage, StageState
from stages.utils.errors import InputError
from stages.utils.files import write_atomic

RETAINED_CHECKPOINT_COUNT = 3
# The checkpoint interval is 5% of the elapsed time, clamped to [1, 30] seconds.
INTERVAL_FRACTION = 0.05
MIN_INTERVAL_SECONDS = 1
MAX_INTERVAL_SECONDS = 30
# The muxer flushes one-second fragments, so checkpoints must be further apart than that in pts.
MIN_PTS_INTERVAL_SECONDS = 1.1


class CheckpointStore:
    """A directory of checkpoints. Each worker writes one part: `<frame>.<rank>.<workers>.state`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def list_complete(self) -> list[int]:
        """Return the frame indices of the checkpoints that have every part, newest first."""
        part_counts: Counter[tuple[int, int]] = Counter()
        for path in self.list_files():
            fields = path.name.split(".")
            part_counts[int(fields[0]), int(fields[2])] += 1
        indices = {
            index
            for (index, worker_count), part_count in part_counts.items()
            if part_count == worker_count
        }
        return sorted(indices, reverse=True)

    def write(self, index: int, rank: int, worker_count: int, state: StageState) -> None:
        """Write the part of worker `rank` for the checkpoint at frame `index`."""
        buffer = io.BytesIO()
        torch.save(state, buffer)
        write_atomic(self.directory / f"{index}.{rank}.{worker_count}.state", buffer.getvalue())

    def read(self, index: int) -> StageState:
        """Return the merged state of all parts of the checkpoint at frame `index`."""
        state: StageState = {}
        try:
            for path in self.list_files(index):
                state |= torch.load(path, "cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            message = f"{self.directory} is damaged; start again with --overwrite"
            raise InputError(message) from error
        return state

    def remove_where(self, predicate: Callable[[int], bool]) -> None:
        """Delete each checkpoint whose frame index satisfies `predicate`."""
        for path in self.list_files():
            if predicate(int(path.name.split(".")[0])):
                path.unlink(missing_ok=True)

    def list_files(self, index: int | str = "[0-9]*") -> list[Path]:
        """Return the parts of the checkpoint at frame `index`, or of all checkpoints."""
        paths = self.directory.glob(f"{index}.[0-9].[0-9].state")
        return [path for path in paths if path.name.partition(".")[0].isdecimal()]


class CheckpointStage(Stage):
    """Saves the state of the stages after it. In the first worker it also schedules checkpoints."""

    name = "checkpoint"

    def __init__(
        self,
        store: CheckpointStore,
        rank: int,
        worker_count: int,
        stages: Sequence[Stage],
        corrupt_ranges: list[Any],
        resume_index: int | None,
    ) -> None:
        """Restore `stages` and `corrupt_ranges` in place if `resume_index` names a checkpoint."""
        self.store = store
        self.rank = rank
        self.worker_count = worker_count
        self.stages = stages
        self.corrupt_ranges = corrupt_ranges
        self.restored_reset: bool | None = None
        self.start_time: float | None = None
        self.last_checkpoint_time = 0.0
        self.last_checkpoint_pts_seconds = 0.0
        if resume_index is not None:
            state = store.read(resume_index)
            self.restored_reset = state["reset"]
            corrupt_ranges[:] = state["damage"]
            for stage in stages:
                stage.load_state_dict(state)

    def process(self, frame: Frame) -> None:
        state: StageState = {}
        if self.rank == 0:
            if self.restored_reset is not None:  # The decode stage has not seen the previous frame.
                frame.reset = self.restored_reset
                self.restored_reset = None
            frame.checkpoint = self._schedule_checkpoint(frame)
            state = {"reset": frame.reset, "damage": self.corrupt_ranges}
        if not frame.checkpoint:
            return
        for stage in self.stages:
            state |= stage.state_dict()
        self.store.write(frame.index, self.rank, self.worker_count, state)
        if self.rank == self.worker_count - 1:
            oldest_index = self.store.list_complete()[:RETAINED_CHECKPOINT_COUNT][-1]
            self.store.remove_where(lambda index: index < oldest_index)

    def _schedule_checkpoint(self, frame: Frame) -> bool:
        """Return whether `frame` gets a checkpoint, and if so start the next interval."""
        now = time.monotonic()
        if self.start_time is None:
            self.start_time = now
            self._start_interval(now, frame)
        interval = INTERVAL_FRACTION * (now - self.start_time)
        interval = min(MAX_INTERVAL_SECONDS, max(MIN_INTERVAL_SECONDS, interval))
        is_due = (
            now - self.last_checkpoint_time >= interval
            and frame.pts_seconds - self.last_checkpoint_pts_seconds >= MIN_PTS_INTERVAL_SECONDS
            and not frame.repeat
        )
        if is_due:
            self._start_interval(now, frame)
        return is_due

    def _start_interval(self, now: float, frame: Frame) -> None:
        self.last_checkpoint_time = now
        self.last_checkpoint_pts_seconds = frame.pts_seconds
