"""Runs a worker's consecutive steps as one stage."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from stages.backends.backend import Backend
from stages.backends.cuda_graph import CudaGraph
from stages.core.frame import TENSOR_KEYS, Frame
from stages.core.image import as_tensor
from stages.core.stage import Stage, StageState
from stages.core.step import BoundStep, Step, StepOutputs, Tensors, run_steps

Executor = Callable[[Tensors], tuple[Tensors, list[float]]]
"""Runs steps, and returns the resulting tensors and each step's duration in seconds."""

SUMS_KEY = "finite_check_sums"


@dataclass
class EagerExecutor:
    """An `Executor` that calls the steps one by one, without a CUDA graph."""

    bound_steps: Sequence[BoundStep]
    device: torch.device

    def __call__(self, tensors: Tensors) -> tuple[Tensors, list[float]]:
        timestamps: list[float] = []

        def record_time() -> None:
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)
            timestamps.append(time.perf_counter())

        tensors = run_steps(
            self.bound_steps,
            {key: tensor.to(self.device) for key, tensor in tensors.items()},
            record_time,
        )
        return tensors, [end - start for start, end in pairwise(timestamps)]


class _FiniteCheck(Step):
    """Sums each state tensor that `steps` update. A sum is non-finite if any element is.

    The sums are stacked into one tensor, because each read from a GPU takes time.
    """

    name = "finite_check"
    outputs = (SUMS_KEY,)

    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__()
        output_keys = {key for step in steps for key in step.outputs}
        state_keys = [key for step in steps for key in step.state_keys]
        self.inputs = tuple(key for key in state_keys if key in output_keys)

    def forward(self, **tensors: Tensor) -> StepOutputs:
        sums = [tensor.sum() for tensor in tensors.values()]
        return {SUMS_KEY: torch.stack(sums) if sums else None}


class StepRunner(Stage):
    """Runs steps on a backend, holds their recurrent state, and detects non-finite results.

    A frame with a non-finite result gets `fallback` set, and the state is reset for the next one.
    """

    name = "launch"  # This span is the time that remains after each step's own span.

    def __init__(self, steps: Sequence[Step], backend: Backend) -> None:
        self.steps = steps
        self.finite_check = _FiniteCheck(steps)
        bound_steps = [backend.bind_step(step) for step in steps]
        bound_steps.append((self.finite_check, self.finite_check))
        executor_type = CudaGraph if backend.uses_cuda_graphs else EagerExecutor
        self.executor: Executor = executor_type(bound_steps, backend.device)
        self.state: Tensors = {}
        # The source shape that `state` is valid for. None forces a reset.
        self.source_shape: tuple[int, ...] | None = None

    def process(self, frame: Frame) -> None:
        if frame.repeat:
            return
        frame.reset |= self.source_shape != frame.source.shape
        prepare_timestamps = [time.perf_counter()]
        for step in self.steps:
            step.prepare_frame(frame)
            prepare_timestamps.append(time.perf_counter())
        if frame.trust.fallback:
            self.source_shape = None
            return
        if frame.reset:
            self._reset_state(frame)

        tensors, forward_seconds = self.executor(self._collect_inputs(frame))
        self.state = {key: tensors[key] for key in self.state}
        if SUMS_KEY in tensors and not all(map(math.isfinite, tensors[SUMS_KEY].tolist())):
            frame.trust.fallback = True
            self.source_shape = None
            tensors = {key: tensors[key] for key in tensors.keys() & {"fov_mask"}}
        for key in TENSOR_KEYS:
            setattr(frame.tensors, key, tensors.get(key))
        self._record_spans(frame, prepare_timestamps, forward_seconds)

    def state_dict(self) -> StageState:
        saved: StageState = {_format_shape_key(step): self.source_shape for step in self.steps}
        for step in self.steps:
            saved |= step.get_host_state()
        return saved | self.state

    def load_state_dict(self, saved: StageState) -> None:
        self.source_shape = saved.get(_format_shape_key(self.steps[0]))
        self.state = {
            key: saved[key] for step in self.steps for key in step.state_keys if key in saved
        }
        for step in self.steps:
            step.load_host_state(saved)

    def _reset_state(self, frame: Frame) -> None:
        self.source_shape = frame.source.shape
        self.state = {}
        for step in self.steps:
            self.state |= step.create_initial_state(frame)

    def _collect_inputs(self, frame: Frame) -> Tensors:
        inputs = frame.tensors.to_dict()
        if frame.trust.threshold is not None:
            inputs["threshold"] = torch.tensor(frame.trust.threshold)
        if "pixels" not in inputs and "source_bytes" not in inputs:
            inputs["source_bytes"] = as_tensor(frame.source)
        return inputs | self.state

    def _record_spans(
        self, frame: Frame, prepare_timestamps: list[float], forward_seconds: list[float]
    ) -> None:
        """Append one span for each step, end to end, covering its preparation and `forward`."""
        start = prepare_timestamps[0]
        # `forward_seconds` has one more entry, for the finite check.
        timings = zip(self.steps, pairwise(prepare_timestamps), forward_seconds, strict=False)
        for step, (prepare_start, prepare_end), duration in timings:
            end = start + prepare_end - prepare_start + duration
            frame.telemetry.spans.append((step.name, start, end))
            start = end


def _format_shape_key(step: Step) -> str:
    """Return the checkpoint key of the source shape that the state of `step` is valid for."""
    return f"{step.name} shape"
