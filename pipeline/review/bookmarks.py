"""A recording's bookmarks. Each change is on the disk before it is acknowledged."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_data_path
from pydantic import ConfigDict

from pipeline.review.bookmark import Bookmark, BookmarkEdit
from pipeline.review.file_anchors import FileAnchor, FileAnchors
from pipeline.review.study import compute_content_key
from stages.utils.config import Config
from stages.utils.errors import (
    EndostreamError,
    InputError,
    check_format_version,
    get_error_message,
    translate_write_errors,
)
from stages.utils.files import write_atomic
from stages.utils.parsing import parse_json_object

FORMAT_VERSION = 3
"""Version 1 has no `reason`. Version 2 has no `samples`, and of a bookmark's later fields only
`note`."""
FIRST_ANCHORED_VERSION = 3
MAX_BOOKMARK_COUNT = 2000
LOCK_TIMEOUT_SECONDS = 5
# Files before version 3 are found if at most this many images have been added since.
MAX_ADDED_FILE_COUNT = 16


class _Version(Config):
    """The one key that every version of the format has."""

    model_config = ConfigDict(extra="ignore")
    version: int


class _BookmarkFile(Config):
    version: int
    recording: str
    """The recording's content key when the file was created."""
    samples: Sequence[FileAnchor] = ()
    """Some of a directory's files, by which it is recognized after its content key has changed."""
    owners: Sequence[str] = ()
    """Hashes of the directory's path and content at the last edit. Either identifies it."""
    bookmarks: list[Bookmark]


class BookmarkList(NamedTuple):
    by_frame: dict[int, Bookmark]
    orphans: list[Bookmark]
    """Those whose file is no longer in the directory. They are kept, in case it returns."""


