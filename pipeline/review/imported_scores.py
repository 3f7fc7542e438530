"""Per-frame scores from a user's CSV files."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from pipeline.config.view_choices import ViewChoices
from pipeline.review.bands import Band
from pipeline.review.study import Study, get_display_name
from stages.media.writers.frame_csv import SCORE_PREFIX
from stages.utils.csv_reader import (
    DELIMITERS,
    SUMMARY_LABELS,
    NumericTable,
    Row,
    read_lines,
    split_rows,
)
from stages.utils.errors import InputError

MAX_BAND_COUNT = 16
MAX_FILE_BYTES = 32 << 20
MAX_HEADER_LINE_NUMBER = 20
MAX_LABEL_LENGTH = 60
MAX_MAGNITUDE = 1e30  # Bands are float32.
FRAME_COLUMN = "frame"
FILE_COLUMNS = ("file", "filename", "file name", "file_name", "image", "path")
# `run --csv` writes these, so its table can be imported as it is. An index column has no name.
IGNORED_COLUMNS = ("", "seconds", "repeat", "status", "reason", FRAME_COLUMN, *FILE_COLUMNS)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
MISSING_VALUES = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")


class ImportedScores:
    """The source of one band for each numeric column of each file."""

    def __init__(self, study: Study, paths: Sequence[Path]) -> None:
        self._bands: list[Band] = []
        for path in paths:
            for label, values in read_scores(path, study.frame_count, study.file_names):
                is_probability = np.nanmin(values) >= 0 and np.nanmax(values) <= 1
                band = Band(
                    key=f"imported-{len(self._bands)}",
                    label=label,
                    description=f"The column {label} of {get_display_name(path)}.",
                    get_values=partial(np.asarray, values),
                    limits=(0, 1) if is_probability else None,
                )
                self._bands.append(band)
            _check_band_count(path, len(self._bands))

    def list_bands(self, choices: ViewChoices) -> list[Band]:
        return self._bands

    def start(self) -> None:
        pass

    def close(self) -> None:
        pass


def read_scores(
    path: Path, frame_count: int, file_names: Sequence[str] | None
) -> list[tuple[str, NDArray[np.float32]]]:
    """Return the name and the values of each numeric column of the table at `path`.

    A row names its frame in a `file` column, if the study has `file_names`, or else in a `frame`
    column. Each array has `frame_count` values, which are NaN where the table has none.

    Raises:
        InputError: The table is invalid, exceeds a limit, or names a frame that does not exist.
    """
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, too large for --scores")
    key_names = (*FILE_COLUMNS, FRAME_COLUMN) if file_names else (FRAME_COLUMN,)
    header_line, delimiter, header = _find_header(path, key_names)
    names = [name.casefold() for name in header]
    key_name = next(name for name in key_names if name in names)
    key_column = names.index(key_name)
    table = NumericTable(path, delimiter)
    rows = _select_data_rows(table, header_line, names, key_column)
    columns = [
        column
        for column, name in enumerate(names)
        if name not in IGNORED_COLUMNS and any(table.is_number(cells[column]) for _, cells in rows)
    ]
    if not columns:
        raise InputError(f"{path} has no column of numbers besides {header[key_column]}")
    _check_band_count(path, len(columns))
    if file_names and key_name != FRAME_COLUMN:
        parse_key = _create_name_parser(file_names)
    else:
        parse_key = partial(_parse_frame_index, frame_count)
    indices = _parse_keys(path, rows, key_column, parse_key)
    return [
        (
            header[column].removeprefix(SCORE_PREFIX)[:MAX_LABEL_LENGTH],
            _parse_column(table, rows, column, indices, frame_count),
        )
        for column in columns
    ]


def _check_band_count(path: Path, count: int) -> None:
    if count > MAX_BAND_COUNT:
        raise InputError(f"{path} makes {count} columns of scores; the limit is {MAX_BAND_COUNT}")


def _find_header(path: Path, key_names: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, its delimiter and its cells. Titles may precede it."""
    for line_number, line in enumerate(read_lines(path)[:MAX_HEADER_LINE_NUMBER], start=1):
        for delimiter in DELIMITERS:
            ((_, cells),) = split_rows(path, [normalize("NFKC", line)], delimiter)
            if sum(map(bool, cells)) > 1 and any(cell.casefold() in key_names for cell in cells):
                return line_number, delimiter, cells
    key_columns = "frame or file" if len(key_names) > 1 else "frame"
    raise InputError(f"{path} needs a header with a column named {key_columns}, and one of scores")


