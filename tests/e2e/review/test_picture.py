"""The picture and the controls that both pages share, in Chromium, on review's still frames."""

import base64
from contextlib import closing

import cv2
import numpy as np
import pytest
import torch
from live import TIMEOUT_SECONDS, http_get, wait_until
from playwright.sync_api import expect
from support import compute_max_difference, generate_frames, save_images
from viewer import decode_image, download_file, open_checked_page, parse_message

from endostream import OutsideReason
from pipeline.chain.local_pipeline import LocalPipeline
from pipeline.chain.planner import apply_overrides
from pipeline.config.settings import load_settings
from pipeline.config.view_choices import ViewChoices
from pipeline.review.server import Review
from stages.core.frame import Frame
from stages.data.synthetic import apply_capsule_fov, underexpose_image
from stages.draw.options import OverlayOptions
from stages.draw.step import Draw

FRAME_COUNT = 60
IMAGES = [
    apply_capsule_fov(underexpose_image(image))
    for image in generate_frames(FRAME_COUNT, 64, 64, noise=8)
]
READ_MASK_SCRIPT = """async () => {
    const [{ imageView }, { choices }, { getMask }] = await Promise.all(
        ["controls", "choices", "mask"].map((name) => import(`./${name}.js`)));
    const { ranks, level } = getMask(imageView.frame, choices);
    return Array.from(ranks, (rank) => rank >= level.min_rank);
}"""
DRAW_MASK_SCRIPT = """async ([encodedRanks, width, height, scale, style]) => {
    const { Mask } = await import("./mask.js");
    const ranks = Uint8Array.from(atob(encodedRanks), (character) => character.charCodeAt(0));
    const rect = { x: 0, y: 0, width: width * scale, height: height * scale };
    const canvas = document.createElement("canvas");
    Object.assign(canvas, { width: rect.width, height: rect.height });
    const context = canvas.getContext("2d");
    context.fillStyle = "rgb(153 102 51)";
    context.fillRect(0, 0, rect.width, rect.height);
    new Mask(ranks, width, height, { min_rank: 2 }).drawRegions(context, rect, style, 0.7);
    return canvas.toDataURL();
}"""
expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    directory = tmp_path_factory.mktemp("picture")
    study = save_images(directory / "study", IMAGES)
    with closing(Review(study, load_settings(), directory / "bookmarks.json")) as review:
        yield review


@pytest.fixture(scope="module")
def shared_page(browser):
    with open_checked_page(browser, has_touch=True) as page:
        yield page


@pytest.fixture
def page(shared_page, review):
    shared_page.goto("about:blank")
    shared_page.set_viewport_size({"width": 1000, "height": 640})
    shared_page.goto(review.site.url)
    expect(shared_page.locator("#status")).to_be_visible()
    shared_page.evaluate("import('./panel.js').then((panel) => panel.showPanelTab('display'))")
    return shared_page


def compute_first_result(review, **settings):
    """Return frame 0 from a run that has `settings`."""
    models = review.prefetcher.models
    plan = apply_overrides(review.prefetcher.plan, models, settings, list(ViewChoices.model_fields))
    return LocalPipeline(plan, models).process(Frame(0, 0, IMAGES[0])).result


def decode_data_url(url):
    return decode_image(base64.b64decode(url.partition(",")[2]))


def read_canvas(page):
    return decode_data_url(page.eval_on_selector("#picture", "canvas => canvas.toDataURL()"))


def evaluate_view(page, expression):
    return page.evaluate(f"import('./controls.js').then(({{ imageView }}) => {expression})")


def test_mask_and_status_equal_those_of_a_run_with_the_same_settings(page, review):
    masked_fractions = set()
    for enhance in (True, False):
        page.set_checked("#enhance", enhance)
        wait_until(lambda: evaluate_view(page, "imageView.frame.picture.enhance") == enhance)  # noqa: B023
        for alpha, failure_db in ((0.2, 20), (0.1, 24), (0.05, 30)):
            page.select_option("#failure_db", str(failure_db))
            page.select_option("#alpha", str(alpha))
            expected = compute_first_result(
                review, enhance=enhance, alpha=alpha, failure_db=failure_db
            )
            blocks = np.reshape(page.evaluate(READ_MASK_SCRIPT), (64, 64))
            assert np.array_equal(blocks.repeat(4, 0).repeat(4, 1), expected.mask)
            reason_text = f" ({expected.reason})" if expected.reason else ""
            assert page.inner_text("#status").lower() == expected.status + reason_text
            percentage = float(page.inner_text("#masked").strip("<%"))
            assert percentage == pytest.approx(100 * expected.masked, abs=0.1)
            masked_fractions.add(expected.masked)
    assert len(masked_fractions) > 1

    overlaid = read_canvas(page)
    page.keyboard.press("m")
    assert "Mask hidden" in page.inner_text("#labels")
    clean = read_canvas(page)
    assert overlaid[..., 2].mean() > clean[..., 2].mean()
    page.keyboard.press("m")
    assert np.array_equal(read_canvas(page), overlaid)
    page.select_option("#overlay_style", "inset")
    assert "inset" in page.inner_text("#labels")
    rows, columns, _ = np.nonzero(read_canvas(page) != clean)
    assert rows.min() > clean.shape[0] / 2 and columns.min() > clean.shape[1] / 2


