"""The stage interface."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import torch

from stages.core.frame import Frame

StageState = dict[str, Any]
"""The tensors and plain values that a checkpoint stores, under keys unique to their stage."""


class FrameDropped(Exception):
    """A stage of a live run has no result for this frame, which counts as dropped."""


class Stage(ABC):
    """Processes frames one at a time and in order, independently of how they are transported."""

    name: ClassVar[str]

    @abstractmethod
    def process(self, frame: Frame) -> None:
        """Modify `frame` in place.

        The frame owns the tensors assigned to it: the stage must not write to them afterwards.
        """

    def state_dict(self) -> StageState:
        """Return the state that another run needs to resume from the next frame."""
        return {}

    def load_state_dict(self, saved: StageState) -> None:  # noqa: B027
        """Load this stage's state from `saved`, the merged state of all stages."""

    def close(self) -> None:  # noqa: B027
        """Finalize any output. Called once, whether the run succeeds or fails."""


def run_stages(stages: Iterable[Stage], frame: Frame) -> Frame:
    """Pass `frame` through `stages` in order, and append each one's timing to its spans."""
    spans = frame.telemetry.spans
    with torch.inference_mode():
        for stage in stages:
            span_count = len(spans)
            start = time.perf_counter()
            stage.process(frame)
            if len(spans) > span_count:
                # The stage recorded spans of its own, so its span covers only the remainder.
                _, _, start = spans[-1]
            spans.append((stage.name, start, time.perf_counter()))
    return frame
