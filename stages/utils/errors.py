"""User-facing errors. Each message names the cause and, where there is one, the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class EndostreamError(Exception):
    """The work could not be finished."""

    exit_status = 1


class InputError(EndostreamError):
    """The input, an output's name or a setting is invalid."""

    exit_status = 2


class NewerVersionError(InputError):
    """A stored file has a later format version, so it must be neither read nor replaced."""


def check_format_version(version: int, supported_version: int, path: Path) -> None:
    """Raise NewerVersionError if `version`, stored in `path`, exceeds `supported_version`."""
    if version > supported_version:
        raise NewerVersionError(f"{path} is from a newer endostream; upgrade to use it")


def get_error_message(error: Exception) -> str:
    """Return the message of `error`, without the errno and file name that OSError and PyAV add."""
    return str(getattr(error, "strerror", None) or error)


def format_error(error: BaseException) -> str:
    """Format an internal `error` as one line: its type and the start of its message."""
    return f"{type(error).__name__}: {error}".splitlines()[0]


def describe_error(error: BaseException) -> str:
    """Return the message of an EndostreamError, or `format_error` of any other exception."""
    return str(error) if isinstance(error, EndostreamError) else format_error(error)


@contextmanager
def translate_write_errors(
    path: Path | str, *library_error_types: type[Exception]
) -> Iterator[None]:
    """Convert a failed write into an EndostreamError that names `path`.

    Args:
        path: The file, or the redacted name of a stream.
        library_error_types: Exception types to convert in addition to OSError.
    """
    error_types: tuple[type[Exception], ...] = (OSError, *library_error_types)
    try:
        yield
    except error_types as error:
        # A stream's error contains its unredacted URL, so it is not chained.
        cause = error if isinstance(path, Path) else None
        raise EndostreamError(f"cannot write {path}: {get_error_message(error)}") from cause
