"""CSV files that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterable

FORMULA_STARTS = ("=", "+", "-", "@")


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Format `rows` as CSV text, with formulas escaped."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue()


def encode_csv_file(rows: Iterable[Iterable[object]]) -> bytes:
    """Encode `rows` as UTF-8 with a byte order mark, without which Excel reads only Latin text."""
    return format_csv_rows(rows).encode("utf-8-sig", errors="replace")


def is_formula(value: object) -> bool:
    """Return whether a spreadsheet would evaluate `value`, which is therefore written quoted."""
    return isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS)


def _escape_formula(value: object) -> object:
    return f"'{value}" if is_formula(value) else value
