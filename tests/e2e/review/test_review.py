"""Reading a study in real Chromium. The tests share one command and one page."""

import io
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit
from zipfile import ZipFile

import numpy as np
import pytest
from live import start_command, wait_until
from PIL import Image
from playwright.sync_api import expect
from review_page import (
    download_file,
    draw_index,
    go_to_frame,
    open_context,
    open_page,
    parse_csv,
    read_drawn_index,
)
from support import generate_frames, load_images, make_video, save_images, save_shifted_calibration

from endostream import InputError, run
from pipeline.config.settings import load_settings
from pipeline.review.bookmarks import Bookmarks
from pipeline.review.server import Review
from stages.metrics.psnr import psnr

MARKUP = "=<img src=x onerror=alert(1)>"
NOTE = '=HYPERLINK("x"), <b>出血</b>'
FRAME_COUNT = 60
RESTING_INDICES = range(20, 50)  # These repeat the first of them.
LESION_INDEX = 35
DAMAGED_INDEX = 57


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    directory = tmp_path_factory.mktemp("review")
    scenes = generate_frames(FRAME_COUNT, 48, 48, noise=12)
    images = [draw_index(image, index) for index, image in enumerate(scenes)]
    for index in RESTING_INDICES:
        images[index] = images[RESTING_INDICES[0]].copy()
    images[LESION_INDEX][8:15, 8:15] = (200, 10, 10)
    names = [f"{MARKUP} {index}.png" for index in range(FRAME_COUNT)]
    study = save_images(directory / MARKUP, images, names)
    (study / names[DAMAGED_INDEX]).write_bytes(b"")
    scores = [f"{index},{ {8: 0.9, 52: 0.7}.get(index, 0.1) }" for index in range(FRAME_COUNT)]
    (directory / "scores.csv").write_text("\n".join([f"frame,{MARKUP}", *scores]))
    settings = load_settings(capture_rate=0.1)
    score_paths = [directory / "scores.csv"]
    with closing(Review(study, settings, directory / "b", score_paths=score_paths)) as review:
        yield review


@pytest.fixture(scope="module")
def shared_page(browser, review):
    with open_context(browser) as context:
        page = open_page(context, review.site.url)
        expect(page.locator("[data-key=redness]")).to_have_attribute("data-progress", "1")
        page.fill("#rate", "30")
        yield page


@pytest.fixture
def page(shared_page):
    """The shared page, in the single layout, without skipping, and with redness selected."""
    shared_page.click("#layout-single")
    shared_page.click("[data-key=redness] button")
    if shared_page.get_attribute("#skip", "aria-pressed") == "true":
        shared_page.click("#skip")
    return shared_page


def expect_frame(page, index):
    expect(page.locator("#index")).to_have_value(str(index))
    assert read_drawn_index(page.locator("#picture")) == index


def play_until_stopped(page, key):
    """Press `key`, and return the indices that are painted until playback ends."""
    page.evaluate("paints = []")
    page.keyboard.press(key)
    page.wait_for_function("() => paints.length")
    expect(page.locator("#transport .group:first-child [aria-pressed=true]")).to_have_count(0)
    return page.evaluate("paints")


def list_tile_indices(page, container):
    return page.locator(f"{container} .tile").evaluate_all(
        "tiles => tiles.map(t => +t.dataset.index)"
    )


def test_every_step_is_painted_with_its_number_time_file_and_filmstrip(page):
    expect(page.locator("#name")).to_have_text(MARKUP)
    go_to_frame(page, 12)
    page.evaluate("paints = []")
    for key in 4 * ["ArrowLeft"] + ["ArrowRight"]:
        page.keyboard.press(key)
    wait_until(lambda: page.evaluate("paints") == [11, 10, 9, 8, 9])
    expect_frame(page, 9)
    expect(page.locator("#time")).to_have_text("0:01:30.00")
    expect(page.locator("#file-name")).to_have_text(f"{MARKUP} 9.png")
    expect(page.locator("#frame-range")).to_have_text("0 to 59")
    expect(page.locator("#filmstrip [aria-current=true]")).to_have_text("9")
    neighbor = page.locator("#filmstrip [data-index='11'] canvas")
    neighbor.click()
    assert read_drawn_index(neighbor) == 11
    expect_frame(page, 11)


