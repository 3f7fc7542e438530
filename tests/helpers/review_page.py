"""Opening and observing the review page."""

import csv
import io
from contextlib import contextmanager

import numpy as np
from live import TIMEOUT_SECONDS
from playwright.sync_api import expect

INDEX_BIT_COUNT = 6
RECORD_PAINTS_SCRIPT = "paints = []; addEventListener('painted', e => paints.push(e.detail.index))"
READ_INDEX_SCRIPT = f"""(canvas) => {{
    const side = Math.min(canvas.width, canvas.height);
    const context = new OffscreenCanvas({INDEX_BIT_COUNT}, 1).getContext("2d");
    const [left, top] = [(canvas.width - side) / 2, (canvas.height - side) / 2];
    context.drawImage(canvas, left, top + side * 0.9, side, 1, 0, 0, {INDEX_BIT_COUNT}, 1);
    const {{ data }} = context.getImageData(0, 0, {INDEX_BIT_COUNT}, 1);
    const greens = data.filter((_, offset) => offset % 4 == 1);
    return greens.reduce((index, green, bit) => green > 110 ? index + (1 << bit) : index, 0);
}}"""
expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


def draw_index(image, index):
    """Return a copy of square `image` with `index` as black and white bits along its bottom."""
    side = len(image)
    bits = (index >> np.arange(INDEX_BIT_COUNT) & 1).repeat(side // INDEX_BIT_COUNT)
    marked = image.copy()
    marked[-side // 5 :] = 255 * bits[:, None]
    return marked


def read_drawn_index(canvas_locator):
    """Return the index that `draw_index` put into the image on a canvas."""
    return canvas_locator.evaluate(READ_INDEX_SCRIPT)


@contextmanager
def open_context(browser):
    """Yield a browser profile whose pages must raise no error. Its dialogs are accepted."""
    context = browser.new_context(viewport={"width": 1100, "height": 560})
    context.set_default_timeout(TIMEOUT_SECONDS * 1000)
    errors = []
    context.on("weberror", lambda web_error: errors.append(web_error.error))
    context.on(
        "dialog",
        lambda dialog: errors.append(dialog.message) if dialog.type == "alert" else dialog.accept(),
    )
    context.add_init_script(RECORD_PAINTS_SCRIPT)
    try:
        yield context
    finally:
        context.close()
    assert not errors


def open_page(context, url):
    page = context.new_page()
    page.goto(url)
    page.wait_for_function("() => paints.length")
    return page


def go_to_frame(page, index):
    """Jump to frame `index` in the single layout, and wait for its processed picture."""
    page.evaluate("paints = []")
    page.fill("#index", str(index))
    page.keyboard.press("Enter")
    page.wait_for_function("(index) => paints.includes(index)", arg=index)


def download_file(page, button):
    with page.expect_download() as download:
        page.locator(button).dispatch_event("click")
    return download.value.path().read_bytes()


def parse_csv(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
