"""Detecting a directory in which color frames lie beside their depth maps or masks.

Files are grouped by name pattern. A group counts as auxiliary data only on two of three signs:
a keyword in its name, frame identifiers in common with another group, and content that is not
color. One sign alone also fits a directory of several videos, or of unrelated images.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from glob import escape
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stages.core.image import RgbImage
from stages.media.readers.selection import filter_by_pattern
from stages.utils.errors import InputError

# The short keywords also occur in the names of data sets, so they must stand beside a number.
KEYWORD = re.compile(
    r"depth|mask|occlusion|disparity|normals|segmentation|annotation|ground.?truth"
    r"|(?:^|\*[-_. ]*)(?:seg|gt|label|labels|flow|disp)(?![a-z])"
)
NUMBER = re.compile(r"\d+")
LAST_WORD = re.compile(r"[-_. ][^\W\d_]+$")
FIRST_WORD = re.compile(r"^[^\W\d_]+[-_. ]")
NUMBER_GLOBS = ("*", "*[0-9]", "[0-9]*", "[0-9]*[0-9]")
MAX_MASK_COLORS = 16
SAMPLED_SIDE = 64
MAX_LISTED_PATTERNS = 8

ImageReader = Callable[[Path], RgbImage]
NameSplitter = Callable[[Path], tuple[str, Hashable]]


class _Content(NamedTuple):
    has_chroma: bool = False
    is_continuous_tone: bool = False


@dataclass(eq=False)
class _Group:
    """The files of one name pattern, by frame identifier."""

    pattern: str
    read_image: ImageReader
    files: dict[Hashable, Path] = field(default_factory=dict)

    @cached_property
    def keyword(self) -> str | None:
        match = KEYWORD.search(self.pattern)
        return match[0].strip("*-_. ") if match else None

    @cached_property
    def content(self) -> _Content:
        """The richest content in up to three files, since one frame can be blank."""
        paths = list(self.files.values())
        richest = _Content()
        for path in dict.fromkeys([paths[len(paths) // 2], paths[0], paths[-1]]):
            # Floating-point depth is unreadable. Any other error is reported with its frame.
            with suppress(InputError):
                richest = max(richest, _classify_content(self.read_image(path)))
            if all(richest):
                break
        return richest


def _classify_content(image: RgbImage) -> _Content:
    step = max(1, min(image.shape[:2]) // SAMPLED_SIDE)
    colors = np.unique(image[::step, ::step].reshape(-1, 3), axis=0)
    return _Content(bool(np.ptp(colors, axis=1).any()), len(colors) > MAX_MASK_COLORS)


def check_single_kind(directory: Path, files: Sequence[Path], read_image: ImageReader) -> None:
    """Raise InputError, listing the name patterns, if `files` mix color, depth or mask images."""
    by_number = _group_files(files, _split_at_numbers, read_image)
    if len(by_number) == 1:
        return
    groupings = [by_number]
    for affix in (LAST_WORD, FIRST_WORD):
        groupings.append(_group_files(files, _create_stem_splitter(files, affix), read_image))
    # A pattern that matches one file says little, so prefer the grouping with the fewest of them.
    groupings.sort(key=lambda groups: sum(len(group.files) == 1 for group in groups))
    for groups in groupings:
        if len(groups) > 1 and _is_mixture(groups):
            raise InputError(_describe_mixture(directory, groups, files))


def _group_files(
    files: Sequence[Path], split_name: NameSplitter, read_image: ImageReader
) -> list[_Group]:
    groups: dict[str, _Group] = {}
    for path in files:
        pattern, identifier = split_name(path)
        if pattern not in groups:
            groups[pattern] = _Group(pattern, read_image)
        groups[pattern].files[identifier] = path
    return list(groups.values())


def _split_at_numbers(path: Path) -> tuple[str, Hashable]:
    """Split `0012_depth.png` into `*_depth.png` and `(12,)`."""
    numbers = tuple(map(int, NUMBER.findall(path.stem)))
    pattern = NUMBER.sub("*", escape(path.stem)) + path.suffix
    return pattern.casefold(), numbers or path.name


def _create_stem_splitter(files: Sequence[Path], affix: re.Pattern[str]) -> NameSplitter:
    """Return a function that splits `x_mask.png` into `*_mask.png` and `x`.

    It removes `affix` only if another of `files` shares the rest, as `x.png` or `x_rgb.png` does.
    """
    stems = {path.stem for path in files}
    bases = {stem: affix.sub("", stem) for stem in stems}
    affixed_counts = Counter(base for stem, base in bases.items() if base != stem)

    def split_at_stem(path: Path) -> tuple[str, Hashable]:
        base = bases[path.stem]
        is_shared = base in stems or affixed_counts[base] > 1
        if base == path.stem or path.stem in affixed_counts or not is_shared:
            return f"*{path.suffix}".casefold(), path.stem
        if affix is FIRST_WORD:
            return f"{path.stem.removesuffix(base)}*{path.suffix}".casefold(), base
        return f"*{path.name.removeprefix(base)}".casefold(), base

    return split_at_stem


def _is_mixture(groups: list[_Group]) -> bool:
    owners: dict[Hashable, list[_Group]] = defaultdict(list)
    for group in groups:
        for identifier in group.files:
            owners[identifier].append(group)
    kinds = set()
    paired_groups = []
    for group in groups:
        shared_count = sum(len(owners[identifier]) > 1 for identifier in group.files)
        kinds.add(group.keyword if _is_auxiliary(group, shared_count) else None)
        if shared_count > 1:
            paired_groups.append(group)
    return len(kinds) > 1 or len({group.content for group in paired_groups}) > 1


def _is_auxiliary(group: _Group, shared_count: int) -> bool:
    """Return whether a second sign confirms the keyword in the name of `group`."""
    if not group.keyword:
        return False
    if shared_count > 1 or not group.content.has_chroma:
        return True
    # One shared identifier also fits `colon_occlusion.jpg` beside `colon_polyp.jpg`.
    return shared_count == 1 and not group.content.is_continuous_tone


def _describe_mixture(directory: Path, groups: list[_Group], files: Sequence[Path]) -> str:
    groups = sorted(groups, key=lambda group: (-len(group.files), group.keyword is not None))
    listed = groups[:MAX_LISTED_PATTERNS]
    entries = [f"'{_build_glob(group, listed, files)}' ({len(group.files)})" for group in listed]
    if len(groups) > len(listed):
        entries.append(f"and {len(groups) - len(listed)} more")
    return (
        f"{directory} mixes colour images with depth maps or masks; its name patterns are "
        f"{', '.join(entries)}. Choose the colour frames with --pattern GLOB"
    )


def _build_glob(group: _Group, groups: list[_Group], files: Sequence[Path]) -> str:
    """Return the simplest `--pattern` that selects `group` and no other file, if any does."""
    members = set(group.files.values())
    candidates = [group.pattern.replace("*", number_glob) for number_glob in NUMBER_GLOBS]
    candidates.append("!" + "|".join(other.pattern for other in groups if other is not group))
    for candidate in candidates:
        if set(filter_by_pattern(files, candidate)) == members:
            return candidate
    return group.pattern
