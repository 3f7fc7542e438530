"""Finding a bookmark's frame by the content of its file, after a directory has changed."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from pydantic import Field

from pipeline.review.study import get_display_name
from stages.utils.config import Config

FINGERPRINT_SAMPLE_BYTES = 4096
SAMPLED_FILE_COUNT = 32


class FileAnchor(Config):
    """Identifies a frame without its index."""

    name: str
    size: int
    digest: str
    """Of three samples of the file's content."""
    offset: int = Field(0, ge=0)
    """The frame's index within the file."""


class FileAnchors:
    """Converts between the indices and the anchors of a directory's frames."""

    def __init__(self, frame_files: Sequence[Path]) -> None:
        self._frame_files = frame_files
        self._digests: dict[Path, str] = {}
        self._files_by_content: dict[int, dict[str | None, Path]] = {}
        """By size and then by digest, for the sizes that have been searched."""
        self._first_indices: dict[Path, int] = {}
        for index, file in enumerate(frame_files):
            self._first_indices.setdefault(file, index)
        self.sizes = {file: file.stat().st_size for file in self._first_indices}

    def create_anchor(self, index: int) -> FileAnchor | None:
        """Return the anchor of frame `index`, or None if there is no such frame or file."""
        if index >= len(self._frame_files):
            return None
        file = self._frame_files[index]
        if (digest := self._compute_digest(file)) is None:
            return None
        offset = index - self._first_indices[file]
        name = get_display_name(file)
        return FileAnchor(name=name, size=self.sizes[file], digest=digest, offset=offset)

    def find_index(self, anchor: FileAnchor) -> int | None:
        """Return the index of the frame, or None if no file has its content any more.

        Of several identical files, the one with the anchor's name is preferred.
        """
        if (file := self._find_file(anchor)) is None:
            return None
        index = self._first_indices[file] + anchor.offset
        return index if index < len(self._frame_files) else None

    def _find_file(self, anchor: FileAnchor) -> Path | None:
        for file in self._files_by_name.get(anchor.name, []):
            if self.sizes[file] == anchor.size and self._compute_digest(file) == anchor.digest:
                return file
        if anchor.size not in self._files_by_content:
            files = reversed(self._files_by_size.get(anchor.size, []))
            self._files_by_content[anchor.size] = {
                self._compute_digest(file): file for file in files
            }
        return self._files_by_content[anchor.size].get(anchor.digest)

    @cached_property
    def samples(self) -> list[FileAnchor]:
        """Anchors spread over the directory, with distinct content, by which it is recognized."""
        count = len(self._frame_files)
        indices = {count * rank // SAMPLED_FILE_COUNT for rank in range(SAMPLED_FILE_COUNT)}
        anchors = filter(None, map(self.create_anchor, sorted(indices)))
        return list({anchor.digest: anchor for anchor in anchors}.values())

    def measure_overlap(self, samples: Sequence[FileAnchor]) -> float:
        """Return the fraction of `samples` that the directory holds, or 0 if it is half or less."""
        missing_count = 0
        for anchor in samples:
            if self.find_index(anchor) is None:
                missing_count += 1
            if 2 * missing_count >= len(samples):
                return 0
        return 1 - missing_count / len(samples) if samples else 0

    @cached_property
    def _files_by_name(self) -> dict[str, list[Path]]:
        files_by_name = defaultdict(list)
        for file in self.sizes:
            files_by_name[get_display_name(file)].append(file)
        return files_by_name

    @cached_property
    def _files_by_size(self) -> dict[int, list[Path]]:
        files_by_size = defaultdict(list)
        for file, size in self.sizes.items():
            files_by_size[size].append(file)
        return files_by_size

    def _compute_digest(self, file: Path) -> str | None:
        """Return None if `file` cannot be read."""
        if file not in self._digests:
            digest = hashlib.sha256()
            try:
                with file.open("rb") as content:
                    for quarter in (1, 2, 3):
                        content.seek(self.sizes[file] * quarter // 4)
                        digest.update(content.read(FINGERPRINT_SAMPLE_BYTES))
            except OSError:
                return None
            self._digests[file] = digest.hexdigest()[:24]
        return self._digests[file]
