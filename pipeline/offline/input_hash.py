"""Identifying an input and its settings by hashes alone, as a file name may name a patient."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from pipeline.config.settings import FILE_SETTINGS, MACHINE_SETTINGS, Settings
from stages.utils.errors import InputError, get_error_message

# A larger input is identified by its files' sizes and modification times.
MAX_HASHED_BYTES = 256 << 20


def compute_run_hashes(files: Sequence[Path], settings: Settings) -> dict[str, str]:
    """Return the SHA-256 hashes of the input `files` and of the settings that affect pixels."""
    values = settings.model_dump(exclude=set(MACHINE_SETTINGS), exclude_defaults=True)
    for name in FILE_SETTINGS:
        if name in values and Path(values[name]).is_file():
            values[name] = _hash_files([Path(values[name])])
    return {"input": _hash_files(files), "settings": hash_json(values)}


def hash_json(values: object) -> str:
    """Return the hexadecimal SHA-256 of `values` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _hash_files(files: Sequence[Path]) -> str:
    hasher = hashlib.sha256()
    try:
        file_stats = [file.stat() for file in files]
        hashes_content = sum(file_stat.st_size for file_stat in file_stats) <= MAX_HASHED_BYTES
        for file, file_stat in zip(files, file_stats, strict=True):
            hasher.update(os.fsencode(file.name) if len(files) > 1 else b"")
            hasher.update(
                b"%d %d" % (file_stat.st_size, 0 if hashes_content else file_stat.st_mtime_ns)
            )
            with file.open("rb") as stream:
                while hashes_content and (chunk := stream.read(1 << 20)):
                    hasher.update(chunk)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {get_error_message(error)}") from error
    return hasher.hexdigest()
