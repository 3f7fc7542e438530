"""The tables of the manual and the README agree with docs/figures.toml."""

import math

import pytest
from figures import FIGURES, assert_matches_figures, get_figures
from manual import DOCS, PAGES, ROOT, read_tables


def read_figure_cells(page):
    """Yield the line number, text and (table, row, column) names of each figure on `page`."""
    for table in read_tables(page):
        if table.figures_name is None:
            continue
        value_headings = [column["heading"] for column in FIGURES[table.figures_name]["columns"]]
        for line_number, cells in table.rows_by_line.items():
            cells_by_heading = dict(zip(table.headings, cells, strict=True))
            row_name = ", ".join(
                cell for heading, cell in cells_by_heading.items() if heading not in value_headings
            )
            for heading, cell in cells_by_heading.items():
                if heading in value_headings:
                    yield line_number, cell, (table.figures_name, row_name, heading)


def collect_published_values():
    """Return every value in docs/figures.toml, keyed by its (table, row, column) names."""
    return {
        (table_name, row_name, column["heading"]): value
        for table_name, table in FIGURES.items()
        for row_name, values in table["rows"].items()
        for column, value in zip(table["columns"], values, strict=True)
    }


def test_every_cell_equals_its_published_figure():
    published_values = collect_published_values()
    mismatches = []
    for page in PAGES:
        for line_number, cell, names in read_figure_cells(page):
            expected = published_values.get(names)
            actual = float(cell.replace(",", "") or math.nan)
            if expected is None or actual != pytest.approx(expected, nan_ok=True):
                table_name, row_name, heading = names
                mismatches.append(
                    f"{page.relative_to(ROOT)}:{line_number}: row {row_name!r}, column {heading!r} "
                    f"is {cell!r}, but [{table_name}] in docs/figures.toml has {expected}"
                )
    assert not mismatches, "\n".join(mismatches)


def test_every_published_figure_appears_once_in_benchmarks():
    documented_names = [names for *_, names in read_figure_cells(DOCS / "benchmarks.md")]
    assert sorted(documented_names) == sorted(collect_published_values())


def test_every_readme_table_of_results_is_checked():
    tables = [table for table in read_tables(ROOT / "README.md") if table.section == "Results"]
    assert tables and all(table.figures_name for table in tables)


@pytest.mark.parametrize("tolerance_count", [-1.1, 1.1, math.nan])
def test_measurement_outside_tolerance_names_its_figure(tolerance_count):
    row_name = "realtime, videos"
    figure = get_figures("sr_psnr", row_name)["noisy"]
    assert_matches_figures("sr_psnr", {row_name: {"noisy": figure.value}}, ["noisy"])
    measured = figure.value + tolerance_count * figure.tolerance
    with pytest.raises(AssertionError, match=r"\[sr_psnr\] row 'realtime, videos', noisy"):
        assert_matches_figures("sr_psnr", {row_name: {"noisy": measured}}, ["noisy"])
