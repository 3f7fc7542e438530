"""The record that lets an interrupted run be finished. It is removed when the run is."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from pipeline.offline.input_hash import hash_json
from pipeline.runtime.checkpoint import CheckpointStore
from pipeline.runtime.job import OutputPaths
from stages.encode.stage import EncodeStage, is_directory_output
from stages.media.readers.images import is_image
from stages.media.writers.frame_csv import read_generated_indices
from stages.media.writers.partial_video import PartialVideo
from stages.utils.errors import (
    EndostreamError,
    InputError,
    check_format_version,
    translate_write_errors,
)
from stages.utils.files import TEMPORARY_NAME_FORMAT, is_same_file, write_atomic
from stages.utils.outputs import Output, OutputDirectory
from stages.utils.parsing import parse_json
from stages.utils.urls import is_stream

FORMAT_VERSION = 1
HEAD_BYTES = 4096
MISMATCH_PHRASES = {
    "input": "the input has",
    "settings": "the settings have",
    "networks": "the networks have",
    "outputs": "the outputs named have",
}


class ResumeError(InputError):
    """The record is for another run, or is damaged."""


def hash_networks(fingerprints: dict[str, str]) -> str:
    """Return the hash by which a record identifies its networks."""
    return hash_json(list(fingerprints.values()))


class ResumeState:
    """A run's resume directory: next to the first output, or inside it if that is a directory."""

    def __init__(self, targets: OutputPaths) -> None:
        self.targets = targets
        self.names = [n for n in (*targets.outputs, targets.masks, targets.csv) if n]
        first_name = self.names[0]
        is_directory = first_name == targets.masks or is_directory_output(first_name)
        self.directory = (
            Path(first_name, ".resume") if is_directory else Path(f"{first_name}.resume")
        )
        self.file = self.directory / "run.json"
        self.checkpoints = CheckpointStore(self.directory)
        self.heads_file = self.directory / "heads.json"
        """A digest of each output file's start, to notice one that another program has replaced."""
        self.is_needed = False
        """Whether the outputs hold frames that a later run could resume from."""

    @classmethod
    def from_targets(cls, targets: OutputPaths) -> Self | None:
        """Return None if `targets` cannot be resumed: it has a stream, an image, or no output."""
        has_unresumable_output = any(
            is_stream(name) or (not is_directory_output(name) and is_image(Path(name)))
            for name in targets.outputs
        )
        has_output = targets.outputs or targets.masks or targets.csv
        return cls(targets) if has_output and not has_unresumable_output else None

    @contextmanager
    def track_run(self, run_hashes: dict[str, str], resume: bool) -> Iterator[None]:
        """Write the record, or validate it if `resume`. On exit, delete it unless `is_needed`."""
        relative_paths = [os.path.relpath(name, self.directory) for name in self.names]
        run_hashes = run_hashes | {"outputs": hash_json(relative_paths)}
        report_hash = hash_json(os.path.relpath(self.targets.report or ".", self.directory))
        if resume:
            self._validate_record(run_hashes, report_hash)
        self.is_needed = resume
        try:
            with translate_write_errors(self.directory):
                self.heads_file.unlink(missing_ok=True)
            if not resume:
                self._clear_progress()
                content = json.dumps(
                    {"version": FORMAT_VERSION, "report": report_hash} | run_hashes
                )
                write_atomic(self.file, content.encode())
            yield
        finally:
            if self.is_needed:
                # On a full disk, the run can still be resumed without this file.
                with suppress(EndostreamError, OSError):
                    write_atomic(self.heads_file, json.dumps(self._hash_heads()).encode())
            else:
                self.delete_record()

    def has_networks(self, fingerprints: dict[str, str]) -> bool:
        """Return whether the record is intact, and its run used the networks in `fingerprints`."""
        try:
            return bool(_read_json(self.file)["networks"] == hash_networks(fingerprints))
        except (OSError, ValueError, KeyError, TypeError):
            return False

    def delete_record(self) -> None:
        """Delete the record, and its directory unless that holds other files."""
        self._clear_progress()
        for path in self.list_files():
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.directory.rmdir()

    def list_files(self) -> list[Path]:
        """Return the record's own files, which need not exist. Release 0.1.0 left a `lock`."""
        paths = [self.file, self.heads_file, self.directory / "lock"]
        return [
            *paths,
            *self.checkpoints.list_files(),
            *self.directory.glob(TEMPORARY_NAME_FORMAT.format("*")),
        ]

    def list_side_outputs(self, resume: bool) -> list[Output]:
        """Return what must be reserved besides the named outputs."""
        return [_RecordDirectory(self, resume), *list_partial_videos(self.targets)]

    def find_resume_index(self, encode: EncodeStage) -> int | None:
        """Return the newest checkpoint that every output has persisted, or None to restart."""
        for index in self.checkpoints.list_complete():
            with suppress(InputError):
                if encode.has_persisted(self.checkpoints.read(index)):
                    self.checkpoints.remove_where(lambda other_index: other_index > index)  # noqa: B023
                    return index
        self._clear_progress()
        return None

    def _validate_record(self, run_hashes: dict[str, str], report_hash: str) -> None:
        try:
            stored = _read_json(self.file)
            check_format_version(stored["version"], FORMAT_VERSION, self.directory)
            changed_keys = [name for name in run_hashes if stored[name] != run_hashes[name]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ResumeError(
                f"{self.directory} is damaged; start again with --overwrite"
            ) from error
        if changed_keys:
            raise ResumeError(
                f"cannot resume {self.names[0]}: {MISMATCH_PHRASES[changed_keys[0]]} changed; "
                "repeat the first command, or start again with --overwrite"
            )

        if self.targets.report and stored.get("report") != report_hash:
            Output(Path(self.targets.report)).check_existing(overwrite=False, outputs=())
        if modified_name := self._find_modified_output():
            raise ResumeError(
                f"cannot resume: {modified_name} was modified after the interruption; "
                "move it away, or start again with --overwrite"
            )

    def _find_modified_output(self) -> str | None:
        """Return the name of an output whose content is not the interrupted run's."""
        csv = self.targets.csv
        if csv and Path(csv).is_file() and read_generated_indices(Path(csv)) is None:
            return csv
        stored_heads = _read_json(self.heads_file) if self.heads_file.is_file() else []
        if not isinstance(stored_heads, list):
            raise ResumeError(f"{self.heads_file} is damaged; start again with --overwrite")
        for name, head, stored_head in zip(
            self.names, self._hash_heads(), stored_heads, strict=False
        ):
            if head and head != stored_head and name != csv:
                return name
        return None

    def _hash_heads(self) -> list[str | None]:
        """Return None for each output that is absent, empty or not a regular file."""
        heads: list[str | None] = []
        for path in map(Path, self.names):
            content = b""
            if path.is_file():
                with path.open("rb") as file:
                    content = file.read(HEAD_BYTES)
            heads.append(hashlib.sha256(content).hexdigest() if content else None)
        return heads

    def _clear_progress(self) -> None:
        self.checkpoints.remove_where(lambda index: True)
        for name in self.targets.outputs:
            if not is_directory_output(name):
                PartialVideo(Path(name)).discard_copy()


def list_partial_videos(targets: OutputPaths) -> list[Output]:
    """Return the hidden files that resuming can leave next to `targets`, and a new run deletes."""
    names = [name for name in targets.outputs if not (is_stream(name) or is_directory_output(name))]
    return [_PartialVideo(Path(name)) for name in names]


def discard_stale_record(name: str) -> None:
    """Delete an earlier run's record of the output `name`, which another run is about to write.

    Resuming from that record would destroy the new content.
    """
    record = ResumeState(OutputPaths(outputs=(name,)))
    with suppress(ResumeError, OSError):
        values = _read_json(record.file)
        if isinstance(values, dict) and values.keys() >= MISMATCH_PHRASES.keys():
            record.delete_record()


class _RecordDirectory(OutputDirectory):
    """The first output's lock protects it."""

    def __init__(self, record: ResumeState, resume: bool) -> None:
        super().__init__(record.directory)
        self.record = record
        self.resume = resume

    def includes_path(self, path: Path) -> bool:
        return is_same_file(path.resolve().parent, self.path)

    def list_files(self) -> list[Path]:
        return self.record.list_files()

    def check_existing(self, overwrite: bool, outputs: Sequence[Output]) -> None:
        name = self.record.names[0]
        is_unfinished = self.record.file.exists()
        if is_unfinished and not overwrite:
            raise InputError(f"{name} is unfinished; add --resume, or --overwrite")
        # `overwrite` was granted for resuming, but the other run can have finished since.
        if self.resume and not is_unfinished and (overwrite or Path(name).is_file()):
            raise InputError(f"{name} has no unfinished run to resume; it may be complete")


class _PartialVideo(Output):
    """The hidden file that holds a video's packets while it is resumed."""

    def __init__(self, video_path: Path) -> None:
        super().__init__(PartialVideo(video_path).temporary_path)

    def get_lock_path(self) -> None:
        """Return None, as the video's lock protects it."""

    def check_location(self, outputs: Sequence[Output]) -> None:
        """Accept its location, which is the video's."""


def _read_json(path: Path) -> Any:
    try:
        return parse_json(path.read_bytes(), str(path))
    except InputError as error:
        raise ResumeError(f"{error}; start again with --overwrite") from error