def test_corrupt_frame_is_not_replaced_by_another_frame(page):
    go_to_frame(page, DAMAGED_INDEX - 1)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#stale")).to_contain_text("damaged")
    expect(page.locator("#index")).to_have_value(str(DAMAGED_INDEX))
    assert read_drawn_index(page.locator("#picture")) == 0
    expect(page.locator("#filmstrip .damaged")).to_have_text(str(DAMAGED_INDEX))
    page.keyboard.press("ArrowRight")
    expect_frame(page, DAMAGED_INDEX + 1)


def test_frame_box_follows_playback_and_pause_paints_no_later_frame(page):
    go_to_frame(page, 2)
    held_routes = []
    page.route("**/frames/6?*", lambda route: held_routes.append(route))
    page.keyboard.press("g")
    page.keyboard.press(" ")
    page.keyboard.press("g")
    expect_frame(page, 5)
    wait_until(lambda: page.evaluate("true") and held_routes)
    page.evaluate("paints = []")
    page.keyboard.press(" ")
    expect(page.locator("#play")).to_have_attribute("aria-pressed", "false")
    page.unroute("**/frames/6?*")  # This releases the request that was on its way.
    page.keyboard.press("ArrowLeft")
    expect_frame(page, 4)
    assert 6 not in page.evaluate("paints")
    page.keyboard.type("g60\n")
    expect(page.locator("#toasts")).to_contain_text("numbered from 0 to 59")
    expect_frame(page, 4)


def test_reload_returns_to_the_frame(page):
    go_to_frame(page, 17)
    page.reload()
    page.wait_for_function("() => paints.length")
    assert page.evaluate("paints")[0] == 17
    expect(page.locator("[data-key=redness]")).to_have_attribute("data-progress", "1")


def test_skipping_shows_a_one_frame_lesion_in_both_directions_and_counts_the_rest(page):
    go_to_frame(page, 18)
    page.keyboard.press("k")
    shown_indices = [19, 20, LESION_INDEX, LESION_INDEX + 1, *range(50, DAMAGED_INDEX), 58]
    assert play_until_stopped(page, " ")[:12] == shown_indices
    expect(page.locator("#skip")).to_have_text("27 skipped")
    go_to_frame(page, 51)
    assert play_until_stopped(page, "r")[:6] == [50, LESION_INDEX + 1, LESION_INDEX, 20, 19, 18]
    expect_frame(page, 0)


def test_pages_of_a_mosaic_cover_every_frame_once(page):
    go_to_frame(page, 3)
    page.keyboard.press("v")
    wait_until(lambda: list_tile_indices(page, "#mosaic") == [3, 4, 5, 6])
    page.keyboard.press("ArrowRight")
    wait_until(lambda: list_tile_indices(page, "#mosaic") == [7, 8, 9, 10])
    assert list(map(read_drawn_index, page.locator("#mosaic canvas").all())) == [7, 8, 9, 10]
    page.keyboard.press("v")
    wait_until(lambda: len(list_tile_indices(page, "#mosaic")) > 4)
    page.evaluate("""async () => {
        const { player, playerEvents } = await import("./review/player.js");
        paintedIndices = [...player.page];
        playerEvents.addEventListener("settle", () => paintedIndices.push(...player.page));
    }""")
    page.keyboard.press(" ")
    wait_until(lambda: page.evaluate("paintedIndices") == list(range(7, FRAME_COUNT)))
    page.click("#mosaic [data-index='59']")
    expect(page.locator("#cover")).to_be_hidden()
    expect_frame(page, 59)


def test_timeline_explains_previews_seeks_and_zooms(page):
    expected_labels = ["Colour", "Redness", "Change", "Masked", MARKUP]
    expect(page.locator(".band-label span")).to_have_text(expected_labels)
    expect(page.locator("#legend .field")).to_have_text(expected_labels)
    expect(page.locator("#legend")).to_contain_text("no diagnosis")
    expect(page.locator("[data-key=imported-0] small")).to_have_text("0\N{EN DASH}1")
    band = page.locator("[data-key=imported-0] canvas")
    position = {"x": band.bounding_box()["width"] * 8.5 / FRAME_COUNT, "y": 5}
    band.click(position=position)
    expect_frame(page, 8)
    expect(page.locator("#tooltip-title")).to_have_text("Frame 8 · 0:01:20.0")
    expect(page.locator("#tooltip-values dd").last).to_have_text("0.9")
    expect(page.locator("#timeline-tooltip canvas")).to_be_visible()
    assert read_drawn_index(page.locator("#timeline-tooltip canvas")) == 8
    page.keyboard.press("z")
    expect(page.locator("#timeline")).to_have_attribute("data-span", "20")
    band.click(position=position | {"x": band.bounding_box()["width"] - 2})
    expect(page.locator("#index")).to_have_value("25")
    page.keyboard.press("x")


