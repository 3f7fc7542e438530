"""Atomic file replacement and path comparison."""

from pathlib import Path
from uuid import uuid4

from stages.utils.errors import translate_write_errors

TEMPORARY_NAME_FORMAT = ".endostream-{}.partial"


def write_atomic(path: Path, content: bytes) -> None:
    """Replace `path` atomically, so that a crash leaves either the old file or the new one."""
    with translate_write_errors(path):
        if path.exists() and not path.is_file():  # A pipe or a device.
            path.write_bytes(content)
            return
        target = path.resolve()
        temporary_path = target.with_name(TEMPORARY_NAME_FORMAT.format(uuid4().hex))
        try:
            temporary_path.write_bytes(content)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths refer to the same file, through symbolic or hard links."""
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()
