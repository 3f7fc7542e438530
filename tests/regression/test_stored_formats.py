"""Every version-1 format that release 0.1.0 wrote must still open, with nothing lost."""

import csv
import hashlib
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import compute_max_difference, decode_video, generate_frames, load_images, run_cli

from endostream import Processor, run
from pipeline.batch.runner import run_batch
from pipeline.config.settings import load_settings
from pipeline.review.bookmark import Bookmark, BookmarkEdit
from pipeline.review.bookmarks import Bookmarks
from stages.media.readers.factory import read_frames
from stages.media.writers.frame_csv import read_generated_indices
from stages.metrics.niqe import Niqe
from stages.metrics.psnr import psnr
from stages.nbi.profile import Profile
from stages.sr.registry import load_sr
from stages.training import loop
from stages.training.task import Recipe
from stages.training.tasks.sr import SRTask
from stages.trust.calibration_file import load_calibration
from stages.trust.network import ErrorNetwork


def read_json(path):
    return json.loads(Path(path).read_text())


def format_toml_entry(entry):
    key, value = entry
    return f"{key} = {json.dumps(value)}"


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_interrupted_run_resumes_from_its_checkpoint(extract_samples):
    extract_samples("run_resume")
    frame_count = 20
    checkpoint_index = 6
    videos = ["out.mp4", "out.mkv", "out.ts"]
    original_frames = [frame.to_ndarray() for frame in decode_video("out.mp4")]

    report = run(
        "input.mp4",
        [*videos, "frames/"],
        masks="masks",
        csv="out.csv",
        report="report.json",
        resume=True,
        scale=2,
        device="cpu",
        backend="eager",
        overlay=False,
    )

    assert report.frames_out == frame_count - checkpoint_index
    images = load_images(Path("frames"))
    assert len(images) == len(load_images(Path("masks"))) == frame_count
    assert compute_max_difference(images[-1], load_images(Path("expected"))[-1]) <= 1
    for row, expected_row in zip(read_rows("out.csv"), read_rows("expected.csv"), strict=True):
        expected_area = float(expected_row.pop("masked_area"))
        assert float(row["masked_area"]) == pytest.approx(expected_area, abs=0.01)
        assert row.items() >= expected_row.items()
    gains = [row["gain"] for row in read_rows("out.csv")]
    assert gains[:checkpoint_index] == [""] * checkpoint_index
    assert {row["reason"] for row in read_rows("out.csv")[:checkpoint_index]} == {""}
    has_redness = [bool(row["redness"]) for row in read_rows("out.csv")]
    assert has_redness == [index >= checkpoint_index for index in range(frame_count)]
    assert min(map(float, gains[checkpoint_index:])) >= 1
    assert read_generated_indices(Path("out.csv")) == list(range(frame_count))
    for video in videos:
        frames = decode_video(video)
        assert np.diff([frame.time for frame in frames]) == pytest.approx(0.2, abs=0.001)
        copied_frames = [frame.to_ndarray() for frame in frames[:checkpoint_index]]
        assert np.array_equal(copied_frames, original_frames[:checkpoint_index])
        for frame, image in zip(read_frames(Path(video)), images, strict=True):
            assert psnr(frame.source, image) > 35
    assert not Path("out.mp4.resume").exists()


def test_batch_skips_a_finished_study(extract_samples):
    extract_samples("batch")
    root = Path.cwd().resolve()
    input_path = root / "archive" / "study.mp4"
    stem = "study-" + hashlib.sha256(json.dumps(str(input_path)).encode()).hexdigest()[:8]
    for path in list(Path("results").glob("STEM*")):
        path.rename(str(path).replace("STEM", stem))
    summary = Path("results/summary.csv")
    content = summary.read_bytes().replace(b"STEM", stem.encode())
    summary.write_bytes(content.replace(b"ROOT", bytes(root)))
    outputs = [Path(f"results/{stem}.{suffix}") for suffix in ("mp4", "csv", "json")]
    original_contents = [path.read_bytes() for path in outputs]

    (outcome,) = run_batch([Path("archive")], Path("results"), load_settings(scale=2), masks=True)

    assert (outcome.state, outcome.frames) == ("skipped", 3)
    assert [path.read_bytes() for path in outputs] == original_contents
    (row,) = read_rows(summary)
    assert (row["input"], row["output"]) == (str(input_path), f"{stem}.mp4")


def test_weights_load_with_their_fingerprint_and_provenance(extract_samples):
    extract_samples("training")
    network = load_sr("weights.safetensors")
    assert network.compute_fingerprint() == read_json("expected.json")["fingerprint"]
    assert network.provenance["recipe"].items() >= read_json("recipe.json").items()
    assert len(network.provenance["footage"]) == 1


def test_interrupted_training_resumes_at_its_next_step(extract_samples):
    extract_samples("training")
    stored_state = torch.load("resumed.safetensors.resume", weights_only=True)
    initial_weights = {}

    class RecordingTask(SRTask):
        def begin_step(self, step):
            weights = self.network.state_dict()
            initial_weights[step] = {name: weight.clone() for name, weight in weights.items()}
            return super().begin_step(step)

    recipe = Recipe(**read_json("recipe.json"))
    task = RecordingTask(recipe, Path("dataset"), torch.device("cpu"))
    loop.train(task, Path("resumed.safetensors"), resume=True, overwrite=False)

    assert list(initial_weights) == [4]
    torch.testing.assert_close(initial_weights[4], dict(stored_state["network"]), rtol=0, atol=0)
    provenance = load_sr("resumed.safetensors").provenance
    assert provenance["footage"] == stored_state["provenance"]["footage"]
    assert provenance["recipe"].items() >= stored_state["provenance"]["recipe"].items()
    assert not Path("resumed.safetensors.resume").exists()


