"""Loads the shipped networks once in each process, and caches their parity checks on a CPU.

Loading and checking take most of the time of a run of a few frames. The default networks are not
checked at all: `tests/pipeline/chain` covers that, as does a command started with `afresh=True`.
"""

from pipeline.chain import parity
from pipeline.chain.model_store import ModelStore
from stages.core.network import MODELS

SHIPPED_NETWORKS = ModelStore()
PARITY_ERRORS = {}
_load_network = ModelStore._load_network
_find_parity_error = parity._find_parity_error


def install_model_cache(monkeypatch):
    monkeypatch.setattr(ModelStore, "_load_network", _load_cached_network)
    monkeypatch.setattr(parity, "_find_parity_error", _find_cached_parity_error)


def _load_cached_network(models, read_file, name, backend):
    return _load_network(SHIPPED_NETWORKS if name in MODELS else models, read_file, name, backend)


def _find_cached_parity_error(settings, models, size):
    has_user_files = settings.trust_model or settings.stage or settings.enhance_model not in MODELS
    if settings.backend != "cpu" or has_user_files or settings.model not in ("auto", *MODELS):
        return _find_parity_error(settings, models, size)
    if settings.model in ("auto", "realtime") and settings.enhance_model == "realtime":
        return None
    key = settings.model_dump_json()
    if key not in PARITY_ERRORS:
        PARITY_ERRORS[key] = _find_parity_error(settings, models, size)
    return PARITY_ERRORS[key]
