import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import generate_frames, save_images, wait_until

from endostream import InputError
from pipeline.review.bookmark import MAX_CONFLICT_COUNT, Bookmark, BookmarkEdit
from pipeline.review.bookmarks import Bookmarks
from stages.media.readers.factory import open_recording

ARROW = {"kind": "arrow", "start": (0, 0), "end": (1, 1)}


@pytest.fixture(autouse=True)
def _study(in_scratch, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    save_study("in", seed=0)


def save_study(name, seed):
    images = generate_frames(6, 16, 16, noise=9, seed=seed)
    save_images(Path(name), images, [f"{10 * (index + 1)}.bmp" for index in range(6)])


def add_image(name):
    """Add an image whose change time is later than that of every other."""
    newest_time = max(file.stat().st_ctime_ns for file in Path("in").iterdir())
    images = generate_frames(1, 16, 16, noise=9, seed=99)
    wait_until(
        lambda: (save_images(Path("in"), images, [name]) / name).stat().st_ctime_ns > newest_time
    )


def open_bookmarks(name="in", path=None):
    recording = open_recording(Path(name))
    return Bookmarks(recording.files, path, recording.list_frame_files())


def edit_bookmark(bookmarks, index, **edit):
    bookmarks.edit_bookmark(Bookmark(frame=index), BookmarkEdit(**edit))


def read_notes(bookmarks):
    return {mark.frame: [mark.note, *mark.conflicts] for mark in bookmarks.list_bookmarks()}


def test_edit_replaces_only_the_versions_that_it_has_seen():
    first, second = open_bookmarks(), open_bookmarks()
    edit_bookmark(first, 1, note="ulcer")
    edit_bookmark(second, 1)
    edit_bookmark(second, 1, note="", replaces=[""])
    assert read_notes(first) == {1: ["ulcer"]}
    edit_bookmark(first, 1, note="ulcer A", replaces=["ulcer"])
    edit_bookmark(second, 1, note="ulcer B", replaces=["ulcer"])
    for _ in range(2):  # A page repeats an edit whose response was lost.
        edit_bookmark(second, 1, note="ulcer BB", replaces=["ulcer B"])
    assert read_notes(first) == {1: ["ulcer A", "ulcer BB"]}
    edit_bookmark(first, 1, note="both", replaces=["ulcer A", "ulcer BB"])
    assert read_notes(second) == {1: ["both"]}


def test_concurrent_reviews_lose_no_version_up_to_the_limit():
    notes = [f"note {index}" for index in range(MAX_CONFLICT_COUNT + 1)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda note: edit_bookmark(open_bookmarks(), 0, note=note), notes))
    with pytest.raises(InputError, match="limit"):
        edit_bookmark(open_bookmarks(), 0, note="one more")
    assert sorted(read_notes(open_bookmarks())[0]) == sorted(notes)


def test_removal_is_refused_after_an_unseen_change():
    bookmarks = open_bookmarks()
    edit_bookmark(bookmarks, 2)
    (seen,) = bookmarks.list_bookmarks()
    edit_bookmark(open_bookmarks(), 2, add_shapes=[ARROW])
    with pytest.raises(InputError, match="changed elsewhere"):
        bookmarks.remove_bookmark(2, seen.revision)
    bookmarks.remove_bookmark(2, bookmarks.list_bookmarks()[0].revision)
    assert bookmarks.list_bookmarks() == []


def test_landmark_moves_and_leaves_its_old_note():
    bookmarks = open_bookmarks()
    edit_bookmark(bookmarks, 1, note="pylorus", landmark="duodenum")
    edit_bookmark(bookmarks, 3, landmark="duodenum")
    actual = [(mark.frame, mark.note, mark.landmark) for mark in bookmarks.list_bookmarks()]
    assert actual == [(1, "pylorus", None), (3, "", "duodenum")]


@pytest.mark.parametrize("path", [None, Path("bookmarks.json")], ids=str)
def test_bookmarks_follow_their_images_when_the_directory_changes(path):
    before = open_bookmarks(path=path)
    edit_bookmark(before, 1, note="on 20")
    edit_bookmark(before, 4, note="on 50")
    add_image("15.bmp")
    after = open_bookmarks(path=path)
    assert read_notes(after) == {2: ["on 20"], 5: ["on 50"]}
    edit_bookmark(after, 0, note="on 10")
    assert read_notes(before) == {0: ["on 10"], 1: ["on 20"], 4: ["on 50"]}

    Path("in/20.bmp").rename("20.bmp")
    Path("in/50.bmp").rename("in/5.bmp")
    shortened = open_bookmarks(path=path)
    edit_bookmark(shortened, 2, note="on 15")
    assert read_notes(shortened) == {0: ["on 50"], 1: ["on 10"], 2: ["on 15"]}
    assert [mark.note for mark in shortened.load_bookmarks().orphans] == ["on 20"]
    Path("20.bmp").rename("in/20.bmp")
    assert read_notes(open_bookmarks(path=path))[3] == ["on 20"]


def test_study_with_the_same_names_and_title_image_gets_no_other_patients_notes():
    edit_bookmark(bookmarks := open_bookmarks(), 0, note="private")
    save_study("other", seed=5)
    Path("other/10.bmp").write_bytes(Path("in/10.bmp").read_bytes())
    assert open_bookmarks("other").load_bookmarks() == ({}, [])
    with pytest.raises(InputError, match="another recording"):
        open_bookmarks("other", bookmarks.path)


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_versions_are_found_after_an_image_was_added(version):
    original = open_bookmarks()
    original.path.parent.mkdir(parents=True)
    stored = {
        "version": version,
        "recording": original.key,
        "bookmarks": [{"frame": 3, "note": "a"}],
    }
    original.path.write_text(json.dumps(stored))
    add_image("5.bmp")
    assert read_notes(open_bookmarks()) == {4: ["a"]}
    Path("in/10.bmp").unlink()
    assert read_notes(open_bookmarks()) == {3: ["a"]}


def test_bookmarks_that_cannot_be_read_are_never_replaced():
    path = Path("bookmarks.json")
    for content, message in (('{"version": 4}', "newer endostream"), ("{", "not valid JSON")):
        path.write_text(content)
        with pytest.raises(InputError, match=message):
            open_bookmarks(path=path)
        assert path.read_text() == content


def test_directory_that_includes_another_gets_a_copy_of_its_bookmarks():
    edit_bookmark(open_bookmarks(), 1, note="patient A")
    shutil.copytree("in", "both")
    save_images(Path("both"), generate_frames(1, 16, 16, seed=5), ["70.bmp"])
    edit_bookmark(open_bookmarks("both"), 6, note="patient B")
    assert read_notes(open_bookmarks("both")) == {1: ["patient A"], 6: ["patient B"]}
    add_image("5.bmp")
    assert read_notes(open_bookmarks()) == {2: ["patient A"]}
    assert open_bookmarks().load_bookmarks().orphans == []