def test_calibration_loads_and_gives_a_mask(extract_samples):
    extract_samples("models")
    expected = read_json("expected.json")
    calibration = load_calibration(Path("calibration.safetensors"))
    assert calibration.failure_db == expected["failure_db"]
    assert calibration.samples.sum() == expected["sample_sum"]
    assert calibration.risk.sum(dtype=np.float64) == pytest.approx(expected["risk_sum"])
    settings = {"alpha": 0.3, "failure_db": 30, "scale": 2, "model": "realtime"}
    processor = Processor(calibration="calibration.safetensors", backend="eager", **settings)
    assert processor.push(np.array(Image.open("image/0.png"))).mask.shape == (96, 96)


def test_error_network_for_the_released_weights_selects_them(tmp_path):
    shutil.copy(ErrorNetwork.get_shipped_path("realtime-0.1"), tmp_path / "trust")
    (image,) = generate_frames(1)
    actual = Processor(trust_model=tmp_path / "trust", device="cpu").push(image)
    expected = Processor(model="realtime-0.1", device="cpu").push(image)
    assert np.array_equal(actual.frame, expected.frame)
    assert np.array_equal(actual.mask, expected.mask)


def test_released_resume_file_continues_from_the_released_weights(extract_samples):
    extract_samples("training")
    state = torch.load("resumed.safetensors.resume", weights_only=True)
    recipe = state["provenance"]["recipe"]
    task = SRTask(Recipe(**recipe), Path("dataset"), torch.device("cpu"), load_sr("realtime-0.1"))
    task.network.record_training_files(state["provenance"]["footage"])
    state["provenance"] |= task.network.provenance
    torch.save(state, "resumed.safetensors.resume")
    values = read_json("recipe.json")
    network_values = values.pop("network")
    lines = [*map(format_toml_entry, values.items()), "[network]"]
    Path("recipe.toml").write_text(
        "\n".join([*lines, *map(format_toml_entry, network_values.items())])
    )

    arguments = ["dataset", "-o", "resumed.safetensors", "--recipe", "recipe.toml", "--resume"]
    process = run_cli("train", "sr", *arguments, "--teacher", "realtime", cwd=Path.cwd())

    assert process.returncode == 0, process.stderr
    actual = load_sr("resumed.safetensors").provenance["teacher"]["fingerprint"]
    assert actual == load_sr("realtime-0.1").compute_fingerprint()


def test_nbi_profile_renders_the_same_colors(extract_samples):
    extract_samples("models")
    actual = Profile.load("profile.safetensors").render(np.eye(3) * 0.5 + 0.2)
    np.testing.assert_allclose(actual, read_json("expected.json")["profile"], atol=1e-6)


def test_endoqm_model_gives_the_same_score(extract_samples):
    extract_samples("models")
    actual = Niqe.load(Path("endoqm.safetensors"))(np.array(Image.open("image/0.png")))
    assert actual == pytest.approx(read_json("expected.json")["endoqm"], rel=0.01)


def test_bookmarks_load_for_their_recording(extract_samples):
    extract_samples("models")
    bookmarks = Bookmarks([Path("input.mp4")], Path("bookmarks.json")).list_bookmarks()
    actual = [(b.frame, b.seconds, b.masked, b.status, b.reason, b.note) for b in bookmarks]
    assert actual == [(1, 0.04, 0.25, "calibrated", "", "é\n"), (4, None, None, "", "", "")]


def test_bookmarks_of_version_2_open_whole_and_survive_an_edit(extract_samples):
    extract_samples("models")
    measurements = {"seconds": 0.08, "masked": 0.5, "status": "outside calibration"}
    expected = {"frame": 2, **measurements, "reason": "blur", "note": "出血\r\n="}
    path = Path("bookmarks.json")
    path.write_text(json.dumps(read_json(path) | {"version": 2, "bookmarks": [expected]}))

    Bookmarks([Path("input.mp4")], path).edit_bookmark(Bookmark(frame=0), BookmarkEdit(note="new"))

    added, actual = Bookmarks([Path("input.mp4")], path).list_bookmarks()
    assert actual.model_dump(exclude_defaults=True) == expected
    assert (added.note, read_json(path)["version"]) == ("new", 3)


def test_settings_file_gives_the_same_frames_and_report(extract_samples):
    extract_samples("models")
    settings = {"config": "settings.toml", "model": "realtime-0.1"}
    report = run("input.mp4", "actual/", report="actual.json", **settings)
    assert compute_max_difference(load_images(Path("actual")), load_images(Path("output"))) <= 1

    # Reports are read by users' programs, so each key must keep its type.
    expected = read_json("report.json")
    actual = read_json("actual.json")
    assert asdict(report).keys() >= expected.keys()
    for key in ("fps", "latency_ms", "stage_ms", "peak_memory_mb"):
        expected_value = expected.pop(key)
        assert type(actual[key]) is type(expected_value)
        if isinstance(expected_value, dict):
            assert actual[key].keys() >= expected_value.keys()
    assert {key: actual[key] for key in expected} == expected
