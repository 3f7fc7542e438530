"""The backends: the device, precision and compiler with which steps run."""

import sys
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from stages.backends.devices import find_device, get_fastest_dtype
from stages.backends.tensorrt import TensorRTForward
from stages.core.network import Network
from stages.core.quantization import has_int8
from stages.core.step import BoundStep, Step, StepOutputs
from stages.utils.errors import InputError

BackendName = Literal["eager", "cpu", "cuda", "compiled", "tensorrt"]
# The device type that each backend requires. The others run on either type.
DEVICE_TYPES = {"cpu": "cpu", "cuda": "cuda", "tensorrt": "cuda"}


@dataclass(frozen=True)
class Backend:
    """A backend on a device.

    `eager` is the float32 reference. `cpu` and `cuda` are the defaults of their device types.
    """

    name: BackendName
    device: torch.device

    @classmethod
    def from_name(cls, name: BackendName | Literal["auto"], device_name: str) -> "Backend":
        """Resolve the `backend` and `device` settings, or raise InputError if they conflict."""
        required_type = DEVICE_TYPES.get(name)
        if required_type and device_name == "auto":
            device_name = required_type
        device = find_device(device_name)
        if required_type not in (None, device.type):
            raise InputError(f"the {name} back end does not run on device {device}")
        if name == "auto":
            name = "cuda" if device.type == "cuda" else "cpu"
        return cls(name, device)

    @property
    def requires_compilation(self) -> bool:
        """Whether steps are compiled for each frame size."""
        return self.name in ("compiled", "tensorrt")

    @property
    def uses_cuda_graphs(self) -> bool:
        """Whether a worker's steps are captured as one CUDA graph."""
        return self.device.type == "cuda" and self.name != "eager"

    @property
    def embeds_weights(self) -> bool:
        """Whether compiled steps hold a copy of the weights, and so do not see later changes."""
        return self.name == "tensorrt"

    @property
    def may_skip(self) -> bool:
        """Whether a step may branch on tensor values, to skip work that has no effect."""
        return self.name == "cpu"

    @property
    def fallback(self) -> "Backend":
        """The backend to try if this one fails the parity check."""
        if self.requires_compilation:
            return Backend.from_name("auto", str(self.device))
        return Backend("eager", self.device)

    def get_precision(self, network: Network) -> torch.dtype:
        """Return the dtype in which this backend runs the convolutions of `network`."""
        if self.name == "eager":
            return torch.float32
        if self.name == "cpu" and network.is_quantized and has_int8():
            return torch.int8
        fastest_dtype = get_fastest_dtype(self.device)
        return fastest_dtype if network.supports_dtype(fastest_dtype) else torch.float32

    def configure_network[N: Network](self, network: N) -> N:
        """Move `network` to this backend's device and set its precision, in place."""
        return network.configure_device(self.device, self.get_precision(network))

    def bind_step(self, step: Step) -> BoundStep:
        """Move `step` to the device, and pair it with the callable that runs its `forward`."""
        step.to(self.device)
        # TensorRT cannot permute uint8 tensors, so it runs only the steps that hold a network.
        has_network = any(isinstance(child, Network) for child in step.children())
        if self.name == "tensorrt" and has_network:
            return step, TensorRTForward(step)
        if not self.requires_compilation:
            return step, step
        # By default PyTorch runs a function eagerly once it has compiled it for eight shapes.
        lift_limits = torch._dynamo.config.patch(
            recompile_limit=sys.maxsize, accumulated_recompile_limit=sys.maxsize
        )
        compiled_forward = torch.compile(step.forward, dynamic=False)

        def run_compiled(**tensors: Tensor) -> StepOutputs:
            with lift_limits:
                return compiled_forward(**tensors)

        return step, run_compiled

    def __str__(self) -> str:
        return f"{self.name} ({self.device})"
