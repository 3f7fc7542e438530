"""Exclusive lock files. The kernel releases one when its process dies, however it dies."""

import hashlib
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from filelock import FileLock, Timeout

from stages.utils.errors import InputError, translate_write_errors

LOCK_SUFFIX = ".endostream-lock"
TERMINATION_SIGNALS = ("SIGTERM", "SIGHUP")
MAX_NAME_BYTES = 200  # File systems allow 255, which must also hold the dot and LOCK_SUFFIX.


def get_lock_path(path: Path) -> Path:
    """Return the hidden sibling of `path` that locks it, after following symbolic links.

    It contains `path`'s own name, so the file system's case folding applies to both.
    """
    target = Path(os.path.realpath(path))
    name = target.name
    if len(os.fsencode(name)) > MAX_NAME_BYTES:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return target.with_name(f".{name}{LOCK_SUFFIX}")


class _Terminated(BaseException):
    """Unwinds the stack after a signal. Its argument is the signal's number."""


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Run the enclosed cleanups before SIGTERM or SIGHUP ends the process.

    A signal that the program handles or ignores is left alone, as are other threads than the main.
    """

    def raise_terminated(signal_number: int, _: FrameType | None) -> None:
        raise _Terminated(signal_number)

    signal_numbers = []
    if threading.current_thread() is threading.main_thread():
        candidates = [member for member in signal.Signals if member.name in TERMINATION_SIGNALS]
        signal_numbers = [n for n in candidates if signal.getsignal(n) == signal.SIG_DFL]
    try:
        for signal_number in signal_numbers:
            signal.signal(signal_number, raise_terminated)
        yield
    except _Terminated as termination:
        if signal_numbers:
            signal.signal(termination.args[0], signal.SIG_DFL)
            signal.raise_signal(termination.args[0])
        raise
    finally:
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)


@contextmanager
def hold_lock(lock_path: Path, output_path: Path, timeout_seconds: float) -> Iterator[None]:
    """Exclude other processes and threads, and delete `lock_path` on exit.

    Raises:
        InputError: The lock is still held after `timeout_seconds`. It names `output_path`.
    """
    lock = FileLock(lock_path, timeout_seconds)
    with translate_write_errors(output_path):
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"another run is writing {output_path}") from None
    try:
        yield
    finally:
        # Unlink first: FileLock retries when it has locked a file that has no name any more.
        # Windows cannot unlink an open file, and there `release` deletes it.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