def test_progress_shows_while_a_band_is_incomplete(page):
    def report_progress(route):
        listing = route.fetch().json()
        listing["bands"][0]["progress"] = 0.25
        route.fulfill(json=listing)

    page.route("**/bands?*", report_progress)
    expect(page.locator("#analysis")).to_have_text("Analysing 25%")
    page.unroute_all(behavior="wait")
    expect(page.locator("#analysis")).to_be_hidden()


def test_peak_keys_and_the_grid_follow_the_selected_band(page):
    go_to_frame(page, 0)
    page.keyboard.press("t")
    assert list_tile_indices(page, "#top-grid")[0] == LESION_INDEX
    page.select_option("#top-band", label=MARKUP)
    assert list_tile_indices(page, "#top-grid")[:2] == [8, 52]
    second_image = page.locator("#top-grid [data-index='52'] canvas")
    expect(second_image).to_be_visible()
    assert read_drawn_index(second_image) == 52
    second_image.click()
    expect(page.locator("#cover")).to_be_hidden()
    expect_frame(page, 52)
    page.keyboard.press("Shift+P")
    expect_frame(page, 8)
    page.keyboard.press("p")
    expect_frame(page, 52)


def test_landmarks_marks_and_notes_reach_the_tables_the_stills_and_the_report(page, tmp_path):
    for index in (3, 12, 54):
        go_to_frame(page, index)
        page.keyboard.press("l")
    expect(page.locator("#transits dd")).to_have_text(["0:01:30", "0:07:00"])
    page.keyboard.type(f"n{NOTE}\n")
    box = page.locator("#shapes").bounding_box()
    for key in "ac":
        page.keyboard.press(key)
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + box["height"] / 2)
        page.mouse.up()
    expect(page.locator("#bookmarks [data-index='54'] .clear-shapes")).to_have_text("Erase 2 marks")
    page.keyboard.press("[")
    expect_frame(page, 12)
    expect(page.locator("#shapes path").first).to_have_attribute("d", "")

    stored_rows = parse_csv(download_file(page, "#csv"))
    columns = ("recording", "frame", "seconds", "note", "file", "landmark")
    expected = [f"'{MARKUP}", "54", "540.0", f"'{NOTE}", f"'{MARKUP} 54.png", "First caecal image"]
    assert [stored_rows[2][column] for column in columns] == expected
    frame_rows = parse_csv(download_file(page, "#frames-csv"))
    assert max(frame_rows, key=lambda row: float(row["redness"] or 0))["frame"] == str(LESION_INDEX)
    assert frame_rows[8][f"score: {MARKUP}"] == "0.9"

    page.select_option("#failure_db", "30", force=True)
    archive = ZipFile(io.BytesIO(download_file(page, "#stills")))
    rows = parse_csv(archive.read("bookmarks.csv"))
    assert len(archive.namelist()) == 1 + 3 * len(rows) == 10
    assert [float(rows[0]["failure_db"]), float(stored_rows[0]["failure_db"])] == [30, 22]
    for row, stored_row in zip(rows, stored_rows, strict=True):
        mask = np.asarray(Image.open(archive.open(f"{int(row['frame']):06d}-mask.png")))
        assert float(row["masked_area"]) == pytest.approx((mask == 255).mean(), abs=1e-4)
        assert float(row["masked_area"]) >= float(stored_row["masked_area"])

    (tmp_path / "report.html").write_bytes(download_file(page, "#report"))
    report = page.context.new_page()
    requested_urls = []
    report.on("request", lambda request: requested_urls.append(request.url))
    report.goto((tmp_path / "report.html").as_uri())
    assert [url for url in requested_urls if not url.startswith("data:")] == [report.url]
    assert report.inner_text("h1") == MARKUP and report.inner_text(".note") == NOTE
    assert report.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)") == 3 * [
        48,
        192,
    ]
    assert "Small-bowel transit\n0:07:00.0" in report.inner_text(".summary")
    assert "30 dB" in report.inner_text(".settings")
    arrow, circle = (
        report.locator("figure svg")
        .first.locator("[stroke='#000']")
        .evaluate_all(
            "paths => paths.map(p => p.getBBox()).map(b => [b.x, b.y, b.width, b.height])"
        )
    )
    assert arrow == pytest.approx([50, 48, 25, 4], abs=0.6)
    assert circle == pytest.approx([25, 25, 50, 50], abs=0.6)
    report.close()