class Bookmarks:
    """Stored in the user's data directory by default, since archives are often read-only."""

    def __init__(
        self, files: Sequence[Path], path: Path | None, frame_files: Sequence[Path] | None = None
    ) -> None:
        """Find the bookmarks of the recording in `files`.

        Args:
            path: The file that stores them, instead of one in the data directory.
            frame_files: For a directory, the file that holds each frame.

        Raises:
            InputError: The file cannot be read, so it must not be replaced, or it belongs to
                another recording.
        """
        self._files = files
        self._anchors = FileAnchors(frame_files) if frame_files else None
        self._has_one_file_per_frame = frame_files == files
        sizes = None
        if self._anchors and self._has_one_file_per_frame:
            sizes = list(self._anchors.sizes.values())
        self.content_key = compute_content_key(files, sizes)
        self.key = self.content_key
        """The stored `recording`, which stays the same when a directory changes."""
        self._is_path_fixed = path is not None
        directory = user_data_path("endostream", False) / "bookmarks"
        self.path = path or directory / f"{self.key}.json"
        self._legacy_anchors = self._anchors
        """The directory as it was when any bookmarks without an anchor were stored."""
        self._inherited: _BookmarkFile | None = None
        """The bookmarks that another directory has on this one's images, until the first edit."""
        self._find_stored_file()
        stored = self._read_file()
        if self._anchors and stored and not stored.samples:
            # Add the anchors now, as the directory may change before the next edit.
            with suppress(EndostreamError), self._modify_bookmarks():
                pass

    def load_bookmarks(self) -> BookmarkList:
        """Return the stored bookmarks, in order, with the indices that their frames now have."""
        stored = self._read_file()
        by_frame: dict[int, Bookmark] = {}
        orphans = []
        for bookmark in stored.bookmarks if stored else []:
            index: int | None = bookmark.frame
            anchor = bookmark.file
            if self._anchors and self._legacy_anchors:
                anchor = anchor or self._legacy_anchors.create_anchor(bookmark.frame)
                index = self._anchors.find_index(anchor) if anchor else None
            if index is None or index in by_frame:
                orphans.append(bookmark.model_copy(update={"file": anchor}))
            else:
                by_frame[index] = bookmark.model_copy(update={"frame": index, "file": anchor})
        return BookmarkList(dict(sorted(by_frame.items())), orphans)

    def compute_revision(self) -> str:
        """Return a hash of the stored file, which is much quicker than loading it."""
        try:
            return hashlib.sha256(self.path.read_bytes()).hexdigest()[:16]
        except OSError as error:
            return type(error).__name__

    def list_bookmarks(self) -> list[Bookmark]:
        """Return the bookmarks whose frames are in the recording, in order."""
        return list(self.load_bookmarks().by_frame.values())

    def edit_bookmark(self, initial: Bookmark, edit: BookmarkEdit) -> None:
        """Apply `edit` to the bookmark of `initial.frame`, or to `initial` if there is none.

        A landmark that `edit` sets is removed from any other bookmark.
        """
        index = initial.frame
        with self._modify_bookmarks() as by_frame:
            if index not in by_frame:
                if len(by_frame) >= MAX_BOOKMARK_COUNT:
                    raise InputError(f"a study can have at most {MAX_BOOKMARK_COUNT} bookmarks")
                anchor = self._anchors.create_anchor(index) if self._anchors else None
                by_frame[index] = initial.model_copy(update={"file": anchor})
            for other in by_frame.values():
                if edit.landmark and other.landmark == edit.landmark:
                    by_frame[other.frame] = other.apply_edit(BookmarkEdit(landmark=""))
            by_frame[index] = by_frame[index].apply_edit(edit)

    def remove_bookmark(self, index: int, revision: str) -> None:
        """Remove the bookmark of frame `index`. Raise InputError unless it has `revision`."""
        with self._modify_bookmarks() as by_frame:
            if (bookmark := by_frame.pop(index, None)) and bookmark.revision != revision:
                raise InputError(
                    f"The bookmark on frame {index} was changed elsewhere, so it was not removed."
                )

    @contextmanager
    def _modify_bookmarks(self) -> Iterator[dict[int, Bookmark]]:
        """Yield the bookmarks by frame, and store them. A lock serializes concurrent reviews."""
        if not self.path.exists():
            self._find_stored_file()  # A review of another state of the directory may have one.
        with translate_write_errors(self.path):
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(f"{self.path}.lock", LOCK_TIMEOUT_SECONDS):
                by_frame, orphans = self.load_bookmarks()
                yield by_frame
                stored = _BookmarkFile(
                    version=FORMAT_VERSION,
                    recording=self.key,
                    samples=self._anchors.samples if self._anchors else [],
                    owners=self._owners,
                    bookmarks=[*(by_frame[index] for index in sorted(by_frame)), *orphans],
                )
                write_atomic(self.path, json.dumps(stored.model_dump(), indent=1).encode())

    @cached_property
    def _owners(self) -> list[str]:
        directory = Path(os.path.commonpath(self._files)).resolve()
        return [hashlib.sha256(os.fsencode(directory)).hexdigest()[:24], self.content_key]

    def _read_file(self) -> _BookmarkFile | None:
        if not self.path.exists():
            return self._inherited
        stored = _parse_file(self.path)
        if stored.recording != self.key:
            raise InputError(f"{self.path} holds the bookmarks of another recording")
        return stored

    def _find_stored_file(self) -> None:
        """Set `path` and `key` to those of an earlier state of the directory, if it has a file."""
        if not self._anchors:
            return
        paths = [self.path]
        if not self._is_path_fixed and not self.path.exists():
            paths = sorted(self.path.parent.glob("*.json"))
        stored_by_path = {}
        for path in paths:
            with suppress(InputError):  # `_read_file` reports it, if it is this recording's.
                stored_by_path[path] = _parse_file(path)
        if self.path in stored_by_path and stored_by_path[self.path].recording == self.key:
            return
        overlaps = {
            path: self._anchors.measure_overlap(stored.samples)
            for path, stored in stored_by_path.items()
        }
        own_paths = [
            path
            for path, stored in stored_by_path.items()
            if overlaps[path] and (self._is_path_fixed or set(stored.owners) & set(self._owners))
        ]
        if own_paths:
            self.path = max(own_paths, key=overlaps.__getitem__)
            self.key = stored_by_path[self.path].recording
        elif any(overlaps.values()):
            # Sharing that file would show each directory the notes on the other's images.
            other = stored_by_path[max(overlaps, key=overlaps.__getitem__)]
            shared_bookmarks = [
                bookmark
                for bookmark in other.bookmarks
                if bookmark.file and self._anchors.find_index(bookmark.file) is not None
            ]
            self._inherited = other.model_copy(update={"bookmarks": shared_bookmarks})
        elif self._has_one_file_per_frame:
            legacy_paths = {
                stored.recording: path
                for path, stored in stored_by_path.items()
                if stored.version < FIRST_ANCHORED_VERSION
            }
            self._find_legacy_file(legacy_paths)

    def _find_legacy_file(self, paths_by_key: dict[str, Path]) -> None:
        """Look for the content key that the directory had before its newest files were added."""
        if not paths_by_key or not self._anchors:
            return
        sizes = dict(self._anchors.sizes)
        files_by_age = sorted(self._files, key=lambda file: file.stat().st_ctime_ns, reverse=True)
        for added_file in files_by_age[: min(MAX_ADDED_FILE_COUNT, len(sizes) - 1)]:
            del sizes[added_file]
            key = compute_content_key(list(sizes), list(sizes.values()))
            if key in paths_by_key:
                self.path = paths_by_key[key]
                self.key = key
                self._legacy_anchors = FileAnchors(list(sizes))
                return


def _parse_file(path: Path) -> _BookmarkFile:
    try:
        values = parse_json_object(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(
            f"cannot read the bookmarks in {path}: {get_error_message(error)}"
        ) from error
    check_format_version(_Version.parse(values, str(path)).version, FORMAT_VERSION, path)
    return _BookmarkFile.parse(values, str(path))
