"""A page in real Chromium."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stages.utils.errors import InputError
from stages.utils.optional import import_optional


@contextmanager
def open_browser_page(url: str, script: str = "") -> Iterator[Any]:
    """Yield a Playwright page at `url`. `script` runs before the page's own scripts."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        raise InputError("timing a page needs chromium or google-chrome on the PATH")
    with import_optional("playwright.sync_api", "bench").sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.add_init_script(script)
        page.goto(url)
        yield page
