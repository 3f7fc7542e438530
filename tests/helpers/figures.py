"""The published figures in docs/figures.toml, and their comparison with measurements."""

import math
import tomllib
from dataclasses import dataclass

from manual import DOCS, read_page

FIGURES = tomllib.loads(read_page(DOCS / "figures.toml"))


@dataclass(frozen=True)
class Figure:
    value: float
    tolerance: float


def get_figures(table_name, row_name):
    """Return the row's figures that tests measure, keyed by their columns' `key`."""
    table = FIGURES[table_name]
    return {
        column["key"]: Figure(value, column["tolerance"])
        for column, value in zip(table["columns"], table["rows"][row_name], strict=True)
        if "key" in column and not math.isnan(value)
    }


def assert_matches_figures(table_name, measurements_by_row, keys=None):
    """Assert that measurements are within tolerance of the published figures, on either side.

    Args:
        measurements_by_row: For each row's name, its measured values by column key.
        keys: The columns to compare. By default, all of a row's figures must be measured.
    """
    mismatches = []
    for row_name, measurements in measurements_by_row.items():
        figures = get_figures(table_name, row_name)
        for key in keys or figures:
            figure = figures[key]
            if not abs(measurements[key] - figure.value) <= figure.tolerance:
                mismatches.append(
                    f"[{table_name}] row {row_name!r}, {key}: measured {measurements[key]:.4g}, "
                    f"but docs/figures.toml has {figure.value} with tolerance {figure.tolerance}"
                )
    assert not mismatches, "\n".join(mismatches)
