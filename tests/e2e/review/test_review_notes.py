"""No note is lost, in real Chromium: between tabs, between commands, and across a restart."""

from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from live import wait_until
from playwright.sync_api import expect
from review_page import download_file, go_to_frame, open_context, open_page, parse_csv
from support import generate_frames, save_images

from pipeline.config.settings import load_settings
from pipeline.review.bookmark import Bookmark, BookmarkEdit
from pipeline.review.server import Review
from pipeline.review.thumbnails import ThumbnailReader


@pytest.fixture
def start_review(in_scratch):
    """A function that starts another review of one directory, which has 10.png to 40.png."""
    save_images(Path("in"), generate_frames(4, noise=9), [f"{n}0.png" for n in range(1, 5)])
    with ExitStack() as stack:

        def start(**settings):
            settings = load_settings(sr=False, enhance=False, **settings)
            return stack.enter_context(closing(Review(Path("in"), settings, Path("b.json"))))

        yield start


@pytest.fixture
def context(browser):
    with open_context(browser) as context:
        yield context


def wait_for_notes(page, review, expected):
    def read_notes():
        page.evaluate("true")  # Playwright serves routes and dialogs only during a call.
        bookmarks = review.bookmarks.list_bookmarks()
        return {mark.frame: [mark.note, *mark.conflicts] for mark in bookmarks}

    wait_until(lambda: read_notes() == expected)


def hold_requests(page):
    """Delay the page's bookmark requests, and return a function that releases them."""
    held_routes = []
    page.route("**/bookmarks**", lambda route: held_routes.append(route))
    wait_until(lambda: page.evaluate("true") and held_routes)
    return page.unroute_all


def test_two_commands_keep_both_versions_of_a_note_and_show_the_conflict(start_review, context):
    review = start_review()
    first = open_page(context, review.site.url)
    second = open_page(context, start_review().site.url)

    # N on a note that this tab has not seen.
    release_requests = hold_requests(second)
    first.keyboard.type("nulcer")
    wait_for_notes(first, review, {0: ["ulcer"]})
    second.keyboard.press("n")
    release_requests()
    expect(second.locator("textarea")).to_have_value("ulcer")

    release_requests = hold_requests(second)
    first.keyboard.type(" A")
    wait_for_notes(first, review, {0: ["ulcer A"]})
    second.keyboard.type(" B")
    release_requests()
    expect(second.locator(".conflict p")).to_have_text("ulcer A")
    second.keyboard.type("2")
    expect(first.locator(".conflict p")).to_have_text("ulcer B2")
    expect(first.locator("textarea")).to_have_value("ulcer A")
    (row,) = parse_csv(download_file(first, "#csv"))
    assert (row["note"], row["conflicting_notes"]) == ("ulcer A", "ulcer B2")
    first.get_by_role("button", name="Keep both").click()
    expect(second.locator("textarea")).to_have_value("ulcer A\nulcer B2")
    expect(second.locator(".conflict")).to_have_count(0)

    # A removal does not take unseen text with it.
    release_requests = hold_requests(first)
    second.keyboard.type("!")
    wait_for_notes(second, review, {0: ["ulcer A\nulcer B2!"]})
    first.get_by_label("Remove").click()
    release_requests()
    expect(first.locator("#toasts")).to_contain_text("changed elsewhere")
    expect(first.locator("textarea")).to_have_value("ulcer A\nulcer B2!")
    first.get_by_label("Remove").click()
    wait_for_notes(first, review, {})

    # Clearing one version of a note does not put the other under the Backspace key.
    release_requests = hold_requests(second)
    first.keyboard.type("npolyp")
    wait_for_notes(first, review, {0: ["polyp"]})
    second.keyboard.type("!")
    release_requests()
    expect(second.locator(".conflict p")).to_have_text("polyp")
    second.fill("textarea", "")
    expect(second.locator("[data-unsaved]")).to_have_count(0)
    expect(second.locator("textarea")).to_have_value("")
    expect(second.locator(".conflict p")).to_have_text("polyp")


def test_text_survives_a_slow_server_a_new_token_a_new_port_and_an_added_image(
    start_review, context
):
    review = start_review()
    page = open_page(context, review.site.url)
    go_to_frame(page, 2)
    release_requests = hold_requests(page)
    page.keyboard.type("nok")  # O and K are shortcuts too.
    expect(page.locator("textarea")).to_have_value("ok")
    assert not page.is_checked("#original") and page.inner_text("#skip") == "Skip similar"
    release_requests()
    wait_for_notes(page, review, {2: ["ok"]})

    def type_while_down(page, text):
        review.close()
        expect(page.locator("body")).to_have_attribute("data-connection", "offline")
        page.press("textarea", "End")
        page.keyboard.type(text)
        expect(page.locator("#save-state")).to_contain_text("Not saved yet")

    type_while_down(page, " token")
    review = start_review(view_at=review.site.server.port)
    page.goto(review.site.url)
    wait_for_notes(page, review, {2: ["ok token"]})

    old_port = review.site.server.port
    next_review = start_review(view_at=0)
    type_while_down(page, " port")
    review = next_review
    wait_until(lambda: page.evaluate("window.name"))
    assert "port" not in page.evaluate("window.name") and review.site.server.port != old_port
    page.goto(review.site.url)
    wait_for_notes(page, review, {2: ["ok token port"]})

    type_while_down(page, " tab")
    page.close()
    save_images(Path("in"), generate_frames(1, seed=5), ["15.png"])
    review = start_review(view_at=review.site.server.port)
    page = open_page(context, review.site.url)
    wait_for_notes(page, review, {3: ["ok token port tab"]})
    expect(page.locator("#bookmarks li")).to_contain_text("30.png")

    review.close()
    Path("in/30.png").unlink()
    page.goto(start_review(view_at=review.site.server.port).site.url)
    expect(page.locator("#orphans li")).to_have_text("30.pngok token port tab")


def test_image_of_another_size_is_never_shown_unblanked_and_blocks_no_export(start_review, context):
    save_images(Path("in"), generate_frames(1, 128, 96), ["30.png"])
    review = start_review(blank=[(0, 0, 8, 8)])
    with closing(ThumbnailReader(review.study)) as reader:
        assert [bool(image) for image in reader.request_images([2, 3]).result()] == [False, True]
    review.bookmarks.edit_bookmark(Bookmark(frame=2), BookmarkEdit(note="larger"))
    page = open_page(context, review.site.url)
    assert b"larger" in download_file(page, "#report")


def test_study_gets_the_same_port_again(start_review):
    first = start_review()
    first.close()
    assert start_review().site.server.port == first.site.server.port
