"""Clients of the live viewer and of the review page."""

import io
import json
from contextlib import asynccontextmanager, contextmanager
from itertools import accumulate, pairwise

import aiohttp
import numpy as np
from PIL import Image


@contextmanager
def open_checked_page(browser, **options):
    """Yield a blank tab that fails the test on a script error or a request to another host."""
    page = browser.new_page(**{"viewport": {"width": 1000, "height": 640}} | options)
    errors = []
    request_urls = []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request_urls.append(request.url))
    try:
        yield page
    finally:
        page.close()
    assert not errors
    assert not [url for url in request_urls if not url.startswith(("http://127.0.0.1:", "blob:"))]


def decode_image(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def download_file(page, key):
    """Press `key`, and return the name and the content of the file that it saves."""
    with page.expect_download() as download:
        page.keyboard.press(key)
    return download.value.suggested_filename, download.value.path().read_bytes()


def parse_message(message):
    """Return the header and the parts of a frame message."""
    header_end = 4 + int.from_bytes(message[:4])
    header = json.loads(message[4:header_end])
    offsets = accumulate(header["lengths"], initial=header_end)
    return header, [message[start:end] for start, end in pairwise(offsets)]


class StreamClient:
    """Makes the requests of a live page whose choices are `choices`."""

    def __init__(self, socket, choices):
        self.socket = socket
        self.choices = choices

    async def send_request(self, snapshot=None, **changes):
        await self.socket.send_json({"choices": self.choices | changes, "snapshot": snapshot})
        return parse_message(await self.socket.receive_bytes())

    async def request_frame(self, **changes):
        """Return the fields and the parts of the next frame."""
        while True:
            header, parts = await self.send_request(**changes)
            assert "refused" not in header
            if "frame" in header:
                return header["frame"], parts


@asynccontextmanager
async def connect_stream(viewer_url):
    base_url, token = viewer_url.split("#")
    async with (
        aiohttp.ClientSession(base_url) as session,
        session.get("/session", params={"token": token}) as response,
        session.ws_connect("/stream", params={"token": token}) as socket,
    ):
        yield StreamClient(socket, (await response.json())["choices"])
