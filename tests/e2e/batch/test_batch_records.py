"""What a second batch keeps, and what the first one finds. Studies run in this process."""

import csv
import json
from pathlib import Path

import pytest
from dicom import save_frames
from support import (
    decode_video,
    generate_frames,
    make_video,
    run_cli,
    save_images,
    save_shifted_calibration,
)

from endostream import InputError
from pipeline.batch import task
from pipeline.batch.discovery import find_studies
from pipeline.batch.runner import run_batch
from pipeline.batch.studies import StudyResult
from pipeline.config.settings import load_settings

SUMMARY = Path("out/summary.csv")
pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture(autouse=True)
def _run_studies_in_process(monkeypatch):
    def process_study(study, thread_count):
        try:
            return task._run_study(study)
        except InputError as error:
            return StudyResult(state="refused", message=str(error))

    monkeypatch.setattr("pipeline.batch.runner.run_study_process", process_study)


def process_batch(source, overwrite=False, **settings):
    settings = load_settings(**{"sr": False, "enhance": False} | settings)
    (outcome,) = run_batch([Path(source)], Path("out"), settings, overwrite=overwrite)
    return outcome


def find_output(suffix):
    (path,) = Path("out").glob(f"*-????????{suffix}")
    return path


def read_summary():
    return list(csv.DictReader(SUMMARY.read_text("utf-8-sig").splitlines()))


def remove_digests():
    """Make the record as release 0.1.0 wrote it."""
    record = json.loads(find_output(".done").read_text())
    del record["digests"]
    find_output(".done").write_text(json.dumps(record))


@pytest.mark.parametrize("has_digests", [True, False])
@pytest.mark.parametrize(
    "edit",
    [
        lambda content: content.replace(b"\r\n", b",polyp\r\n"),
        lambda content: content.replace(b"unchecked", b"see notes", 1),
        lambda content: b"".join(content.splitlines(keepends=True)[::2]),
    ],
    ids=["added column", "same size", "selected rows"],
)
def test_an_edited_table_is_never_replaced(clip, edit, has_digests):
    process_batch(clip)
    if not has_digests:
        remove_digests()
    table = find_output(".csv")
    content = edit(table.read_bytes())
    table.write_bytes(content)
    assert process_batch(clip).state == "skipped"
    outcome = process_batch(clip, overwrite=True, quantiser=20)
    assert outcome.state == "refused" and table.name in outcome.message
    find_output(".mp4").unlink()
    assert process_batch(clip).state == "refused"
    assert table.read_bytes() == content


@pytest.mark.parametrize("suffix", [".mp4", ".csv", ".json"])
def test_a_users_file_is_not_replaced_without_a_record(clip, suffix):
    process_batch(clip)
    find_output(".done").unlink()
    assert process_batch(clip).state == "done"
    find_output(".done").unlink()
    find_output(suffix).write_text("my own notes")
    assert process_batch(clip, overwrite=True).state == "refused"
    assert find_output(suffix).read_text() == "my own notes"


@pytest.mark.parametrize("suffix", [".mp4", ".csv"])
def test_truncated_output_is_regenerated(clip, suffix):
    process_batch(clip)
    path = find_output(suffix)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    assert process_batch(clip).state == "done"
    assert path.read_bytes() == content


def test_outputs_of_release_0_1_0_are_replaced_with_overwrite(clip):
    process_batch(clip)
    remove_digests()
    assert process_batch(clip, overwrite=True, last=2).state == "done"
    assert len(decode_video(find_output(".mp4"))) == 3


def test_calibration_sets_the_mask_and_its_content_is_recorded(clip):
    def read_masked_area():
        (row,) = csv.DictReader(find_output(".csv").read_text().splitlines())
        return float(row["masked_area"])

    path = save_shifted_calibration(Path("calibration"), -100)
    settings = {"sr": True, "last": 0, "calibration": path}
    assert process_batch(clip, **settings).state == "done"
    assert read_masked_area() == 1
    assert process_batch(clip, **settings).state == "skipped"
    save_shifted_calibration(path, 100)
    assert "another input or settings" in process_batch(clip, **settings).message
    assert process_batch(clip, overwrite=True, **settings).state == "done"
    assert read_masked_area() == 0


@pytest.mark.parametrize("suffix", [".csv", ".done"])
def test_calibration_is_not_replaced_by_an_output_of_a_study(clip, suffix):
    process_batch(clip)
    path = save_shifted_calibration(find_output(suffix), 0)
    content = path.read_bytes()
    outcome = process_batch(clip, overwrite=True, sr=True, calibration=path)
    assert outcome.state == "refused" and path.name in outcome.message
    assert path.read_bytes() == content


