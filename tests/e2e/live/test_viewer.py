"""Tests of the live page in Chromium. `review/test_picture.py` covers what both pages share."""

import re
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from live import TIMEOUT_SECONDS, allocate_udp_url, send_video, start_command, wait_until
from playwright.sync_api import expect
from support import compute_max_difference, generate_frames
from viewer import decode_image, download_file, open_checked_page, parse_message

from pipeline.web.frame_message import encode_message
from stages.data.synthetic import underexpose_image

DARK_FRAMES = list(map(underexpose_image, generate_frames(40, 64, 48, noise=4)))
RUNNING_PATTERN = re.compile("Live|Delayed")  # Which one depends on the load of the machine.
# It reads the index in the same task as the page's own handler.
RECORD_INDEX_SCRIPT = """async () => {
    const { imageView } = await import("./controls.js");
    addEventListener("keydown", () => { window.indexAtKeyPress = imageView.frame.index; });
}"""
expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@pytest.fixture(scope="module")
def live_run(tmp_path_factory):
    """Start a run with a viewer that listens for a UDP source, and records it as PNG files."""
    source_url = allocate_udp_url()
    output_directory = tmp_path_factory.mktemp("run") / "case"
    arguments = ["run", source_url, "--view", "-o", f"{output_directory}/", "--no-record-source"]
    with start_command(*arguments, suspendable=True) as (process, observer):
        yield SimpleNamespace(
            process=process,
            viewer_url=observer.wait_for_log(r"Viewer: (\S+)")[1],
            source_url=source_url,
            output_directory=output_directory,
        )


@pytest.fixture
def sender(live_run):
    """Send dark frames to the run until the yielded stack is closed."""
    with ExitStack() as stack:
        stack.enter_context(send_video(live_run.source_url, frames=DARK_FRAMES, rate=8))
        yield stack


@pytest.fixture
def blank_page(browser):
    with open_checked_page(browser) as page:
        yield page


@pytest.fixture
def page(blank_page, live_run, sender):
    blank_page.goto(live_run.viewer_url)
    expect(blank_page.locator("#signal")).to_have_text(RUNNING_PATTERN)
    return blank_page


def test_page_shows_its_readout_and_saves_the_frame_on_screen(page, live_run):
    expected_texts = {"fps": "/s", "latency": "ms", "masked": "%", "size": "256"}
    for element_id, expected_text in expected_texts.items():
        expect(page.locator(f"#{element_id}")).to_contain_text(expected_text)
    expect(page.locator("#recording")).to_have_text(f"Recording to {live_run.output_directory}/")
    expect(page.locator("#outputs")).to_contain_text("Recording")

    page.evaluate(RECORD_INDEX_SCRIPT)
    name, file = download_file(page, "s")
    index = page.evaluate("indexAtKeyPress")
    assert name == f"endostream-{index:06d}.png"
    expect(page.locator("#toasts")).to_contain_text(f"Saved {name}")
    recorded_path = live_run.output_directory / f"{index:06d}.png"
    wait_until(lambda: max(live_run.output_directory.glob("[0-9]*.png")) > recorded_path)
    assert compute_max_difference(decode_image(file), decode_image(recorded_path.read_bytes())) <= 1

    page.keyboard.press("e")
    expect(page.locator("#gain")).to_have_text(re.compile(r"^1\.00"))
    page.press("#shadow_lift", "End")
    expect(page.locator("#gain")).to_have_text(re.compile(r"^1\.[1-9]"))
    expect(page.locator("#status")).to_contain_text("Outside calibration")


def test_missing_token_is_refused_and_a_pasted_address_connects(blank_page, live_run, sender):
    page = blank_page
    page.goto(live_run.viewer_url.split("#")[0])
    expect(page.locator("#stale")).to_have_text("Access refused")
    expect(page.locator("#connection")).to_contain_text("the whole address")
    page.keyboard.press("i")
    expect(page.locator("#nbi")).not_to_be_checked()
    for element_id in ("overlay", "enhance", "sharpen", "alpha", "snapshot"):
        expect(page.locator(f"#{element_id}")).to_be_disabled()

    page.evaluate("url => { window.isSameDocument = true; location = url; }", live_run.viewer_url)
    expect(page.locator("#signal")).to_have_text(RUNNING_PATTERN)
    expect(page.locator("#connection")).to_be_hidden()
    expect(page.locator("#enhance")).to_be_enabled()
    assert page.evaluate("isSameDocument")


def test_late_picture_keeps_its_color_and_advice_until_the_connection_ends(
    blank_page, live_run, sender
):
    page = blank_page
    sockets = []
    arrival = SimpleNamespace(offset_ms=60_000)

    def delay_frames(socket):
        def forward_message(message):
            header, parts = parse_message(message)
            header["arrived_ms"] = arrival.offset_ms
            header["health"] |= {"signal": "live", "fps": 1, "advice": "Try a GPU."}
            socket.send(encode_message(header, parts))

        socket.connect_to_server().on_message(forward_message)
        sockets.append(socket)

    page.route_web_socket(lambda url: "/stream" in url, delay_frames)
    page.goto(live_run.viewer_url)
    expect(page.locator("#signal")).to_have_text("Live")
    arrival.offset_ms = -60_000
    expect(page.locator("#signal")).to_have_text("Delayed")
    expect(page.locator("#stale")).to_contain_text("s behind the source")
    expect(page.locator("#advice")).to_have_text("Try a GPU.")
    expect(page.locator("#status")).to_be_visible()
    expect(page.locator("#picture")).to_have_css("filter", "none")

    page.route(lambda url: "/session" in url, lambda route: route.abort())
    sockets[-1].close()
    expect(page.locator("#connection")).to_contain_text("No connection")
    expect(page.locator("#stale")).to_contain_text("NOT LIVE")
    expect(page.locator("#recording")).to_be_hidden()
    expect(page.locator("#enhance")).to_be_disabled()


def test_stale_image_is_marked_when_the_server_or_the_source_stops(page, live_run, sender):
    live_run.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#stale")).to_contain_text("NOT LIVE")
        screenshot = decode_image(page.locator("#picture").screenshot())
        assert np.ptp(screenshot[120:200, 100:500].astype(int), axis=2).max() <= 2  # It is gray.
        expect(page.locator("#status")).to_be_hidden()
        # The mask needs no server, so no key press is lost.
        for expected_count in (1, 0, 1):
            page.keyboard.press("m")
            assert page.inner_text("#labels").count("Mask hidden") == expected_count
    finally:
        live_run.process.send_signal(signal.SIGCONT)
    expect(page.locator("#signal")).to_have_text(RUNNING_PATTERN)
    sender.close()
    expect(page.locator("#stale")).to_contain_text("NOT LIVE")
    page.reload()  # A new page receives the last frame, and must detect that it is stale.
    expect(page.locator("#stale")).to_contain_text("NOT LIVE")
