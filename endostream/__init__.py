"""Real-time endoscopy super-resolution and enhancement, with masks of what not to trust."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from endostream.api import (
        EndostreamError,
        InputError,
        OutsideReason,
        Processor,
        Report,
        Result,
        Status,
        run,
        spectra,
    )

__all__ = [
    "EndostreamError",
    "InputError",
    "OutsideReason",
    "Processor",
    "Report",
    "Result",
    "Status",
    "run",
    "spectra",
]


def _reject_shadowed_packages() -> None:
    """Raise ImportError if a module on `sys.path` shadows one of our top-level packages."""
    for name in ("pipeline", "stages", "configs"):
        spec = find_spec(name)
        expected_origin = Path(__file__).resolve().parents[1] / name / "__init__.py"
        if spec and (not spec.origin or Path(spec.origin).resolve() != expected_origin):
            location = spec.origin or next(iter(spec.submodule_search_locations or [name]))
            raise ImportError(
                f"{location} hides endostream's own {name!r} package; "
                "rename it, or start Python with -P"
            )


def __getattr__(name: str) -> Any:
    """Import the API at first use, so that `--help` does not load PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module 'endostream' has no attribute {name!r}")
    from endostream import api

    return getattr(api, name)


_reject_shadowed_packages()
