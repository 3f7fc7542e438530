"""The base class of the networks: hyperparameters, precision, provenance and serialization."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors.torch import save
from torch import Tensor, nn

from stages.core.quantization import QuantizedConv2d
from stages.core.weight_sets import WeightSets
from stages.core.weights_io import build_metadata, open_safetensors
from stages.utils.config import Config
from stages.utils.errors import InputError
from stages.utils.files import write_atomic

FORMAT_VERSION = 2  # Version 2 adds weight sets and float16 tensors.
SIZES = ("realtime", "quality", "paper")
PREVIOUS_REVISIONS = {"realtime": "realtime-0.1", "quality": "quality-0.1"}
"""Release 0.1.0's weights, on which users' calibrations and resume files depend."""
MODELS = (*SIZES, "native", "large", "uncapstsr", *PREVIOUS_REVISIONS.values())


class Network(nn.Module):
    """A stateless, static-shape network. A subclass's only argument is its `config_type`."""

    kind: ClassVar[str]
    config_type: ClassVar[type[Config]]
    sizes: ClassVar[tuple[str, ...]] = MODELS

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.hyperparameters = config
        self.precision = torch.float32
        self.provenance: dict[str, Any] = {}
        self.set_names: tuple[str, ...] = ()
        """The names of its weight sets. `SpecializedNetwork` runs a network that has any."""
        self.weight_sets: WeightSets | None = None

    def add_weight_sets(self, set_names: Sequence[str], shared_names: Iterable[str] = ()) -> None:
        """Give each set its own values of all existing parameters, except `shared_names`."""
        parameters = dict(self.named_parameters())
        for name in shared_names:
            del parameters[name]
        self.set_names = tuple(set_names)
        self.weight_sets = WeightSets(set_names, parameters) if set_names else None

    def blend_weights(self, mixture: Tensor) -> dict[str, Tensor]:
        """Return the parameters that depend on (sets,) `mixture`, by name."""
        return self.weight_sets.blend_weights(self, mixture) if self.weight_sets else {}

    def freeze_except_sets(self, set_names: Collection[str]) -> None:
        """Leave only the offsets of `set_names` trainable, so that no other set can change."""
        assert self.weight_sets
        self.requires_grad_(False)
        for name, offsets in zip(self.set_names, self.weight_sets.offsets, strict=True):
            offsets.requires_grad_(name in set_names)

    @property
    def is_quantized(self) -> bool:
        """Whether it has quantization-aware layers, and so can run in int8."""
        return any(isinstance(layer, QuantizedConv2d) for layer in self.modules())

    def supports_dtype(self, precision: torch.dtype) -> bool:
        """Return whether the network benefits from running in this reduced `precision`."""
        return True

    def reduced_precision(self, reference: Tensor) -> torch.autocast:
        """Return the autocast context for convolutions on the device of `reference`.

        Skip connections and sampling grids need float32, and must stay outside it.
        """
        enabled = self.precision in (torch.float16, torch.bfloat16)
        dtype = self.precision if enabled else None
        # CUDA graphs cannot capture autocast's weight cache.
        return torch.autocast(reference.device.type, dtype, enabled=enabled, cache_enabled=False)

    def configure_device(self, device: torch.device, precision: torch.dtype) -> Self:
        """Move the network to `device`, channels-last, and run convolutions in `precision`."""
        self.precision = precision
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.pack_weights()
        return self

    def pack_weights(self) -> None:
        """Prepare the current weights for the int8 kernels, if the network runs in int8."""
        for layer in self.modules():
            if isinstance(layer, QuantizedConv2d):
                layer.set_int8(self.precision == torch.int8)

    def record_parent(self, parent: "Network", role: str) -> None:
        """Record under `role` that this network learns from `parent`, and so from its data."""
        lineage = {key: value for key, value in parent.provenance.items() if key != "footage"}
        self.provenance[role] = lineage | {"fingerprint": parent.compute_fingerprint()}
        self.record_training_files(parent.provenance["footage"])

    def record_training_files(self, file_keys: Iterable[str]) -> None:
        """Add `file_keys` to the provenance's sorted list of training files, `footage`."""
        self.provenance["footage"] = sorted({*self.provenance.get("footage", ()), *file_keys})

    def round_weights(self) -> None:
        """Replace the weights with the quantized values that training has used in `forward`.

        Weight sets are quantized after blending, so they are only rounded to their stored float16.
        """
        if self.set_names:
            for parameter in self.parameters():
                parameter.data.copy_(parameter.half())
            return
        for layer in self.modules():
            if isinstance(layer, QuantizedConv2d):
                layer.weight.data.copy_(layer.compute_rounded_weight())

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 of the hyperparameters and weights, whatever their device and layout."""
        # Defaults are excluded, so that a new hyperparameter does not invalidate calibrations.
        digest = hashlib.sha256(
            self.hyperparameters.model_dump_json(exclude_defaults=True).encode()
        )
        for _, weight in sorted(self._get_cpu_weights().items()):
            digest.update(weight.numpy().tobytes())
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        """Write the weights, hyperparameters and provenance to `path` atomically."""
        header = {
            "hyperparameters": self.hyperparameters.model_dump(),
            "provenance": self.provenance,
        }
        metadata = build_metadata(self.kind, FORMAT_VERSION, header)
        write_atomic(path, save(self.export_weights(), metadata))

    def export_weights(self) -> dict[str, Tensor]:
        """Return the tensors that a file stores, each in float16 if that changes no value."""
        return {name: _narrow_losslessly(value) for name, value in self._get_cpu_weights().items()}

    @classmethod
    def build(cls, hyperparameters: dict[str, Any], origin: str) -> Self:
        """Create an untrained network. `origin` names the source of `hyperparameters` in errors."""
        return cls(cls.config_type.parse(hyperparameters, origin))

    @classmethod
    def load(cls, name: str | Path) -> Self:
        """Load a shipped size by name, or a checkpoint by path."""
        return read_network(cls.locate_weights(str(name)), cls.kind, cls.build)

    @classmethod
    def get_shipped_path(cls, size: str) -> Path:
        """Return the path of the shipped weights of `size`, which may not exist."""
        return Path(str(files(f"stages.{cls.kind}"))) / f"{size}.safetensors"

    @classmethod
    def list_trained_sizes(cls) -> list[str]:
        """Return the sizes that have shipped weights."""
        return [size for size in cls.sizes if cls.get_shipped_path(size).exists()]

    @classmethod
    def locate_weights(cls, name: str) -> Path:
        """Resolve a size or a path to a weights file, or raise InputError if there is none."""
        if name not in cls.sizes:
            if not Path(name).is_file():
                alternatives = " or ".join([*cls.list_trained_sizes(), "a file"])
                raise InputError(f"no {cls.kind} model {name!r}: give {alternatives}")
            return Path(name)
        if not (path := cls.get_shipped_path(name)).exists():
            raise InputError(
                f"the {name} size of {cls.kind} has no trained weights; train them with: "
                f"endostream train {cls.kind} DATA --recipe {name} -o FILE"
            )
        return path

    def _get_cpu_weights(self) -> dict[str, Tensor]:
        return {name: value.cpu().contiguous() for name, value in self.state_dict().items()}


def _narrow_losslessly(tensor: Tensor) -> Tensor:
    """Return `tensor` as float16 if that changes none of its values."""
    is_exact = tensor.is_floating_point() and torch.equal(tensor.half().float(), tensor)
    return tensor.half() if is_exact else tensor


def read_network[N: Network](path: Path, kind: str, build: Callable[[dict[str, Any], str], N]) -> N:
    """Load a `kind` weights file into `build(hyperparameters, origin)`, frozen for inference."""
    with open_safetensors(path, kind, FORMAT_VERSION) as (header, weights):
        network = build(header["hyperparameters"], str(path))
        network.load_state_dict(weights)
        network.provenance = header["provenance"]
    return network.eval().requires_grad_(False)