def _select_data_rows(
    table: NumericTable, header_line: int, names: list[str], key_column: int
) -> list[Row]:
    """Return the rows below the header, padded to its length, without blank rows and totals."""
    rows = []
    for line_number, cells in table.rows:
        if line_number <= header_line or not any(cells):
            continue
        if any(cells[len(names) :]):
            raise InputError(
                f"{table.path}, line {line_number} has {len(cells)} cells, but the header has "
                f"{len(names)}; if commas mark decimals, separate the cells with semicolons"
            )
        padded_cells = cells + [""] * (len(names) - len(cells))
        is_repeated_header = padded_cells[key_column].casefold() == names[key_column]
        if not is_repeated_header and cells[0].casefold() not in SUMMARY_LABELS:
            rows.append((line_number, padded_cells))
    return rows


def _parse_keys(
    path: Path, rows: list[Row], key_column: int, parse_key: Callable[[str], int]
) -> NDArray[np.intp]:
    line_by_index: dict[int, int] = {}
    for line_number, cells in rows:
        try:
            index = parse_key(cells[key_column])
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from None
        if index in line_by_index:
            raise InputError(
                f"{path}, lines {line_by_index[index]} and {line_number} are both for frame "
                f"{index}; keep one row for each frame"
            )
        line_by_index[index] = line_number
    return np.array(list(line_by_index), np.intp)


def _parse_frame_index(frame_count: int, cell: str) -> int:
    digits = cell.removesuffix(".0").removesuffix(",0")  # pandas writes a float column's `3.0`.
    if not (digits.isdecimal() and len(digits) < 19):
        raise InputError(f"{cell!r:.40} is not a frame number; write it in plain digits")
    if int(digits) >= frame_count:
        raise InputError(
            f"there is no frame {int(digits)}; frames are numbered from 0 to {frame_count - 1}"
        )
    return int(digits)


def _create_name_parser(file_names: Sequence[str]) -> Callable[[str], int]:
    """Return a function that finds a file by its name or stem, ignoring case and directories."""
    indices_by_name: dict[str, list[int]] = defaultdict(list)
    for index, file_name in enumerate(file_names):
        name = normalize("NFKC", file_name).casefold()
        for spelling in {name, name.rpartition(".")[0] or name}:
            indices_by_name[spelling].append(index)

    def parse_name(cell: str) -> int:
        indices = indices_by_name.get(cell.replace("\\", "/").rpartition("/")[2].casefold())
        if not indices:
            raise InputError(f"the study has no file named {cell!r:.100}")
        if len(indices) > 1:
            raise InputError(f"{cell!r:.100} names {len(indices)} frames; use a frame column")
        return indices[0]

    return parse_name


def _parse_column(
    table: NumericTable, rows: list[Row], column: int, indices: NDArray[np.intp], frame_count: int
) -> NDArray[np.float32]:
    has_value = [cells[column].casefold() not in MISSING_VALUES for _, cells in rows]
    filled_rows = [row for row, is_filled in zip(rows, has_value, strict=True) if is_filled]
    numbers = table.parse_numbers(filled_rows, [column])[:, 0]
    comma_rows = [(line, cells[column]) for line, cells in filled_rows if "," in cells[column]]
    if comma_rows and all(THOUSANDS.fullmatch(cell) for _, cell in comma_rows):
        line_number, cell = comma_rows[0]
        raise InputError(
            f"{table.path}, line {line_number}: the comma in {cell!r} may mark decimals or "
            "thousands; save it with decimal points and no thousands separators"
        )
    if (magnitudes := np.abs(numbers)).max() > MAX_MAGNITUDE:
        line_number, cells = filled_rows[magnitudes.argmax()]
        raise InputError(
            f"{table.path}, line {line_number}: {cells[column]!r:.40} is over {MAX_MAGNITUDE:g}"
        )
    values = np.full(frame_count, np.nan, np.float32)
    values[indices[has_value]] = numbers
    return values
