"""The numbered PNGs in an output directory, and which of them endostream wrote."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from stages.media.writers.png import HEADER_BYTES, build_text_chunk, insert_chunk
from stages.utils.errors import InputError
from stages.utils.files import is_same_file
from stages.utils.outputs import ExclusiveDirectory, Output

FRAME_NAME = re.compile(r"(?:[0-9]{6}|[1-9][0-9]{6,})\.png")
MARKER_KEYWORD = "endostream-frame"
PROBE_BYTES = 128
# Release 0.1.0 wrote no marker, so its frames are recognized by their encoding: 8-bit gray or RGB,
# at zlib's fastest level, with no other chunk than a 300 dpi pHYs for pixels that are not square.
UNMARKED_FRAME = re.compile(
    rb"\x89PNG\r\n\x1a\n\0\0\0\rIHDR(?P<size>.{8})\x08[\0\x02]\0\0\0.{4}"
    rb"(?:\0\0\0\x09pHYs\0\0\x2e\x23.{9})?.{4}IDAT.[\0-\x3f]",
    re.DOTALL,
)
MAX_INDEX_STEP = 50  # A live run's dropped frames and a recording's damage leave gaps.
MAX_LIVE_FRAME_COUNT = 10_000_000  # Over four days at 25 frames a second.

log = logging.getLogger("endostream")


def get_frame_path(directory: Path, index: int) -> Path:
    """Return the path of the frame with source index `index`."""
    return directory / f"{index:06d}.png"


def list_frame_indices(directory: Path) -> list[int]:
    """Return the sorted indices of the entries that are named as frames, whoever wrote them."""
    if not directory.is_dir():
        return []
    return sorted(int(path.stem) for path in directory.iterdir() if FRAME_NAME.fullmatch(path.name))


def add_frame_marker(png: bytes, index: int) -> bytes:
    """Insert a chunk that marks `png` as frame `index`. A renamed copy does not match."""
    return insert_chunk(png, _build_marker(index))


def is_replaceable(path: Path) -> bool:
    """Return whether `path` is absent, or is the empty file that a power failure can leave."""
    if not os.path.lexists(path):
        return True
    return path.is_file() and not path.is_symlink() and not path.stat().st_size


@dataclass(frozen=True)
class FrameInventory:
    """The indices of the frames in a directory, by the evidence of who wrote them."""

    marked: list[int]
    unmarked_sequences: list[list[int]]
    """Two or more nearby frames with the encoding of release 0.1.0, before all marked frames."""
    foreign: list[int]
    starts_near_zero: bool
    """Whether the first sequence begins near index 0, with no unmarked frame before it."""

    def list_owned(self, run_index: int) -> list[int]:
        """Return the indices that endostream wrote. `run_index` is an index of the current run.

        An unmarked sequence counts if it begins near index 0 or covers `run_index`.
        """
        indices = list(self.marked)
        for rank, sequence in enumerate(self.unmarked_sequences):
            if (rank == 0 and self.starts_near_zero) or sequence[0] <= run_index <= sequence[-1]:
                indices += sequence
        return indices


def scan_frames(directory: Path) -> FrameInventory:
    """Classify each frame in `directory` by its first `PROBE_BYTES` bytes."""
    marked: list[int] = []
    foreign: list[int] = []
    groups: list[list[int]] = []
    previous_size = b""
    for index in list_frame_indices(directory):
        header = _read_header(get_frame_path(directory, index))
        if header.startswith(_build_marker(index), HEADER_BYTES):
            marked.append(index)
        elif not marked and (match := UNMARKED_FRAME.match(header)):
            max_step = MAX_INDEX_STEP if match["size"] == previous_size else 1
            if not groups or index - groups[-1][-1] > max_step:
                groups.append([])
            groups[-1].append(index)
            previous_size = match["size"]
        else:
            foreign.append(index)
    sequences = [group for group in groups if len(group) > 1]
    foreign += [group[0] for group in groups if len(group) == 1]
    starts_near_zero = bool(groups) and len(groups[0]) > 1 and groups[0][0] <= MAX_INDEX_STEP
    return FrameInventory(marked, sequences, sorted(foreign), starts_near_zero)


def build_foreign_frame_error(path: Path) -> InputError:
    """Return the error for a frame that would replace a file that endostream did not write."""
    return InputError(
        f"{path} is not known to be a frame that endostream wrote, so it is not replaced; "
        "move or delete it, or choose another directory"
    )


class FrameDirectory(ExclusiveDirectory):
    """A directory of frames or masks. `overwrite` covers the frames that endostream wrote."""

    def __init__(
        self,
        path: Path,
        first_index: int = 0,
        get_end_index: Callable[[], int] = lambda: MAX_LIVE_FRAME_COUNT,
    ) -> None:
        """The run writes from `first_index` up to, but not including, `get_end_index()`.

        That may take a pass over the input, so it is called only for frames with no marker.
        """
        super().__init__(path)
        self.first_index = first_index
        self.get_end_index = get_end_index

    def includes_path(self, path: Path) -> bool:
        target = path.resolve()
        return bool(FRAME_NAME.fullmatch(target.name)) and is_same_file(target.parent, self.path)

    def list_files(self) -> list[Path]:
        indices = list_frame_indices(self.path)
        return [self.path, *(get_frame_path(self.path, index) for index in indices)]

    def check_existing(self, overwrite: bool, outputs: Sequence[Output]) -> None:
        if not overwrite and self.has_content(outputs):
            raise InputError(f"{self.path} already exists; add --overwrite to replace it")
        inventory = scan_frames(self.path)
        if not (inventory.foreign or inventory.unmarked_sequences):
            return
        run_indices = range(self.first_index, self.get_end_index())
        owned_indices = set(inventory.list_owned(self.first_index))
        is_live = run_indices.stop == MAX_LIVE_FRAME_COUNT
        # A user's own OpenCV sequence looks the same, so such a frame is never merely deleted.
        for index in chain.from_iterable(inventory.unmarked_sequences):
            if is_live or index not in owned_indices or index not in run_indices:
                raise build_foreign_frame_error(get_frame_path(self.path, index))
        retained_paths = []
        for index in inventory.foreign:
            path = get_frame_path(self.path, index)
            if index not in run_indices:
                retained_paths.append(path)
            elif not is_replaceable(path):
                raise build_foreign_frame_error(path)
        if retained_paths:
            others = f" and {len(retained_paths) - 1} more" if retained_paths[1:] else ""
            log.warning("Keeping %s%s, which endostream did not write.", retained_paths[0], others)


def _build_marker(index: int) -> bytes:
    return build_text_chunk(MARKER_KEYWORD, str(index))


def _read_header(path: Path) -> bytes:
    """Return no bytes for a link, a directory or an unreadable file: none of them is a frame."""
    if path.is_symlink() or not path.is_file():
        return b""
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(PROBE_BYTES)
    except OSError:
        return b""
