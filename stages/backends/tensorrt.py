"""Runs steps as TensorRT engines, through torch-tensorrt, with a cache on disk.

torch-tensorrt's own cache is not used: it would reuse one GPU's engine on another.
"""

import hashlib
import logging
import math
import tempfile
from contextlib import suppress
from pathlib import Path

import torch
from platformdirs import user_cache_path
from torch import Tensor, nn
from torch.export import ExportedProgram

from stages.core.network import Network
from stages.core.step import Step, StepOutputs, Tensors
from stages.utils.errors import translate_write_errors
from stages.utils.optional import import_optional

# An engine's mean error, relative to each output's mean magnitude. The parity check is
# stricter.
MAX_ENGINE_ERROR = 0.02

log = logging.getLogger("endostream")


class PositionalAdapter(nn.Module):
    """Wraps a step so that it takes and returns tuples, as TensorRT requires."""

    def __init__(self, step: Step, tensors: Tensors) -> None:
        super().__init__()
        self.step = step
        self.input_keys = list(tensors)
        outputs: StepOutputs = step(**tensors)
        self.output_keys = [key for key, tensor in outputs.items() if tensor is not None]
        self.freed: StepOutputs = {key: None for key in outputs if key not in self.output_keys}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.step(**dict(zip(self.input_keys, inputs, strict=True)))
        return tuple(outputs[key] for key in self.output_keys)


def to_engine_inputs(tensors: Tensors) -> tuple[Tensor, ...]:
    """Return `tensors` as contiguous tensors, with floats in place of uint8.

    TensorRT supports no operation on uint8 except a cast, and reads only contiguous memory.
    """
    return tuple(
        (tensor.float() if tensor.dtype == torch.uint8 else tensor).contiguous()
        for tensor in tensors.values()
    )


def export_program(adapter: PositionalAdapter, inputs: tuple[Tensor, ...]) -> ExportedProgram:
    """Export `adapter`, decomposing the operators that torch-tensorrt cannot convert."""
    aten = torch.ops.aten
    decompositions = {
        aten.exp2.default: lambda x: (x * math.log(2)).exp(),
        aten.baddbmm.default: lambda x, a, b, *, beta=1, alpha=1: beta * x + alpha * a.bmm(b),
    }
    return torch.export.export(adapter, inputs).run_decompositions(decompositions)


class TensorRTForward:
    """Replaces a step's `forward` with an engine that is built for the latest input shapes."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.library = import_optional("torch_tensorrt", "tensorrt")
        self.shapes: list[torch.Size] = []

    def __call__(self, **tensors: Tensor) -> StepOutputs:
        inputs = to_engine_inputs(tensors)
        shapes = [tensor.shape for tensor in inputs]
        if shapes != self.shapes:
            self.adapter = PositionalAdapter(self.step, tensors)
            self.engine = self._load_or_build_engine(inputs)
            self.shapes = shapes
        outputs = zip(self.adapter.output_keys, self.engine(*inputs), strict=True)
        return self.adapter.freed | dict(outputs)

    def _load_or_build_engine(self, inputs: tuple[Tensor, ...]) -> nn.Module:
        # Export cannot trace tensors that were created in inference mode.
        with torch.inference_mode(False), torch.no_grad():
            inputs = tuple(tensor.clone() for tensor in inputs)
            program = export_program(self.adapter, inputs)
            device = inputs[0].device
            cache_key = compute_cache_key(program, self.step, self._describe_environment(device))
            path = get_cache_directory() / f"{cache_key}.pt2"
            if path.exists():
                with suppress(Exception):  # Any failure is resolved by rebuilding the engine.
                    engine = self._load_engine(path)
                    if self._matches_eager(engine, inputs):
                        return engine
                log.warning("The cached engine for %s is unusable.", self.step.name)
            log.warning("Building a TensorRT engine for %s; this can take minutes.", self.step.name)
            compiled = self.library.dynamo.compile(
                program, arg_inputs=inputs, device=device, min_block_size=1, disable_tf32=True
            )
            with translate_write_errors(path):
                # Engines are executable code, so other users must not be able to write here.
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
                    temporary_path = Path(temporary_directory) / path.name
                    self.library.save(compiled, str(temporary_path), arg_inputs=inputs)
                    temporary_path.replace(path)
            engine = self._load_engine(path)
            # The parity check may have run with another weight set, and so with another engine.
            if not self._matches_eager(engine, inputs):
                raise RuntimeError(f"the TensorRT engine for {self.step.name} is inaccurate")
            return engine

    def _load_engine(self, path: Path) -> nn.Module:
        program = self.library.load(str(path))
        aten_count = sum(str(node.target).startswith("aten.") for node in program.graph.nodes)
        if aten_count:
            log.warning("%d operators of %s run outside TensorRT.", aten_count, self.step.name)
        return program.module()

    def _matches_eager(self, engine: nn.Module, inputs: tuple[Tensor, ...]) -> bool:
        return all(
            (actual - expected).abs().mean() <= MAX_ENGINE_ERROR * expected.abs().mean()
            for actual, expected in zip(engine(*inputs), self.adapter(*inputs), strict=True)
        )

    def _describe_environment(self, device: torch.device) -> list[object]:
        gpu = torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)
        libraries = (torch, self.library, import_optional("tensorrt", "tensorrt"))
        return [*gpu, torch.version.cuda, *(library.__version__ for library in libraries)]


def get_cache_directory() -> Path:
    """Return the directory of cached engines, which may not exist yet."""
    return user_cache_path("endostream", appauthor=False) / "engines"


def compute_cache_key(program: ExportedProgram, step: Step, environment: list[object]) -> str:
    """Return a SHA-256 of the graph, the input types, the weights and `environment`.

    The graph covers the step's code, its precision and the scale.
    """
    graphs = [
        module.code
        for module in program.graph_module.modules()
        if isinstance(module, torch.fx.GraphModule)
    ]
    inputs = [(tensor.shape, tensor.dtype) for tensor in program.example_inputs[0]]
    weights = [
        child.compute_fingerprint() for child in step.children() if isinstance(child, Network)
    ]
    return hashlib.sha256(repr([graphs, inputs, weights, environment]).encode()).hexdigest()