@pytest.mark.parametrize(("side", "scale", "style"), [(80, 4, "outline"), (501, 1, "tint")])
def test_drawn_regions_cover_the_mask_and_match_the_overlay(page, side, scale, style):
    shape = (side, side + 7)
    generator = np.random.default_rng(0)
    noise = cv2.resize(generator.random((12, 12)), shape[::-1], interpolation=cv2.INTER_CUBIC)
    fov_mask = cv2.circle(np.zeros(shape, np.uint8), (side // 2, side // 2), side * 4 // 7, 1, -1)
    blocks = ((noise > 0.7) | (generator.random(shape) < 0.003)) & (fov_mask > 0)
    encoded_ranks = base64.b64encode(fov_mask + blocks).decode()
    arguments = [encoded_ranks, *shape[::-1], scale, style]
    actual = decode_data_url(page.evaluate(DRAW_MASK_SCRIPT, arguments))

    background = torch.tensor([0.6, 0.4, 0.2]).view(1, 3, 1, 1, 1)
    with torch.inference_mode():
        expected = Draw(True, options=OverlayOptions(style))(
            background.repeat(1, 1, scale**2, *shape),
            torch.from_numpy(blocks).float()[None, None],
            torch.tensor(0.5),
            torch.from_numpy(fov_mask > 0),
        )["image"].numpy()
    is_drawn = actual[..., 2] > 51 + 25
    assert is_drawn[blocks.repeat(scale, 0).repeat(scale, 1)].all()
    assert not is_drawn[fov_mask.repeat(scale, 0).repeat(scale, 1) == 0].any()
    assert (is_drawn != (expected[..., 2] > 51 + 25)).mean() < 0.01
    assert np.median(np.abs(actual.astype(int) - expected)[is_drawn], axis=0).max() <= 2


def test_snapshots_are_lossless_and_hold_what_is_shown(page, review):
    page.keyboard.press("m")
    name, file = download_file(page, "s")
    assert name == "endostream-000000.png"
    assert np.array_equal(decode_image(file), compute_first_result(review, overlay=False).frame)
    expect(page.locator("#toasts")).to_contain_text(f"Saved {name}")

    for key in ("m", "b", "+", "Shift+ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("#divider")).to_contain_text("Processed")
    screen = read_canvas(page)
    name, file = download_file(page, "Shift+S")
    view = decode_image(file)
    assert name == "endostream-000000-view.png"
    assert np.abs(view[: len(screen)].astype(int) - screen).mean() < 4  # The screen has JPEG.
    assert view[len(screen) :].max() > 200  # This is the caption.

    page.keyboard.press("o")
    expect(page.locator("#divider")).to_be_hidden()
    expect(page.locator("#labels")).to_have_text("Source")
    name, file = download_file(page, "s")
    assert name == "endostream-000000-source.png"
    assert np.array_equal(decode_image(file), IMAGES[0])

    page.keyboard.press("o")
    page.keyboard.press("m")
    page.keyboard.press("i")
    expect(page.locator("#labels")).to_contain_text("Simulated NBI")
    _, file = download_file(page, "s")
    unlabeled = compute_first_result(review, overlay=False, nbi=True).frame
    assert compute_max_difference(decode_image(file)[:16], unlabeled[:16]) > 100
    assert np.array_equal(decode_image(file)[32:], unlabeled[32:])


def test_jump_shows_the_source_until_the_processed_picture_arrives(page, review):
    held_routes = []
    page.route(
        lambda url: "/frames/" in url and "source_first" not in url,
        lambda route: held_routes.append(route),
    )
    index = FRAME_COUNT - 1
    page.evaluate(
        """async (index) => {
            const { showFrame } = await import("./review-frames.js");
            showFrame(index, { isJump: true });
        }""",
        index,
    )
    expect(page.locator("#labels")).to_have_text("Source · processing…")
    expect(page.locator("#status")).to_be_hidden()
    assert evaluate_view(page, "imageView.frame.index") == index
    wait_until(lambda: page.evaluate("true") and held_routes)  # A call dispatches the events.
    page.unroute_all()
    expect(page.locator("#labels")).to_contain_text("masked")
    assert evaluate_view(page, "imageView.frame.index") == index


def test_invalid_choices_and_snapshot_kinds_are_rejected(review):
    base_url, token = review.site.url.split("#")
    for path, expected in [
        ("frames/0?sharpen=2", b"sharpen = '2'"),
        ("frames/0?alpha=nan", b"alpha = 'nan'"),
        (f"frames/{FRAME_COUNT}?source_first", b"there is no frame"),
        ("snapshots/0?kind=jpeg", b"kind = 'jpeg'"),
    ]:
        status, body = http_get(f"{base_url}{path}&token={token}")
        assert status == 400 and expected in body
    header, _ = parse_message(http_get(f"{base_url}frames/0?enhance=false&token={token}")[1])
    assert header["frame"]["gain"] == 1


def test_page_explains_the_marks_the_settings_and_each_status(page):
    expect(page.locator("#failure-meaning")).to_contain_text("20 of 255")
    expect(page.locator("#alpha-meaning")).to_contain_text("at most 10%")
    sample = decode_data_url(page.eval_on_selector("#sample", "canvas => canvas.toDataURL()"))
    assert 0 < (sample[..., 2] > sample[..., 0]).mean() < 0.5
    evaluate_view(page, "{ imageView.frame.levels = []; imageView.draw(); }")
    expect(page.locator("#labels")).to_have_text("Unchecked · no mask")
    expect(page.locator("#masked")).to_have_text("not checked")
    page.click("#status")
    for text in ("Calibrated", "Unchecked", "alpha", "22 dB", "Save the view as on screen"):
        expect(page.locator("#help")).to_contain_text(text, use_inner_text=True)
    descriptions = page.evaluate(
        """async (reasons) => {
            const { describeStatus } = await import("./status.js");
            const status = "outside calibration";
            return reasons.map((reason) => describeStatus({ status, reason }));
        }""",
        list(map(str, OutsideReason)),
    )
    for reason, description in zip(OutsideReason, descriptions, strict=True):
        assert description["title"] == f"Outside calibration ({reason})"
        assert "undefined" not in description["explanation"]
    assert len({description["explanation"] for description in descriptions}) == len(OutsideReason)


def test_keys_pan_and_controls_keep_the_focus(page):
    for key in ("+", "+", "+", "Shift+ArrowRight", "Shift+ArrowUp"):
        page.keyboard.press(key)
    center_x, center_y = evaluate_view(page, "imageView.center")
    assert center_x > 0.5 > center_y

    for element_id, key, expected in (("failure_db", "ArrowDown", 26), ("sharpen", "ArrowUp", 0.1)):
        control = page.locator(f"#{element_id}")
        control.focus()
        for _ in range(2):
            page.keyboard.press(key)
        expect(control).to_have_value(str(expected))
        expect(control).to_be_focused()
    page.keyboard.press("m")
    expect(page.locator("#overlay")).not_to_be_checked()


def test_tablet_gives_the_picture_most_of_the_screen_and_pinch_zooms(page):
    page.keyboard.press("f")
    expect(page.locator("aside")).to_be_hidden()
    expect(page.locator("#tools")).to_be_hidden()
    expect(page.locator("#labels")).to_contain_text("masked")
    page.keyboard.press("f")
    expect(page.locator("aside")).to_be_visible()

    page.set_viewport_size({"width": 768, "height": 1024})
    expect(page.locator("aside")).to_be_hidden()
    wait_until(lambda: evaluate_view(page, "imageView.canvas.width") == 768)
    rect = evaluate_view(page, "imageView.getImageRect()")
    assert rect["width"] * rect["height"] > 768 * 1024 / 2
    session = page.context.new_cdp_session(page)
    for event_type, offset in (("touchStart", 50), ("touchMove", 150)):
        points = [{"x": 384 + sign * offset, "y": 450} for sign in (-1, 1)]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(page.locator("#fit")).to_have_text("3.0×")  # noqa: RUF001
