"""Plain-text tables."""

import json
from collections.abc import Sequence


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line per row, with the first column left-aligned and the rest right-aligned."""
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in rows
    ]


def print_tables(tables: dict[str, dict[str, dict[str, float]]], as_json: bool) -> None:
    """Print `tables`, which are keyed by title, then row name, then column name."""
    if as_json:
        print(json.dumps(tables, indent=2))
        return
    for title, rows in tables.items():
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        lines = [[title, *columns]] + [
            [name, *(f"{row[column]:.4g}" if column in row else "-" for column in columns)]
            for name, row in rows.items()
        ]
        print("\n".join([*align_columns(lines), ""]))