def test_calibration_flag_protects_its_file_from_the_summary(clip):
    SUMMARY.parent.mkdir()
    save_shifted_calibration(SUMMARY, 0)
    result = run_cli("batch", clip, "-o", "out", "--calibration", SUMMARY, "--overwrite")
    assert result.returncode == 2 and "would overwrite the input" in result.stderr


def test_unreadable_or_newer_record_is_reported(clip):
    process_batch(clip)
    record_path = find_output(".done")
    record = json.loads(record_path.read_text())
    for content in ("[" * 100_000, "9" * 5000, "[]", json.dumps(record | {"sizes": []})):
        record_path.write_text(content)
        outcome = process_batch(clip)
        assert outcome.state == "refused" and record_path.name in outcome.message
    assert process_batch(clip, overwrite=True).state == "done"
    record_path.write_text(json.dumps(record | {"version": 2}))
    assert "newer endostream" in process_batch(clip, overwrite=True).message


def test_the_record_and_the_report_do_not_name_a_damaged_input():
    source = make_video(Path("CANARY.avi"), generate_frames(12, noise=9), "mjpeg", "yuvj420p")
    source.write_bytes(source.read_bytes()[:-3000])
    assert process_batch(source).state == process_batch(source).state == "damaged"
    for suffix in (".done", ".json"):
        assert "truncated" in find_output(suffix).read_text()
        assert "CANARY" not in find_output(suffix).read_text()


def test_the_summary_keeps_earlier_rows_and_a_users_cells(clip):
    process_batch(clip)
    header, row = SUMMARY.read_text("utf-8-sig").splitlines()
    SUMMARY.write_text(f"{header},reader\n{row}recheck,AB\n")
    other = make_video(Path("other.mp4").absolute(), generate_frames(2))
    process_batch(other)
    process_batch(clip)
    actual = [
        (entry["input"], entry["outcome"], entry["message"], entry["reader"])
        for entry in read_summary()
    ]
    assert actual == [(str(clip), "skipped", "recheck", "AB"), (str(other), "done", "", "")]


@pytest.mark.parametrize(
    "content", [b"patient,finding\n", b"\xff\xfe", b"input,outcome,frames,output,message\n=A1\n"]
)
def test_a_users_own_summary_is_refused_before_any_work(clip, content):
    SUMMARY.parent.mkdir()
    SUMMARY.write_bytes(content)
    with pytest.raises(InputError, match=r"summary\.csv already exists"):
        process_batch(clip, overwrite=True)
    assert list(SUMMARY.parent.iterdir()) == [SUMMARY]
    assert SUMMARY.read_bytes() == content


def test_two_batches_cannot_share_a_directory(clip):
    def start_second_batch(*_):
        with pytest.raises(InputError, match=r"another run is writing out/summary\.csv"):
            process_batch(clip)

    settings = load_settings(sr=False, enhance=False)
    run_batch([clip], Path("out"), settings, on_outcome=start_second_batch)
    assert [row["outcome"] for row in read_summary()] == ["done"]
    assert not list(Path("out").glob(".*"))


def test_every_file_is_a_study_or_is_logged_as_ignored(clip, caplog):
    save_images(Path("in/one"), generate_frames(1))
    save_images(Path("in"), generate_frames(1), ["thumbnail.png"])
    make_video(Path("a.ts"), generate_frames(3)).rename("in/study.001")
    clip.rename("in/VIDEO")
    Path("in/notes.txt").write_text("Some notes.\n" * 999)
    Path("in/list").write_text("ffconcat version 1.0\nfile VIDEO\n")
    studies = find_studies([Path("in")], Path("out"))
    assert [path.name for path in studies] == ["one", "study.001", "VIDEO"]
    assert caplog.messages == ["Ignoring what is not a study in in: list, thumbnail.png, notes.txt"]


def test_a_dicom_series_is_one_study(caplog):
    for name, frame_count in (("series", 1), ("clips", 2)):
        save_images(Path("in", name), generate_frames(2), ["1.jpg", "2.jpg"])
        for index in range(3):
            path = Path("in", name, f"IM{index}")
            save_frames(
                path, generate_frames(frame_count), InstanceNumber=index, StudyInstanceUID="1.2"
            )
    studies = find_studies([Path("in")], Path("out"))
    assert [path.name for path in studies] == ["IM0", "IM1", "IM2", "series"]
    assert [message.endswith(": 1.jpg, 2.jpg") for message in caplog.messages] == [True, True]
