"""Listing, filtering and ordering the files of an input directory."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from unicodedata import normalize

from stages.utils.errors import InputError, get_error_message


def numeric_order(path: Path) -> tuple[list[int | str], str]:
    """Return a sort key that puts `2.png` before `10.png`."""
    parts = re.split(r"(\d+)", _normalize_name(str(path)))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def list_entries(directory: Path) -> list[Path]:
    """Return the files and subdirectories of `directory` that are not hidden, in any order.

    Raises:
        InputError: `directory` cannot be read.
    """
    try:
        # Hidden files include the `._name.jpg` companions that macOS leaves on shared drives.
        return [path for path in directory.iterdir() if path.name[0] != "."]
    except OSError as error:
        raise InputError(f"cannot read {directory}: {get_error_message(error)}") from error


def list_files(directory: Path) -> list[Path]:
    """Return the entries of `directory` that are neither hidden nor directories."""
    return [path for path in list_entries(directory) if not path.is_dir()]


def filter_by_pattern(files: Iterable[Path], pattern: str) -> list[Path]:
    """Return the files whose names match `pattern`, ignoring case.

    `pattern` is one or more globs, separated by `|`. A leading `!` selects all other files instead.
    """
    is_negated = pattern.startswith("!")
    globs = _normalize_name(pattern).removeprefix("!").split("|")

    def is_match(path: Path) -> bool:
        name = _normalize_name(path.name)
        return any(fnmatchcase(name, glob) for glob in globs)

    return [path for path in files if is_match(path) != is_negated]


def _normalize_name(name: str) -> str:
    return normalize("NFC", name).casefold()
