"""The results of passes over a recording, kept between openings.

An entry holds only numbers, and its name is a hash, so it has no pixels and no file names.
"""

import hashlib
import io
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from pipeline.offline.input_hash import hash_json
from stages.utils.errors import EndostreamError, get_error_message, translate_write_errors
from stages.utils.files import write_atomic

MAX_ENTRY_COUNT = 200
PRIVATE_DIRECTORY_MODE = 0o700
PRIVATE_FILE_MODE = 0o600

log = logging.getLogger("endostream")


class PassCache:
    """The entries of one recording. Any change to one of its files gives them new names."""

    def __init__(self, directory: Path, files: Sequence[Path], settings: object) -> None:
        """Identify `files` as they are now. `settings` is JSON of whatever else affects results."""
        self.directory = directory
        digest = hashlib.sha256(hash_json(settings).encode())
        for file in files:
            # Unlike the modification time, the change time cannot be preserved by a copy.
            status = file.stat()
            digest.update(os.fsencode(file.name))
            digest.update(b"/%d %d %d/" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        self._input_hash = digest.hexdigest()

    def load_entry(
        self, name: str, shape: tuple[int, int]
    ) -> tuple[NDArray[np.float32], NDArray[np.uint8]] | None:
        """Return the values, of `shape`, and each frame's state. None if absent or corrupt."""
        path = self._get_path(name)
        try:
            with path.open("rb") as file, np.load(file) as entry:
                values = entry["values"].astype(np.float32)
                states = entry["states"].astype(np.uint8)
        except (OSError, ValueError, EOFError, KeyError, BadZipFile):
            return None
        with suppress(OSError):
            path.touch()  # The least recently used entries are removed first.
        return (values, states) if (values.shape, states.shape) == (shape, shape[:1]) else None

    def save_entry(self, name: str, values: NDArray[np.float32], states: NDArray[np.uint8]) -> None:
        """Store an entry. A failure is only logged, as the pass can be repeated."""
        content = io.BytesIO()
        np.savez(content, values=values, states=states)
        path = self._get_path(name)
        try:
            with translate_write_errors(path):
                self.directory.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
                self.directory.chmod(PRIVATE_DIRECTORY_MODE)
                write_atomic(path, content.getvalue())
                path.chmod(PRIVATE_FILE_MODE)
        except EndostreamError as error:
            log.warning("The timeline is not cached: %s.", get_error_message(error))
        with suppress(OSError):  # Another review may be removing entries too.
            entries = sorted(self.directory.glob("*.npz"), key=lambda entry: entry.stat().st_mtime)
            for entry in entries[:-MAX_ENTRY_COUNT]:
                entry.unlink()

    def _get_path(self, name: str) -> Path:
        return self.directory / f"{hash_json([self._input_hash, name])[:32]}.npz"