def send_request(url, path, method="GET", body=None, token=None):
    address = urlsplit(url)
    with closing(HTTPConnection(address.netloc)) as server:
        separator = "&" if "?" in path else "?"
        server.request(method, f"{path}{separator}token={token or address.fragment}", body)
        response = server.getresponse()
        return response.status, response.read()


def test_invalid_requests_change_nothing(review):
    before = send_request(review.site.url, "/bookmarks")
    for path in (
        "/study",
        "/bands/redness",
        "/thumbnails/random?frames=1",
        "/bookmarks",
        "/exports/report",
    ):
        assert send_request(review.site.url, path, token="wrong")[0] == 403
    for path in ("/frames/60", "/bands/x", "/thumbnails/random?frames=60", "/bookmarks?study=x"):
        assert send_request(review.site.url, path)[0] == 400
    shape = {"kind": "arrow", "start": [0, 0], "end": [2, 0]}
    edits = [[], {"note": 5}, {"note": "x" * 4001}, {"landmark": "x"}, {"add_shapes": [shape]}]
    for body in (*map(json.dumps, edits), b"[" * 9000, b"\xff\x00", b""):
        assert send_request(review.site.url, "/bookmarks/1", "PATCH", body)[0] == 400
    assert send_request(review.site.url, "/bookmarks/1?study=x", "PATCH", b"{}")[0] == 400
    assert send_request(review.site.url, "/bookmarks") == before


def test_seek_in_a_video_warms_up_state_and_thumbnails_are_blanked(tmp_path):
    frames = generate_frames(50, 48, 48, noise=12)
    study = make_video(tmp_path / "a.mp4", frames, options={"g": "15", "qp": "10"})
    settings = {"overlay": False, "enhance": False, "blank": "0,0,16,16"}
    run(study, tmp_path / "warm", first=10, last=40, **settings)
    run(study, tmp_path / "cold", first=40, last=40, **settings)
    warm, cold = (load_images(tmp_path / name)[-1] for name in ("warm", "cold"))
    with closing(Review(study, load_settings(**settings), tmp_path / "b")) as review:

        def request_image(path):
            return np.asarray(Image.open(io.BytesIO(send_request(review.site.url, path)[1])))

        assert psnr(request_image("/snapshots/40"), warm) > psnr(cold, warm) + 4
        for index in (40, 39, 2):
            thumbnail = request_image(f"/thumbnails/sequential?frames={index}")
            errors = [psnr(thumbnail[16:], frame[16:]) for frame in frames]
            assert np.argmax(errors) == index and thumbnail[:14, :14].max() < 8


def test_calibration_sets_the_mask_and_its_reason_reaches_the_bookmarks(tmp_path):
    directory = save_images(tmp_path / "in", generate_frames(1, 96, 80, noise=3))
    calibration_path = save_shifted_calibration(tmp_path / "calibration", -100)
    settings = load_settings(calibration=calibration_path, rule="pooled")
    with pytest.raises(InputError, match="calibration"):
        Review(directory, settings, calibration_path)
    with closing(Review(directory, settings, tmp_path / "b")) as review:
        send_request(review.site.url, "/bookmarks/0", "PATCH", b"{}")
        (row,) = parse_csv(send_request(review.site.url, "/exports/bookmarks")[1])
    actual = [row[column] for column in ("masked_area", "status", "reason")]
    assert actual == ["1.0", "outside calibration", "pooled rule"]


def test_command_passes_on_its_flags_and_keeps_a_bookmark_through_a_kill(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    study = make_video(tmp_path / "a.mp4", generate_frames(2))
    (tmp_path / "scores.csv").write_text("frame,ulcer\n1,0.5\n")
    flags = ["--no-sr", "--no-enhance", "--capture-rate", 2, "--scores", tmp_path / "scores.csv"]
    with start_command("review", study, *flags) as (process, observer):
        url = observer.wait_for_log(r"Viewer: (\S+)")[1]
        row = parse_csv(send_request(url, "/exports/frames")[1])[1]
        wait_until(lambda: list(tmp_path.glob("cache/endostream/timelines/*.npz")))
        send_request(url, "/bookmarks/1", "PATCH", b'{"note": "kept"}')
        process.kill()
    assert (row["seconds"], row["score: ulcer"]) == ("0.5", "0.5")
    assert Bookmarks([study.rename(tmp_path / "b.mp4")], None).list_bookmarks()[0].note == "kept"
