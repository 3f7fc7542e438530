"""Naming and ownership of the source recordings that a live run writes next to its output."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from stages.media.writers.provenance import has_output_encoding, has_source_recording_layout
from stages.media.writers.tags import read_tags
from stages.media.writers.video import CONTAINERS
from stages.utils.errors import InputError, translate_write_errors
from stages.utils.files import is_same_file
from stages.utils.locks import get_lock_path
from stages.utils.outputs import Output

SUFFIXES = (".ts", ".mkv", ".nut")
SOURCE_NAME = re.compile(
    r"(?P<base>.+\.source)(?:-(?P<part>[2-9]|[1-9][0-9]+))?\.(?:ts|mkv|nut)", re.DOTALL
)
# It identifies the output by its suffix alone, as the rest of a name can be a patient's.
MARKER = "endostream source part={part} output={suffix} origin={origin};"
MARKER_PATTERN = re.compile(rb"endostream source part=(\d{1,9}) output=([.\w]+) origin=(\w+);")
PROBE_BYTES = 1 << 16
# Release 0.1.0 wrote no marker. It closed an output and its source recording together.
MAX_CLOSE_INTERVAL_SECONDS = 5


def get_source_lock_path(path: Path) -> Path | None:
    """Return the lock of the source recordings that `path` is named as one of, if it is."""
    target = path.resolve()
    match = SOURCE_NAME.fullmatch(target.name)
    return get_lock_path(target.with_name(match["base"])) if match else None


class SourceRecordings(Output):
    """`case.source.ts`, `case.source-2.ts` and so on, for the output `case.mp4`.

    `overwrite` covers those that endostream recorded for an output of that very name.
    """

    def __init__(self, output_path: Path, is_live: bool = True, is_piped: bool = False) -> None:
        """Name the recordings of `output_path`.

        Args:
        output_path: The video or directory that they are next to.
        is_live: Whether the source is live, so that they will be its only copy.
        is_piped: Whether the source is a pipe, whose writer could be reading any file.
        """
        is_video = output_path.suffix.lower() in CONTAINERS
        if output_path.name in ("", ".."):
            output_path = output_path.resolve()
        stem = output_path.stem if is_video else output_path.name
        super().__init__(output_path.with_name(f"{stem}.source"))
        self.output_path = output_path
        self.output_suffix = output_path.suffix if is_video else "directory"
        self.is_live = is_live
        self.is_piped = is_piped
        self.replaceable_paths: list[Path] = []
        self.part_number = 0

    def get_lock_path(self) -> Path:
        return get_lock_path(self.path)

    def includes_path(self, path: Path) -> bool:
        return self._is_part(path) or self._is_part(path.resolve())

    def list_files(self) -> list[Path]:
        if not self.path.parent.is_dir():
            return []
        return sorted(filter(self._is_part, self.path.parent.iterdir()))

    def check_location(self, outputs: Sequence[Output]) -> None:
        # `path` is only the prefix of the recordings' names.
        directory = self.path.absolute().parent
        if directory.is_dir() and not os.access(directory, os.W_OK):
            raise InputError(
                f"cannot record the source: no permission to write to {directory}; "
                "choose another output, or add --no-record-source"
            )

    def check_existing(self, overwrite: bool, outputs: Sequence[Output]) -> None:
        paths = self.list_files()
        for path in paths:
            if objection := self._find_objection(path, paths):
                raise InputError(
                    f"{path} already exists and {objection}; move or delete it, "
                    "choose another output name, or add --no-record-source"
                )
        for path in paths:
            Output(path).check_existing(overwrite, outputs)
        self.replaceable_paths = paths

    def start_part(self) -> tuple[Path, dict[str, str]]:
        """Return the next recording's path, without a suffix, and its container metadata.

        The first call deletes an overwritten run's recordings, which would pass for this run's.
        """
        while self.replaceable_paths:
            path = self.replaceable_paths.pop()
            with translate_write_errors(path):
                path.unlink(missing_ok=True)
        self.part_number += 1
        while self._is_part_taken():  # Another program created it after the reservation.
            self.part_number += 1
        origin = "live" if self.is_live else "recording"
        marker = MARKER.format(part=self.part_number, suffix=self.output_suffix, origin=origin)
        # MPEG-TS stores only the service's names, and the other containers store any key.
        return self._get_part_path(), {"service_name": marker}

    def _get_part_path(self, suffix: str = "") -> Path:
        part_suffix = f"-{self.part_number}" if self.part_number > 1 else ""
        return self.path.absolute().with_name(f"{self.path.name}{part_suffix}{suffix}")

    def _is_part_taken(self) -> bool:
        paths = [self._get_part_path(suffix) for suffix in SUFFIXES]
        return any(path.exists() or path.is_symlink() for path in paths)

    def _is_part(self, path: Path) -> bool:
        match = SOURCE_NAME.fullmatch(path.name)
        if not match or match["base"].casefold() != self.path.name.casefold():
            return False
        # The file system decides whether the case of a name matters.
        return is_same_file(
            path, self.path.with_name(self.path.name + path.name[match.end("base") :])
        )

    def _find_objection(self, path: Path, paths: list[Path]) -> str | None:
        """Return why `overwrite` does not cover `path`, which is one of `paths`."""
        unknown = f"is not known to be the source recording of {self.output_path.name}"
        if path.is_symlink() or not path.is_file():
            return unknown
        with path.open("rb") as file:
            header = file.read(PROBE_BYTES)
        if not header:
            return None
        origin = "unknown"
        if marker := MARKER_PATTERN.search(header):
            part, suffix, origin = (group.decode() for group in marker.groups())
            name_match = SOURCE_NAME.fullmatch(path.name)
            if not name_match or part != (name_match["part"] or "1"):
                return unknown
            if suffix != self.output_suffix:
                return f"is the source recording of another output ({suffix})"
        elif not self._is_unmarked_recording(path, paths):
            return unknown
        if self.is_piped and not self.is_live and (origin == "live" or len(paths) > 1):
            return "could be what is piped into standard input"
        return None

    def _is_unmarked_recording(self, path: Path, paths: list[Path]) -> bool:
        """Return whether release 0.1.0 recorded `path` together with the existing output."""
        siblings = [self.path.with_suffix(suffix) for suffix in ("", *CONTAINERS)]
        if any(other.exists() and not is_same_file(other, self.output_path) for other in siblings):
            return False
        is_unmarked_output = has_output_encoding(self.output_path) and not read_tags(
            self.output_path
        )
        if not (is_unmarked_output and has_source_recording_layout(path)):
            return False
        close_time = max(other.lstat().st_mtime for other in paths)
        return abs(self.output_path.stat().st_mtime - close_time) <= MAX_CLOSE_INTERVAL_SECONDS
