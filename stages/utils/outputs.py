"""The rule that every command follows when it writes files.

A command reserves all its outputs exclusively before it starts, replaces only what `overwrite`
covers, and never modifies an input. `overwrite` covers a file that the user named. Of the files
whose names endostream chooses, it covers those that endostream wrote.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import permutations
from pathlib import Path

from stages.utils.errors import InputError, get_error_message, translate_write_errors
from stages.utils.locks import LOCK_SUFFIX, get_lock_path, hold_lock, unwind_on_termination

# A killed process's locks can outlast it by a moment.
LOCK_TIMEOUT_SECONDS = 0.5
STDOUT_DESCRIPTOR = 1

InputFile = Path | int
"""A path, or a file descriptor such as that of standard input."""


class Output:
    """One file that the user named. Subclasses are directories and side files."""

    is_directory = False

    def __init__(self, path: Path, lock_path: Path | None = None) -> None:
        """Outputs that are given the same `lock_path` exclude each other."""
        self.path = path
        self._lock_path = lock_path

    def get_lock_path(self) -> Path | None:
        """Return None for a device or a pipe, which has no content to lose."""
        if self.path.exists() and not self.path.is_file():
            return None
        return self._lock_path or get_lock_path(self.path)

    def includes_path(self, path: Path) -> bool:
        """Return whether `path` is one of the files that this output chooses the names of."""
        return False

    def list_files(self) -> list[Path]:
        """Return the paths that this output can replace or delete, none of which may be inputs."""
        return [self.path]

    def check_location(self, outputs: Sequence["Output"]) -> None:
        """Raise InputError if `path` cannot be written once the directories in `outputs` exist."""
        path = self.path
        if path.exists() and path.is_dir() != self.is_directory:
            negation = "not " if self.is_directory else ""
            raise InputError(f"cannot write {path}: it is {negation}a folder")
        parent = path.resolve().parent
        directories = [output.path.resolve() for output in outputs if output.is_directory]
        if not (self.is_directory or path.exists() or parent.is_dir() or parent in directories):
            missing = parent if path.parent.is_dir() else path.parent
            raise InputError(f"cannot write {path}: there is no folder {missing}")
        ancestors = (path, *path.absolute().parents)
        nearest = next(ancestor for ancestor in ancestors if ancestor.exists())
        if nearest != path and not nearest.is_dir():
            raise InputError(f"cannot write {path}: {nearest} is not a folder")
        # The lock file is created next to a regular file.
        for required_path in [path, parent] if path.is_file() else [nearest]:
            if not os.access(required_path, os.W_OK):
                raise InputError(f"cannot write {path}: no permission to write to {required_path}")

    def check_existing(self, overwrite: bool, outputs: Sequence["Output"]) -> None:
        """Raise InputError if existing content may not be replaced. The lock is held.

        Args:
            overwrite: Whether the user allows replacement.
            outputs: Everything in the reservation, including this output.
        """
        if self.path.exists() and not overwrite:
            raise InputError(f"{self.path} already exists; add --overwrite to replace it")


class OutputDirectory(Output):
    """A directory, created for the reservation and removed again if it stays empty."""

    is_directory = True

    def get_lock_path(self) -> Path | None:
        """Return None: by itself, a directory can be shared, and its files are reserved."""
        return None

    def check_existing(self, overwrite: bool, outputs: Sequence[Output]) -> None:
        """Accept any content, as no file is replaced unless it is reserved as well."""

    def has_content(self, outputs: Sequence[Output]) -> bool:
        """Return whether it contains anything but lock files and the directories of `outputs`."""
        directories = [output.path.resolve() for output in outputs if output.is_directory]
        for entry in self.path.iterdir():
            is_reserved = any(path.is_relative_to(entry.resolve()) for path in directories)
            if not (is_reserved or entry.name.endswith(LOCK_SUFFIX)):
                return True
        return False


class ExclusiveDirectory(OutputDirectory):
    """A directory that one run at a time may write. Its lock is inside it."""

    def get_lock_path(self) -> Path:
        return self.path.resolve() / LOCK_SUFFIX


class StandardOutput(Output):
    """Standard output, which the shell may have redirected to an input or to another output."""

    def __init__(self) -> None:
        super().__init__(Path("/dev/stdout"))

    def get_lock_path(self) -> None:
        """Return None, as the shell has already opened it."""

    def list_files(self) -> list[Path]:
        return [self.path] if self.path.is_file() else []

    def check_location(self, outputs: Sequence[Output]) -> None:
        """Accept any destination."""

    def check_existing(self, overwrite: bool, outputs: Sequence[Output]) -> None:
        """Accept any content."""


class Reservation:
    """Outputs whose locks are held."""

    def __init__(self, outputs: Sequence[Output], overwrite: bool) -> None:
        self.outputs = outputs
        self.overwrite = overwrite

    def prepare_file(self, path: Path, is_input_piped: bool = False) -> None:
        """Make `path` safe to open for truncation. Call it once, before the first write.

        Truncation would also empty its other hard links, and end the input of a pipe whose writer
        is reading it. In those cases, an empty file with the same permissions takes its name.

        Raises:
            InputError: Another program has created `path` since it was reserved.
        """
        if not path.is_file():
            return
        Output(path).check_existing(self.overwrite, self.outputs)
        with translate_write_errors(path):
            status = path.stat()
            may_be_read = is_input_piped and not _is_standard_output(path)
            if status.st_nlink > 1 or may_be_read:
                target = path.resolve()
                target.unlink()
                target.touch(stat.S_IMODE(status.st_mode))


@contextmanager
def reserve_outputs(
    outputs: Iterable[Output | Path | None],
    inputs: Iterable[InputFile | None],
    overwrite: bool,
    timeout_seconds: float = LOCK_TIMEOUT_SECONDS,
) -> Iterator[Reservation]:
    """Check `outputs`, and exclude other processes and threads from them until exit.

    Nothing is modified, and only lock files and output directories are created.

    Args:
        outputs: Everything that the command can write. A `Path` is a file; None is ignored.
        inputs: Everything that the command reads. None and nonexistent paths are ignored.
        overwrite: Whether existing outputs may be replaced.
        timeout_seconds: How long to wait for each lock.

    Raises:
        InputError: An output is unwritable, named twice, an input, reserved by another run, or
            exists and may not be replaced.
    """
    reserved = [Output(item) if isinstance(item, Path) else item for item in outputs if item]
    with _translate_read_errors():
        _check_distinct(reserved)
        _check_not_inputs(reserved, inputs)
        for output in reserved:
            output.check_location(reserved)
    with unwind_on_termination(), ExitStack() as stack:
        created_directories: list[Path] = []
        stack.callback(_remove_empty_directories, created_directories)
        for output in reserved:
            if output.is_directory:
                _create_directory(output.path, created_directories)
        locks = {path: output for output in reserved if (path := output.get_lock_path())}
        # With one order for all runs, two that share several outputs cannot both be refused.
        for lock_path in sorted(locks):
            stack.enter_context(hold_lock(lock_path, locks[lock_path].path, timeout_seconds))
        with _translate_read_errors():
            for output in reserved:
                output.check_existing(overwrite, reserved)
        yield Reservation(reserved, overwrite)


@contextmanager
def _translate_read_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {get_error_message(error)}") from error


def _check_distinct(outputs: Sequence[Output]) -> None:
    duplicates = [
        second for first, second in permutations(outputs, 2) if first.includes_path(second.path)
    ]
    targets = set()
    for output in outputs:
        target = _get_file_id(output.path) or output.path.resolve()
        if target in targets:
            duplicates.append(output)
        targets.add(target)
    if duplicates:
        raise InputError(f"{duplicates[0].path} is named for two outputs; give each its own name")


def _check_not_inputs(outputs: Sequence[Output], inputs: Iterable[InputFile | None]) -> None:
    paths = {_get_file_id(path): path for output in outputs for path in output.list_files()}
    paths.pop(None, None)
    if not paths:
        return
    for input_file in inputs:
        if input_file is not None and (path := paths.get(_get_file_id(input_file))):
            raise InputError(f"writing {path} would overwrite the input; choose another name")


def _get_file_id(file: InputFile) -> tuple[int, int] | None:
    """Return the device and inode numbers, which links of either kind share."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _is_standard_output(path: Path) -> bool:
    return _get_file_id(path) == _get_file_id(STDOUT_DESCRIPTOR)


def _create_directory(path: Path, created_directories: list[Path]) -> None:
    target = path.resolve()
    missing = [ancestor for ancestor in (target, *target.parents) if not ancestor.exists()]
    created_directories.extend(reversed(missing))
    with translate_write_errors(path):
        target.mkdir(parents=True, exist_ok=True)


def _remove_empty_directories(directories: list[Path]) -> None:
    for directory in reversed(directories):
        with suppress(OSError):
            directory.rmdir()
