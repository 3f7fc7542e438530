"""Listing a dataset's videos and images, with their splits and procedures."""

import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from numpy.random import Generator

from stages.core.network import Network
from stages.data.manifest import SPLITS, MissingHeaderError, normalize_split_name, read_index
from stages.media.readers.factory import VIDEO_SUFFIXES
from stages.media.readers.images import is_image, numeric_order
from stages.utils.errors import InputError, get_error_message

HASHED_BYTE_COUNT = 1 << 24
MAX_FILES_PER_PROCEDURE = 24

log = logging.getLogger("endostream")


@dataclass(frozen=True)
class DatasetItem:
    """One video or image of a dataset."""

    path: Path
    group: str
    """The procedure. Items of one group are never treated as independent."""
    split: str = ""
    set: str = ""
    """The collection that it belongs to in result tables."""
    label: str = ""
    mask: Path | None = None
    """An image of the region that `label` refers to."""
    is_indexed: bool = False
    """Whether `group` comes from an index file. Otherwise it is inferred from `path`."""

    @cached_property
    def key(self) -> str:
        """A content hash. Checkpoints store it instead of a path, which may name a patient."""
        try:
            with self.path.open("rb") as file:
                prefix = file.read(HASHED_BYTE_COUNT)
            return hashlib.sha256(prefix + b"%d" % self.path.stat().st_size).hexdigest()[:12]
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {get_error_message(error)}") from error


def list_split_items(root: Path, split: str) -> list[DatasetItem]:
    """Return the items of `split` in the dataset at `root`, as `select_split` defines them."""
    return select_split(list_dataset_items(root), split, root)


def list_dataset_items(root: Path) -> list[DatasetItem]:
    """Return every item of the dataset at `root`.

    Raises:
        InputError: `root` is not a directory, has no items, or has an invalid index.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a folder of videos or stills")
    items = _read_parent_index(root) or _scan_directory(root)
    if not items:
        raise InputError(f"{root} holds no videos or stills")
    return items


def select_split(items: list[DatasetItem], split: str, root: Path) -> list[DatasetItem]:
    """Return the `items` of `split`. If none has a split, all belong to every split but `val`.

    Raises:
        InputError: A split other than `val` is empty. The message names `root`.
    """
    if not any(item.split for item in items):
        return [] if split == "val" else items
    unknown_splits = sorted({item.split for item in items} - {"", *SPLITS})
    if split != "val" and unknown_splits:
        names = ", ".join(map(repr, unknown_splits))
        log.warning("%s: ignoring the rows of the split %s.", root, names)
    selected = [item for item in items if item.split == split]
    if not selected and split != "val":
        raise InputError(f"{root} is divided into splits, but has nothing in {split!r}")
    return selected


def split_by_group(
    items: list[DatasetItem], interval: int
) -> tuple[list[DatasetItem], list[DatasetItem]]:
    """Return `(remaining, held_out)`, deterministically holding out one group in `interval`."""
    shuffled = sorted(
        get_group_names(items), key=lambda name: hashlib.sha256(os.fsencode(name)).digest()
    )
    held_out_groups = set(shuffled[1::interval])
    remaining = [item for item in items if item.group not in held_out_groups]
    return remaining, [item for item in items if item.group in held_out_groups]


def exclude_training_groups(items: list[DatasetItem], *networks: Network) -> list[DatasetItem]:
    """Return `items` without the groups that contain a training file of any of `networks`."""
    training_keys = {key for network in networks for key in network.provenance["footage"]}
    training_groups = get_group_names(item for item in items if item.key in training_keys)
    return [item for item in items if item.group not in training_groups]


def sample_procedure_files(items: list[DatasetItem], rng: Generator) -> Iterator[DatasetItem]:
    """Yield `items` in random order, at most `MAX_FILES_PER_PROCEDURE` of each group."""
    file_counts: Counter[str] = Counter()
    for index in rng.permutation(len(items)):
        item = items[index]
        file_counts[item.group] += 1
        if file_counts[item.group] <= MAX_FILES_PER_PROCEDURE:
            yield item


def deduplicate_items(items: list[DatasetItem]) -> list[DatasetItem]:
    """Return one item for each distinct content hash."""
    return list({item.key: item for item in items}.values())


def get_group_names(items: Iterable[DatasetItem]) -> set[str]:
    """Return the names of the procedures that `items` belong to."""
    return {item.group for item in items}


def _read_parent_index(root: Path) -> list[DatasetItem]:
    """Return the items under `root` from its parent's index, which sibling datasets often share."""
    directory = Path(os.path.abspath(root))  # noqa: PTH100  Symbolic links are not resolved.
    index_path = directory.parent / "index.csv"
    if not index_path.is_file() or (directory / index_path.name).exists():
        return []
    try:
        rows = [row for row in read_index(index_path) if row.path.is_relative_to(directory)]
    except MissingHeaderError:
        return []
    return [
        DatasetItem(*row._replace(path=root / row.path.relative_to(directory)), is_indexed=True)
        for row in rows
    ]


def _scan_directory(directory: Path, parts: tuple[str, ...] = ()) -> list[DatasetItem]:
    """List items recursively. `parts` is the path of `directory` relative to the dataset's root."""
    paths = sorted((path for path in directory.iterdir() if path.name[0] != "."), key=numeric_order)
    split = next((name for name in map(normalize_split_name, parts) if name in SPLITS), "")
    for path in paths:
        if path.name.lower() == "index.csv":
            return [
                DatasetItem(*row._replace(split=row.split or split), is_indexed=True)
                for row in read_index(path)
            ]
    is_procedure_directory = parts and normalize_split_name(parts[-1]) not in SPLITS
    items = []
    for path in paths:
        if path.is_dir():
            items += _scan_directory(path, (*parts, path.name))
        elif is_image(path) or path.suffix.lower() in VIDEO_SUFFIXES:
            # Ambiguous files share a group, since too many groups would invalidate the risk bound.
            series = re.fullmatch(r"(.*\D)\d+", path.stem.casefold()) if is_image(path) else None
            series_name = series[1] if series else path.name
            group = parts if is_procedure_directory else (*parts, series_name)
            items.append(DatasetItem(path, "/".join(group), split))
    return items
