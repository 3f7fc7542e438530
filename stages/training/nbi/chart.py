"""Reading measurements of the 24-patch chart: its colors, its spectra and the illuminant."""

import re
from pathlib import Path

import cv2
import numpy as np

from stages.media.readers.images import is_image, read_image
from stages.nbi.profile import WAVELENGTHS
from stages.utils.csv_reader import NumericTable
from stages.utils.errors import InputError

ROW_COUNT = 4
COLUMN_COUNT = 6
PATCH_COUNT = ROW_COUNT * COLUMN_COUNT
CELL_SIDE = 40  # In pixels, after rectification. The central half of each cell is measured.
CHANNEL_PATTERNS = ("r(ed)?", "g(reen)?", "b(lue)?")
WAVELENGTH_PATTERN = re.compile(r"^(wave|lambda|nm\b)", re.IGNORECASE)
MIN_WAVELENGTH_NM = 200
MAX_WAVELENGTH_NM = 2600
# A spectrum must cover this range. Beyond its ends, it is extrapolated as a constant.
REQUIRED_RANGE_NM = (420, 680)


def read_patch_colors(path: Path, corners: str | None) -> np.ndarray:
    """Return (24, 3) RGB from 0 to 1, in row-major order from dark skin to black.

    Args:
        path: A photograph of the chart, or a table of its colors.
        corners: Four `x,y` pairs for a photograph, and None for a table.
    """
    if is_image(path) != bool(corners):
        error = "is no photograph, so takes no corners" if corners else "needs the chart's corners"
        raise InputError(f"{path} {error}")
    colors = _measure_photograph(path, corners) if corners else _read_color_table(path)
    gray_values = colors[-COLUMN_COUNT:].mean(1)
    if (np.diff(gray_values) >= 0).any():
        raise InputError(
            f"{path}: the last six patches should go from white to black; check their order"
            f"{', which corner is first, and the exposure' if corners else ''}"
        )
    return colors


