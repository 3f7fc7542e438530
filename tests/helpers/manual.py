"""Reading the manual's pages and their Markdown tables."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("*.md"))]


@dataclass(frozen=True)
class Table:
    section: str
    """The title of the nearest heading above the table."""
    figures_name: str | None
    """The NAME of a `<!-- figures: NAME -->` comment on the line before the table."""
    headings: list[str]
    rows_by_line: dict[int, list[str]]
    """Each row's cells without backticks, keyed by its line number."""


def read_code_blocks(page_name, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(DOCS / page_name), re.DOTALL)


def read_page(page):
    return page.read_text(encoding="utf-8")


def read_tables(page):
    text = read_page(page)
    tables = []
    for match in re.finditer(r"^(?:<!-- figures: (\w+) -->\n)?((?:\|.*\n)+)", text, re.MULTILINE):
        preceding_text = text[: match.start(2)]
        section = re.findall(r"^#+ (.*)", preceding_text, re.MULTILINE)[-1]
        headings, _, *rows = map(_split_cells, match[2].splitlines())
        first_row_line = preceding_text.count("\n") + 3
        tables.append(Table(section, match[1], headings, dict(enumerate(rows, first_row_line))))
    return tables


def _split_cells(line):
    return [cell.strip().replace("`", "") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
