"""Parsing `index.csv`, the table that assigns each file to a procedure and a split."""

from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from stages.utils.csv_reader import DELIMITERS, read_lines, split_rows
from stages.utils.errors import InputError

SPLITS = ("train", "val", "calibration", "test")
COLUMNS = ("path", "group", "split", "set", "label", "mask")
SPLIT_ALIASES = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}
MAX_HEADER_LINE_NUMBER = 20


class MissingHeaderError(InputError):
    """The table has no `path` and `group` columns, so it is not a dataset index."""


class IndexRow(NamedTuple):
    """One file of an index. A field is empty if the table lacks its column."""

    path: Path
    group: str
    split: str
    set: str
    label: str
    mask: Path | None


def normalize_split_name(text: str) -> str:
    """Return the canonical spelling of a split, such as `val` for `Validation`."""
    name = _normalize_text(text)
    return SPLIT_ALIASES.get(name, name)


def read_index(index_path: Path) -> list[IndexRow]:
    """Return the rows of an index, with normalized names and paths joined to its directory.

    Raises:
        InputError: The header, a file, a group or a split is missing, or a group is in two splits.
    """
    lines = read_lines(index_path)
    header_line_number, delimiter, header = _find_header(index_path, lines)
    table = [row for row in split_rows(index_path, lines, delimiter) if row[0] > header_line_number]
    rows = []
    split_by_group: dict[str, str] = {}
    for line_number, cells in table:
        fields = dict(zip(header, cells, strict=False))
        name, group, split, set_name, label, mask = (fields.get(column, "") for column in COLUMNS)
        if not any(cells) or cells[0].startswith("#") or name.lower() == "path":
            continue
        location = f"{index_path}, line {line_number}"
        path = _resolve_path(index_path, name)
        if not path.is_file():
            raise InputError(f"{location}: there is no file {name!r:.300}")
        if not group or (not split and "split" in header):
            raise InputError(f"{location}: the {'split' if group else 'group'} is empty")
        # One procedure under two spellings would count as two independent ones.
        group = _normalize_text(group)
        split = normalize_split_name(split)
        first_split = split_by_group.setdefault(group, split)
        if first_split != split:
            raise InputError(f"{location}: group {group!r} is in both {first_split} and {split}")
        mask_path = _resolve_path(index_path, mask) if mask else None
        set_name = _normalize_text(set_name)
        rows.append(IndexRow(path, group, split, set_name, _normalize_text(label), mask_path))
    return rows


def _resolve_path(index_path: Path, name: str) -> Path:
    return index_path.parent / name.replace("\\", "/")


def _normalize_text(text: str) -> str:
    return " ".join(normalize("NFKC", text).casefold().split())


def _find_header(index_path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, delimiter and lowercase column names.

    Spreadsheets put titles above the header, and use their locale's delimiter.
    """
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE_NUMBER], start=1):
        for delimiter in DELIMITERS:
            ((_, cells),) = split_rows(index_path, [line], delimiter)
            header = [cell.lower() for cell in cells]
            if {"path", "group"} <= set(header):
                if duplicates := [column for column in COLUMNS if header.count(column) > 1]:
                    raise InputError(f"{index_path} has two columns named {duplicates[0]}")
                return line_number, delimiter, header
    raise MissingHeaderError(
        f"{index_path} needs a header with the columns path and group (split is optional)"
    )