def _measure_photograph(path: Path, corners: str) -> np.ndarray:
    image = read_image(path)
    coordinates = re.findall(r"-?\d+(?:\.\d+)?", corners)
    if len(coordinates) != 8:
        raise InputError(
            f"the corners {corners!r:.80} should be four pairs, as in '9,8 99,9 98,70 8,69'"
        )
    points = np.array(coordinates, np.float32).reshape(4, 2)
    is_inside_image = (points >= 0).all() and (points <= image.shape[1::-1]).all()
    if not (cv2.isContourConvex(points) and is_inside_image):
        raise InputError(f"the corners should go round the chart, inside {path}")
    size = (COLUMN_COUNT * CELL_SIDE, ROW_COUNT * CELL_SIDE)
    rectangle = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * np.array(size, np.float32)
    rectified = cv2.warpPerspective(image, cv2.getPerspectiveTransform(points, rectangle), size)
    center = slice(CELL_SIDE // 4, -CELL_SIDE // 4)
    cells = rectified.reshape(ROW_COUNT, CELL_SIDE, COLUMN_COUNT, CELL_SIDE, 3)
    return np.median(cells[:, center, :, center], (1, 3)).reshape(PATCH_COUNT, 3) / 255


def _read_color_table(path: Path) -> np.ndarray:
    sheet = NumericTable(path)
    rows = sheet.find_numeric_rows(3)
    header = next((cells for _, cells in sheet.rows if _find_channel_columns(cells)), [])
    if not (columns := _find_channel_columns(header)):
        columns = _find_numeric_columns(sheet, rows[0][1] if rows else [])
        header = _get_preceding_row(sheet, rows[0][0]) if rows else []
        # A header with other names may label XYZ or CIELAB, which would pass every later check.
        has_other_names = sum(map(bool, header)) >= len(CHANNEL_PATTERNS)
        if has_other_names or len(columns) != 3:
            raise InputError(f"{path} needs a header that names the columns R, G and B")
    colors = sheet.parse_numbers(rows, columns)
    if len(colors) != PATCH_COUNT:
        raise InputError(f"{path} has {len(colors)} rows of colours; the chart has {PATCH_COUNT}")
    if colors.min() < 0 or colors.max() > 255:
        raise InputError(f"{path}: colours should run from 0 to 255, or from 0 to 1")
    for column in set(range(min(len(cells) for _, cells in rows))) - set(columns):
        if order := _get_patch_order([cells[column] for _, cells in rows], PATCH_COUNT):
            colors = colors[order]
            break
    return colors / (255 if colors.max() > 1 else 1)


def _find_channel_columns(cells: list[str]) -> list[int]:
    """Return the indices of R, G and B, or an empty list unless each occurs exactly once."""
    columns = []
    for channel_pattern in CHANNEL_PATTERNS:
        pattern = re.compile(rf"s?{channel_pattern}(\b|_)", re.IGNORECASE)
        indices = [index for index, cell in enumerate(cells) if pattern.match(cell)]
        if len(indices) != 1:
            return []
        columns += indices
    return columns


def _find_numeric_columns(sheet: NumericTable, cells: list[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if sheet.is_number(cell)]


def _get_preceding_row(sheet: NumericTable, line_number: int) -> list[str]:
    """Return the cells of the last row before `line_number`, or an empty list."""
    preceding_rows = [cells for row_number, cells in sheet.rows if row_number < line_number]
    return preceding_rows[-1] if preceding_rows else []


def _get_patch_order(labels: list[str], count: int) -> list[int]:
    """Return the indices that sort `labels` if these number the patches from 1 to `count`.

    The list is empty otherwise. A spreadsheet may have been sorted since it was numbered.
    """
    matches = [re.fullmatch(r"\D*(\d{1,3})\D*", label) for label in labels]
    numbers = [int(match[1]) for match in matches if match]
    if len(labels) == count and sorted(numbers) == list(range(1, count + 1)):
        return [numbers.index(number) for number in sorted(numbers)]
    return []


def read_spectra(path: Path, count: int) -> np.ndarray:
    """Return `count` spectra as (count, wavelengths), with percentages converted to fractions.

    The file has a row or a column of wavelengths in nanometers, and one for each spectrum.
    """
    table, labels = _read_spectrum_table(path, count)
    if table.ndim != 2 or table.shape[1] != count + 1:
        raise InputError(f"{path} should have a column of nanometres, and {count} of values")
    wavelengths, *spectra = table[table[:, 0].argsort()].T
    spectra = [spectra[index] for index in _get_patch_order(labels, count) or range(count)]
    low, high = wavelengths[[0, -1]]
    max_low, min_high = REQUIRED_RANGE_NM
    if not (MIN_WAVELENGTH_NM <= low <= max_low and min_high <= high <= MAX_WAVELENGTH_NM):
        raise InputError(
            f"{path} runs from {low:g} to {high:g}; it should cover {max_low} to {min_high} nm"
        )
    resampled = np.array([np.interp(WAVELENGTHS, wavelengths, values) for values in spectra])
    resampled = resampled.clip(0)
    if not resampled.any(axis=1).all():
        raise InputError(f"{path} has a spectrum that is all zero")
    return resampled / (100 if resampled.max() > 2 else 1)


def _read_spectrum_table(path: Path, count: int) -> tuple[np.ndarray, list[str]]:
    """Return a table whose first column holds the wavelengths, and the other columns' labels."""
    sheet = NumericTable(path)
    rows = sheet.find_numeric_rows(2)
    columns = _find_numeric_columns(sheet, rows[-1][1] if rows else [])
    has_spectra_in_rows = len(rows) == count + 1 and len(columns) > count + 2
    if has_spectra_in_rows:
        columns = _find_numeric_columns(sheet, rows[0][1])
        labels = [cells[0] if columns[:1] != [0] else "" for _, cells in rows[1:]]
        return sheet.parse_numbers(rows, columns).T, labels
    # A header that numbers the patches is among the numeric rows.
    if len(rows) > 1 and any(map(WAVELENGTH_PATTERN.search, rows[0][1])):
        rows = rows[1:]
    header = _get_preceding_row(sheet, rows[0][0]) if rows else []
    matches = [index for index, cell in enumerate(header) if WAVELENGTH_PATTERN.search(cell)]
    columns.sort(key=lambda column: column not in matches[:1])
    labels = [header[column] for column in columns[1:] if column < len(header)]
    return sheet.parse_numbers(rows, columns), labels
