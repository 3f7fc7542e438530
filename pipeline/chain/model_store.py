"""A run's cache of weights and calibration files."""

import threading
from collections.abc import Callable, Hashable
from copy import deepcopy
from pathlib import Path
from typing import Any, cast

import torch

from stages.backends.backend import Backend
from stages.classify.network import Classifier
from stages.core.network import Network
from stages.enhance.network import QRNet
from stages.nbi.profile import Profile
from stages.sr.model import SRModel
from stages.sr.registry import load_sr
from stages.sr.spandrel_adapter import SpandrelModel
from stages.trust.calibration import Calibration
from stages.trust.calibration_file import load_calibration
from stages.trust.network import ErrorNetwork


class ModelStore:
    """Reads each file once. It is thread-safe, so all threads of a run share one store.

    Without `backend`, a network's loader returns the float32 original on the CPU, which callers
    must not modify. With it, the loader returns the copy for that device and precision, because
    `Backend.configure_network` converts a network in place.
    """

    def __init__(self) -> None:
        self._cache: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def load_sr(self, name: str, backend: Backend | None = None) -> SRModel:
        """Return the super-resolution model with the shipped size or path `name`."""
        return self._load_network(load_sr, name, backend)

    def load_error_network(self, name: str, backend: Backend | None = None) -> ErrorNetwork:
        """Return the error network with the shipped size or path `name`."""
        return self._load_network(ErrorNetwork.load, name, backend)

    def load_enhancer(self, name: str, backend: Backend | None = None) -> QRNet:
        """Return the enhancer with the shipped size or path `name`."""
        return self._load_network(QRNet.load, name, backend)

    def load_classifier(self, name: str, device: torch.device) -> Classifier:
        """Return the classifier at path `name`. It always runs in float32, so needs no copy."""
        backend = Backend("eager", device)
        key = (Classifier, name, device)
        return self._get_or_create(key, lambda: backend.configure_network(Classifier.load(name)))

    def load_calibration(self, path: Path) -> Calibration:
        """Return the calibration at `path`."""
        return self._get_or_create((Calibration, path), lambda: load_calibration(path))

    def load_nbi_profile(self, path: Path) -> Profile:
        """Return the narrow-band profile at `path`."""
        return self._get_or_create((Profile, path), lambda: Profile.load(path))

    def get_fingerprint(self, network: Network) -> str:
        """Return the fingerprint of a network from this store, hashing its weights only once."""
        return self._get_or_create(network, network.compute_fingerprint)

    def _load_network[N: Network](
        self, read_file: Callable[[str], N], name: str, backend: Backend | None
    ) -> N:
        original = self._get_or_create((read_file, name), lambda: read_file(name))
        if backend is None:
            return original

        def create_placed_copy() -> N:
            # A third-party architecture may hold closures or non-leaf tensors, which `deepcopy`
            # shares or rejects, so its file is read again.
            if isinstance(original, SpandrelModel):
                return backend.configure_network(read_file(name))
            return backend.configure_network(deepcopy(original))

        key = (read_file, name, backend.device, backend.get_precision(original))
        return self._get_or_create(key, create_placed_copy)

    def _get_or_create[T](self, key: Hashable, create: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._cache:
                self._cache[key] = create()
            return cast(T, self._cache[key])
