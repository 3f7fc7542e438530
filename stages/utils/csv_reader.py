"""Reading CSV files, as spreadsheets save them."""

import csv
import re
from pathlib import Path
from unicodedata import normalize

import numpy as np

from stages.utils.errors import InputError, get_error_message
from stages.utils.parsing import decode_text

DELIMITERS = ",;\t|"
MAX_BYTES = 256 << 20
NUMBER = re.compile(r"([-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?)\s*(%|nm)?")
MAX_MAGNITUDE = 1e100
SUMMARY_LABELS = ("total", "sum", "mean", "average")

Row = tuple[int, list[str]]
"""A one-based line number, and the cells of that line."""


def read_lines(path: Path) -> list[str]:
    """Return the decoded lines of `path`, with their line endings."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for this table")
        return decode_text(path.read_bytes(), str(path), "CSV UTF-8").splitlines(keepends=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {get_error_message(error)}") from error


def split_rows(path: Path, lines: list[str], delimiter: str) -> list[Row]:
    """Parse `lines` into rows of stripped cells. `path` is for error messages."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        # Fixed-width exports pad text with NUL characters.
        return [(reader.line_num, [cell.rstrip("\0").strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"cannot read {path}: {error}") from error


class NumericTable:
    """A table of numbers, with titles and labels, in any locale's delimiter and decimal mark."""

    def __init__(self, path: Path, delimiter: str | None = None) -> None:
        """Read `path`. By default, the delimiter is the one that yields the most numbers."""
        self.path = path
        lines = [normalize("NFKC", line) for line in read_lines(path)]

        def count_numbers(delimiter: str) -> int:
            rows = split_rows(path, lines[:100], delimiter)
            return sum(self.is_number(cell) for _, cells in rows for cell in cells)

        rows = split_rows(path, lines, delimiter or max(f"{DELIMITERS} ", key=count_numbers))
        self.rows = [
            (line, cells) for line, cells in rows if cells and not cells[0].startswith("#")
        ]

    @staticmethod
    def is_number(cell: str) -> bool:
        return bool(NUMBER.fullmatch(cell))

    def find_numeric_rows(self, min_number_count: int) -> list[Row]:
        """Return the rows that have at least `min_number_count` numbers, except totals.

        Malformed rows that clearly belong to the same table are included, so that they are reported
        instead of being skipped.
        """
        number_counts = [sum(map(self.is_number, cells)) for _, cells in self.rows]
        complete_indices = [
            index for index, count in enumerate(number_counts) if count >= min_number_count
        ]
        if not complete_indices:
            return []
        number_pattern = list(map(self.is_number, self.rows[complete_indices[0]][1]))

        def is_table_row(index: int) -> bool:
            cells = self.rows[index][1]
            matches_pattern = (
                len(cells) == len(number_pattern) and number_pattern[0] and self.is_number(cells[0])
            )
            is_within_table = complete_indices[0] <= index <= complete_indices[-1]
            return number_counts[index] > 0 and (matches_pattern or is_within_table)

        rows = [row for index, row in enumerate(self.rows) if is_table_row(index)]
        return [row for row in rows if row[1][0].lower() not in SUMMARY_LABELS]

    def parse_numbers(self, rows: list[Row], columns: list[int]) -> np.ndarray:
        """Parse the cells as a float array of shape (len(rows), len(columns)).

        A percentage is divided by 100.

        Raises:
            InputError: A cell is not a number or exceeds `MAX_MAGNITUDE`, or the cells contain both
                points and commas.
        """
        values = []
        line_by_mark = dict[str, int]()
        for line_number, cells in rows:
            for cell in (cells[index] if index < len(cells) else "" for index in columns):
                if not (match := NUMBER.fullmatch(cell)):
                    raise InputError(
                        f"{self.path}, line {line_number}: {cell!r:.40} is not a plain number"
                    )
                line_by_mark |= {mark: line_number for mark in ".," if mark in cell}
                value = float(match[1].replace(",", "."))
                if abs(value) > MAX_MAGNITUDE:
                    raise InputError(
                        f"{self.path}, line {line_number}: {cell!r:.40} is over {MAX_MAGNITUDE:g}"
                    )
                values.append(value / 100 if match[2] == "%" else value)
        if len(line_by_mark) > 1:
            raise InputError(
                f"{self.path}, line {line_by_mark[',']}: a comma may mark decimals or thousands, "
                "since other numbers have points; save it without thousands separators"
            )
        return np.reshape(values, (len(rows), len(columns)))
