"""Labeled images, from an index with a `label` column or from one directory for each class."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from stages.data.dataset import DatasetItem, list_dataset_items
from stages.data.manifest import SPLITS, normalize_split_name
from stages.media.readers.images import is_image, parse_video_name
from stages.utils.errors import InputError


def list_labeled_images(root: Path) -> list[DatasetItem]:
    """Return the images of the dataset at `root` that have a label.

    Raises:
        InputError: There are fewer than two classes.
    """
    items = [item for item in list_dataset_items(root) if is_image(item.path)]
    labeled_items = [item for item in items if item.label] or _label_by_directory(items, root)
    if len({item.label for item in labeled_items}) < 2:
        raise InputError(
            f"{root} needs two classes: a folder for each, or an index.csv with a label column"
        )
    return labeled_items


def _label_by_directory(items: list[DatasetItem], root: Path) -> list[DatasetItem]:
    """Label each item with its top directory that is not a split.

    Without an index, its group is its subdirectory, else its `<video>` prefix, else its own hash.
    """
    members_by_label: dict[str, list[tuple[DatasetItem, str]]] = defaultdict(list)
    for item in items:
        if not item.path.is_relative_to(root):
            continue
        parts = item.path.relative_to(root).parent.parts
        if names := [name for name in parts if normalize_split_name(name) not in SPLITS]:
            members_by_label[names[0]].append((item, "/".join(names[1:])))
    labeled_items = []
    for label, members in members_by_label.items():
        # A single prefix, as in `polyp_12.jpg`, names the class and not a video.
        has_video_prefixes = len({parse_video_name(item.path) for item, _ in members} - {""}) > 1
        for item, subdirectory in members:
            video = parse_video_name(item.path) if has_video_prefixes else ""
            inferred_group = subdirectory or video or item.key
            group = item.group if item.is_indexed else inferred_group
            labeled_items.append(replace(item, label=label, group=group))
    return labeled_items
