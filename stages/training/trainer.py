"""One optimization step: eager on any device, or replayed as a CUDA graph."""

import math

import torch
from torch import Tensor

from stages.backends.devices import has_native_bf16
from stages.training.soap import Soap
from stages.training.task import Task
from stages.utils.errors import EndostreamError

MAX_GRADIENT_NORM = 1
# Keeps the gradients of a loss that is averaged over millions of pixels above float16's underflow.
LOSS_SCALE = 2.0**15
STEPS_BEFORE_CAPTURE = 3  # Libraries compile, choose kernels and allocate on their first calls.
# A QR decomposition on a GPU takes as long as many steps, so converged bases are updated rarely.
EARLY_BASIS_UPDATE_STEPS = (5, 15, 30, 60, 100, 150)
STEPS_PER_BASIS_UPDATE = 200


def create_trainer(task: Task) -> "Trainer":
    """Return the fastest trainer that `task` and its device support."""
    if task.device.type == "cuda" and task.supports_cuda_graph and task.recipe.optimiser == "soap":
        return CudaGraphTrainer(task)
    return Trainer(task)


class Trainer:
    """Runs each step eagerly."""

    checkpoint_interval_factor = 1
    """How many times `loop.STEPS_PER_SAVE` steps lie between two saves of the resume file."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.parameters: list[Tensor] = []
        for network in task.get_trained_networks():
            network.configure_device(task.device, self._select_precision())
            self.parameters += [
                weight for weight in network.parameters() if weight.requires_grad and weight.numel()
            ]
        optimizer_type = Soap if task.recipe.optimiser == "soap" else torch.optim.AdamW
        self.optimizer = optimizer_type(
            self.parameters, lr=task.recipe.learning_rate, weight_decay=task.recipe.weight_decay
        )

    def step(self, step: int, max_rate_factor: float = 1) -> float:
        """Train on one batch, and return the most recent loss that has been computed.

        Args:
            step: The position in the task's schedule, counted from 1.
            max_rate_factor: An upper bound on the fraction of the recipe's learning rate.
        """
        rate_factor = min(self.task.begin_step(step), max_rate_factor)
        self.task.network.train()
        self.task.sample_batch()
        loss = self._update_weights(self.task.recipe.learning_rate * rate_factor)
        if not math.isfinite(loss):
            raise EndostreamError(f"training diverged at step {step}; lower learning_rate")
        return loss

    def _select_precision(self) -> torch.dtype:
        if has_native_bf16(self.task.device) and self.task.network.supports_dtype(torch.bfloat16):
            return torch.bfloat16
        return torch.float32

    def _update_weights(self, learning_rate: float) -> float:
        """Return the loss, or NaN if its gradient is not finite."""
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.zero_grad()
        loss = self.task.compute_loss()
        loss.backward()
        if not torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM).isfinite():
            return math.nan
        self.optimizer.step()
        return loss.item()


class CudaGraphTrainer(Trainer):
    """Replays the forward pass, the backward pass and SOAP's update as one CUDA graph.

    The host prepares the next batch while a step runs, so each loss is returned one step late.
    """

    checkpoint_interval_factor = 20
    optimizer: Soap

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        torch.backends.cudnn.benchmark = True
        self.stream = torch.cuda.Stream(task.device)
        self.graph: torch.cuda.CUDAGraph | None = None
        self.learning_rate = torch.zeros((), device=task.device)
        self.loss = torch.zeros((), device=task.device)
        self.step_count = 0

    def _select_precision(self) -> torch.dtype:
        # bfloat16's rounding error would be as large as an eight-bit trunk's quantization step.
        return torch.float16

    def _update_weights(self, learning_rate: float) -> float:
        previous_loss = self.loss.item()
        self.learning_rate.fill_(learning_rate)
        self.step_count += 1
        default_stream = torch.cuda.current_stream(self.task.device)
        self.stream.wait_stream(default_stream)
        with torch.cuda.stream(self.stream):
            if self.step_count <= STEPS_BEFORE_CAPTURE:
                self._launch_step()
            else:
                self.graph = self.graph or self._capture_graph()
                self.graph.replay()
        default_stream.wait_stream(self.stream)
        is_early_update = self.step_count in EARLY_BASIS_UPDATE_STEPS
        if is_early_update or self.step_count % STEPS_PER_BASIS_UPDATE == 0:
            self.optimizer.update_bases()
        return previous_loss

    def _capture_graph(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # The data loader's thread pins memory during the capture.
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            self._launch_step()
        return graph

    def _launch_step(self) -> None:
        self.optimizer.param_groups[0]["lr"] = self.learning_rate
        self.optimizer.zero_grad()
        loss = self.task.compute_loss()
        (loss * LOSS_SCALE).backward()
        gradients = [weight.grad for weight in self.parameters if weight.grad is not None]
        for gradient in gradients:
            # A graph cannot skip a step, so elements that overflowed float16 are zeroed.
            gradient.nan_to_num_(0, 0, 0)
        torch._foreach_div_(gradients, LOSS_SCALE)
        torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.optimizer.update_parameters()
        self.loss.copy_(loss.detach())
