"""Steps: the stages that work on tensors alone, so that a backend can run several as one."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from torch import Tensor, nn

from stages.core.frame import Frame
from stages.core.stage import StageState

Tensors = dict[str, Tensor]
"""Tensors by key: the fields of `FrameTensors`, the frame's `threshold`, and each step's state."""
StepOutputs = dict[str, Tensor | None]
"""The result of `Step.forward`. A value of None frees a tensor that no later stage needs."""


class Step(nn.Module):
    """A stage whose `forward` maps keyword tensors to `StepOutputs`.

    `forward` keeps no state between calls: the runner holds its recurrent state. Its shapes and
    branches must not depend on tensor values, unless `Backend.may_skip` allows it. CPU work
    belongs in `prepare_frame`.
    """

    name: ClassVar[str]
    inputs: tuple[str, ...]
    """The keys of the tensors that `forward` takes. Absent tensors are not passed."""
    outputs: tuple[str, ...]
    """The keys for which `forward` may return a tensor."""
    state_keys: tuple[str, ...] = ()
    """The keys of the tensors that the runner carries between frames and stores in checkpoints.

    Those that are also `outputs` are checked for non-finite values after each frame, so an
    overflow in the step must propagate to one of them. The others are constant until a reset.
    """

    def prepare_frame(self, frame: Frame) -> None:
        """Update `frame` metadata on the CPU, before the `forward` of any step of the runner."""

    def create_initial_state(self, frame: Frame) -> Tensors:
        """Return the state for a `frame` that has no predecessor, under `state_keys`."""
        return {}

    def get_host_state(self) -> StageState:
        """Return the plain values that `prepare_frame` carries between frames, for a checkpoint."""
        return {}

    def load_host_state(self, saved: StageState) -> None:
        """Restore those values from `saved`, the merged state of all stages."""


BoundStep = tuple[Step, Callable[..., StepOutputs]]
"""A step, and its `forward` as compiled or wrapped by a backend."""


def run_steps(
    bound_steps: Sequence[BoundStep], tensors: Tensors, record_time: Callable[[], None]
) -> Tensors:
    """Run `bound_steps` in order on `tensors`, and return all tensors that were not freed.

    `record_time` is called before the first step and after each step.
    """
    record_time()
    for step, forward in bound_steps:
        outputs = forward(**{key: tensors[key] for key in step.inputs if key in tensors})
        tensors = {key: tensor for key, tensor in (tensors | outputs).items() if tensor is not None}
        record_time()
    return tensors
