"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

from stages.utils.errors import InputError, format_error


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`. On failure, raise an InputError that says how to install `extra`."""
    try:
        return import_module(module)
    except Exception as error:  # Without TensorRT's libraries, its import raises a bare Exception.
        raise InputError(
            f"this needs the {extra} extra: run pip install '.[{extra}]' in a clone "
            f"({format_error(error)})"
        ) from error
