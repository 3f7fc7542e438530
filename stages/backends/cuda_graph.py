"""Captures steps as a CUDA graph, and replays it on a dedicated stream."""

import threading
from collections.abc import Sequence
from itertools import pairwise

import torch

from stages.backends.transfer import run_on_stream
from stages.core.step import BoundStep, Tensors, run_steps

# Libraries compile, select kernels and allocate on their first calls, which must not be captured.
WARM_UP_RUNS = 3


class CudaGraph:
    """Replays steps as one launch. They are captured again when the input shapes change."""

    _capture_lock = threading.Lock()  # PyTorch allows one capture at a time.

    def __init__(self, bound_steps: Sequence[BoundStep], device: torch.device) -> None:
        self.bound_steps = bound_steps
        self.stream = torch.cuda.Stream(device)
        self.static_inputs: Tensors = {}

    def __call__(self, tensors: Tensors) -> tuple[Tensors, list[float]]:
        """Return the resulting tensors, and each step's GPU time in seconds."""
        with run_on_stream(self.stream):
            if _get_shapes(tensors) != _get_shapes(self.static_inputs):
                self._capture_graph(tensors)
            for key, static_input in self.static_inputs.items():
                static_input.copy_(tensors[key], non_blocking=True)
            self.graph.replay()
            # The next replay overwrites the graph's outputs, recurrent state included.
            outputs = {key: output.clone() for key, output in self.static_outputs.items()}
        return outputs, [start.elapsed_time(end) / 1000 for start, end in pairwise(self.events)]

    def _capture_graph(self, tensors: Tensors) -> None:
        device = self.stream.device
        static_inputs = {key: tensor.to(device, copy=True) for key, tensor in tensors.items()}
        self.events: list[torch.cuda.Event] = []

        def record_event() -> None:
            # An external event is a node of the graph, so every replay records it.
            self.events.append(torch.cuda.Event(enable_timing=True, external=True))
            self.events[-1].record()

        with self._capture_lock:
            for _ in range(WARM_UP_RUNS):
                run_steps(self.bound_steps, static_inputs, lambda: None)
            self.graph = torch.cuda.CUDAGraph()
            # The threads of other workers continue to use the GPU during the capture.
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self.static_outputs = run_steps(self.bound_steps, static_inputs, record_event)
        self.static_inputs = static_inputs


def _get_shapes(tensors: Tensors) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in tensors.items()}
