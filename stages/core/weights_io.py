"""The file format of weights and calibrations: safetensors, with a versioned JSON header."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from stages.utils.errors import InputError, check_format_version, get_error_message
from stages.utils.parsing import parse_json

# The errors that parsing a corrupt file, or building an object from its content, can raise.
CORRUPTION_ERRORS = (
    SafetensorError,
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


def build_metadata(kind: str, version: int, header: dict[str, Any]) -> dict[str, str]:
    """Return the safetensors metadata that stores `header` with its `kind` and `version`."""
    return {"endostream": json.dumps({"version": version, "kind": kind, **header})}


def is_foreign(path: Path) -> bool:
    """Return whether `path` appears to hold weights that another program wrote."""
    if not path.is_file():
        return False
    try:
        with safe_open(path, "pt") as file:
            return "endostream" not in (file.metadata() or {})
    except (SafetensorError, OSError):
        return path.suffix.lower() in (".pth", ".pt", ".ckpt")


@contextmanager
def open_safetensors(
    path: Path, kind: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    """Yield the header and the tensors of the file at `path`.

    Raises:
        InputError: The file is missing, corrupt, not of this `kind` or newer than `version`, or
            the caller's block raised one of `CORRUPTION_ERRORS` while interpreting it.
    """
    if not path.is_file():
        raise InputError(f"there is no {kind} file {path}")
    try:
        with safe_open(path, "pt") as file:
            header = parse_json((file.metadata() or {})["endostream"], f"the header of {path}")
            if (stored_kind := header.pop("kind")) != kind:
                raise InputError(f"{path} is for {stored_kind}, not for {kind}")
            check_format_version(header.pop("version"), version, path)
            yield header, {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise InputError(f"cannot read {path}: {get_error_message(error)}") from error
    except CORRUPTION_ERRORS as error:
        raise InputError(f"{path} is damaged, or is not an endostream {kind} file") from error
