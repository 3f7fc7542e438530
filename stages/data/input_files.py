"""Listing the files that a command reads from a dataset, so that no output replaces one."""

from collections.abc import Iterator
from pathlib import Path

from stages.data.dataset import list_dataset_items

INDEX_NAME = "index.csv"


def list_dataset_files(directory: Path) -> Iterator[Path]:
    """Yield the videos, images, masks and index files of the dataset in `directory`."""
    for item in list_dataset_items(directory):
        yield item.path
        if item.mask:
            yield item.mask
    yield from directory.rglob(INDEX_NAME, case_sensitive=False)
    yield from list_index_files(directory)


def list_index_files(directory: Path) -> list[Path]:
    """Return the paths, in and above `directory`, at which an index can describe it."""
    return [parent / INDEX_NAME for parent in (directory, *directory.resolve().parents)]
