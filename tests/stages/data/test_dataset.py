import pytest
from support import generate_frames, make_video, save_images

from stages.data.dataset import deduplicate_items, get_group_names, list_split_items, split_by_group
from stages.utils.errors import InputError

INDEX_TEXT = "path,split,group\nx/0.png,train,one\nx/1.png,train,one\nx/2.png,test,two\n"


def list_paths_and_groups(root, split):
    items = list_split_items(root, split)
    return [(item.path.relative_to(root).as_posix(), item.group) for item in items]


def test_items_are_grouped_by_video_directory_or_name_prefix(tmp_path):
    save_images(
        tmp_path,
        generate_frames(6),
        ["7.png", "8.png", "v_1.png", "v_2.png", "frame1.png", "Frame2.png"],
    )
    save_images(tmp_path / "case", generate_frames(2))
    make_video(tmp_path / "a.MP4", generate_frames(2), container={})
    make_video(tmp_path / "case/b.mp4", generate_frames(2))
    items = list_split_items(tmp_path, "train")
    assert len(deduplicate_items(items)) == 7
    assert len(items) == 10
    assert get_group_names(items) == {"7.png", "8.png", "v_", "frame", "case", "a.MP4"}
    remaining, held_out = split_by_group(items, 2)
    assert held_out
    assert len(remaining) + len(held_out) == 10
    assert not get_group_names(remaining) & get_group_names(held_out)


def test_train_split_excludes_test_and_unassigned_directories(tmp_path):
    for name in ("Train/a", "test/b", "loose"):
        save_images(tmp_path / name, generate_frames(1))
    assert list_paths_and_groups(tmp_path, "train") == [("Train/a/0.png", "Train/a")]
    with pytest.raises(InputError, match="nothing in 'calibration'"):
        list_split_items(tmp_path, "calibration")


@pytest.mark.parametrize(
    "text",
    [
        INDEX_TEXT,
        "\ufeff" + INDEX_TEXT.replace("\n", "\r\n"),
        "sep=;\n" + INDEX_TEXT.replace(",", ";"),
        INDEX_TEXT.replace(",", "\t"),
        "My study,,\n\n" + INDEX_TEXT.replace(",", " , ") + ",,\n",
        INDEX_TEXT.replace("path,split,group", "Path,Split,GROUP").replace(
            "train,one", "Train,One", 1
        ),
        INDEX_TEXT.replace("train,one", "train,\uff4fne", 1),
        INDEX_TEXT.replace("/", "\\"),
    ],
)
def test_index_accepts_spreadsheet_csv_dialects(tmp_path, text):
    save_images(tmp_path / "x", generate_frames(3))
    (tmp_path / "index.csv").write_bytes(text.encode())
    assert list_paths_and_groups(tmp_path, "train") == [("x/0.png", "one"), ("x/1.png", "one")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (INDEX_TEXT.replace("group", "patient"), "needs a header"),
        (INDEX_TEXT.replace("1.png", "9.png"), "line 3: there is no file"),
        (INDEX_TEXT.replace("two", "one"), "line 4: group 'one' is in both train and test"),
        (INDEX_TEXT.replace("two", ""), "line 4: the group is empty"),
    ],
)
def test_invalid_index_raises_input_error_with_line_number(tmp_path, text, message):
    save_images(tmp_path / "x", generate_frames(3))
    (tmp_path / "index.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        list_split_items(tmp_path, "train")


def test_unknown_split_logs_warning(tmp_path, caplog):
    save_images(tmp_path / "x", generate_frames(3))
    (tmp_path / "index.csv").write_text(INDEX_TEXT.replace("test", "tset"))
    assert len(list_paths_and_groups(tmp_path, "train")) == 2
    assert "'tset'" in caplog.text
