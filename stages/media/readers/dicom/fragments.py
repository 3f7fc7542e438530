"""The fragments of encapsulated pixel data."""

import io
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path
from struct import unpack
from typing import Any, BinaryIO

ITEM_TAG = (0xFFFE, 0xE000)
SEQUENCE_DELIMITER_TAG = (0xFFFE, 0xE0DD)

Fragment = tuple[int, int]
"""The offset and length of a fragment, in bytes."""


def list_fragments(file: BinaryIO) -> tuple[list[Fragment], bool]:
    """Return the fragments from the current offset on, and whether a delimiter ends them."""
    fragments = []
    while len(head := file.read(8)) == 8 and (item := unpack("<HHI", head))[:2] == ITEM_TAG:
        fragments.append((file.tell(), item[2]))
        file.seek(item[2], io.SEEK_CUR)
    return fragments, len(head) == 8 and item[:2] == SEQUENCE_DELIMITER_TAG


class FragmentReader(io.RawIOBase):
    """Reads fragments of a file as one contiguous stream."""

    def __init__(self, path: Path, fragments: list[Fragment]) -> None:
        self.file = path.open("rb", buffering=0)
        self.offset = 0
        self.fragments = fragments
        self.starts = [0, *accumulate(length for _, length in fragments)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self.offset, io.SEEK_END: self.starts[-1]}
        self.offset = max(0, origins[whence] + offset)
        return self.offset

    def readinto(self, buffer: Any) -> int:
        index = bisect_right(self.starts, self.offset) - 1
        if index == len(self.fragments):
            return 0
        self.file.seek(self.fragments[index][0] + self.offset - self.starts[index])
        count = self.file.readinto(memoryview(buffer)[: self.starts[index + 1] - self.offset]) or 0
        self.offset += count
        return count

    def close(self) -> None:
        self.file.close()
        super().close()
