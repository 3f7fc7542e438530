"""Tests of `endostream score`, its metrics and `endostream fit endoqm`."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from figures import assert_matches_figures
from scipy import stats
from support import generate_frames, make_video, run_cli, save_images

from bench.quality.ladder import score_ladder
from endostream import InputError, run
from pipeline.tools.score.compare import compare_samples
from pipeline.tools.score.study import score_inputs
from stages.data.dataset import list_split_items
from stages.data.synthetic import apply_capsule_fov
from stages.media.writers.tags import Tags, encode_image
from stages.metrics.brisque import Brisque
from stages.metrics.mscn import UnscorableImageError
from stages.metrics.niqe import Niqe
from stages.metrics.piqe import piqe

METRICS = {
    "endoqm": Niqe.load_shipped("endoqm"),
    "niqe": Niqe.load_shipped("niqe"),
    "piqe": piqe,
    "brisque": Brisque(),
}
pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.mark.parametrize(
    ("noise", "expected"), [(2, (5.663, 6.916, -6.02)), (9, (11.618, 51.601, 37.15))]
)
def test_scores_match_independent_implementations(noise, expected):
    """The values are from MMagic 1.2, pypiqe 1.2 and OpenCV's BRISQUE features.

    The BRISQUE features were passed through the shipped regression.
    """
    (image,) = generate_frames(1, 336, 288, noise=noise)
    actual = [METRICS[name](image) for name in ("niqe", "piqe", "brisque")]
    assert actual == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
def test_degenerate_images_raise_no_score_or_get_a_finite_score(metric):
    cases = {
        "too dark": np.zeros((200, 200, 3)),
        "flat": np.full((200, 200, 3), 90),
        "pixels a side": generate_frames(1, 9, 7)[0],
    }
    for reason, image in cases.items():
        with pytest.raises(UnscorableImageError, match=reason):
            metric(image.astype(np.uint8))
    y, x = np.indices((97, 113))
    for plane in (x, (x + y) % 2 * 255, y % 2 * 255, (x > 50) * 255, (x * y == 600) * 255):
        try:
            assert np.isfinite(metric(np.dstack(3 * [plane]).astype(np.uint8)))
        except UnscorableImageError as error:
            assert str(error) in ("flat", "too dark")


def test_endoqm_ignores_a_black_border():
    (image,) = generate_frames(1, 240, 240, noise=3)
    padded = np.pad(image, ((160, 160), (160, 160), (0, 0)))
    assert METRICS["endoqm"](padded) == pytest.approx(METRICS["endoqm"](image), rel=0.1)


def test_scores_against_a_reference_are_written_as_json_and_csv():
    frames = [
        *map(apply_capsule_fov, generate_frames(2, 120, 120, noise=3)),
        np.zeros((120, 120, 3), np.uint8),
    ]
    save_images(Path("true"), frames)
    save_images(Path("=out"), [cv2.add(frame, (5, 5, 5, 0)) for frame in frames])
    result = run_cli("score", "=out", "--reference", "true", "--json", "--csv", "s.csv")
    report = json.loads(result.stdout, parse_constant=pytest.fail)
    assert list(report["mean"]) == [*METRICS, "psnr", "ssim"]
    assert report["mean"]["psnr"] == pytest.approx(34.15, abs=0.05)
    assert report["inputs"][0]["no_score"]["endoqm"] == {"too dark": 1}
    rows = list(csv.DictReader(Path("s.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[2]["input"], rows[2]["endoqm"]) == ("'=out", "")
    assert np.mean([float(row["piqe"]) for row in rows[:2]]) == pytest.approx(
        report["mean"]["piqe"], abs=1e-3
    )
    result = run_cli("score", make_video(Path("a.mp4"), frames[:2]), "--reference", "true")
    assert result.returncode == 2 and "ends at 2 frames" in result.stderr


def score_paths(path, reference=None):
    reference = Path(reference) if reference else None
    return score_inputs(
        [Path(path)], reference=reference, metrics=["piqe"], progress=lambda *_: None
    )


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.ts"])
def test_video_is_scored_only_without_an_overlay(name):
    source = save_images(Path("in"), generate_frames(2, 96, 96, noise=3))
    settings = {"sr": False, "enhance": False, "overwrite": True}
    run(source, name, **settings)
    for arguments in ([name], [source, name]):
        with pytest.raises(InputError, match=f"{name} has a mask overlay.*--no-overlay"):
            score_paths(*arguments)
    run(source, name, overlay=False, side_by_side=True, **settings)
    with pytest.raises(InputError, match="--no-overlay and without --side-by-side"):
        score_paths(name)
    run(source, name, overlay=False, nbi=True, **settings)
    assert len(score_paths(name).scores[0].frames) == 2


def test_directory_is_rejected_if_one_image_has_an_overlay():
    images = generate_frames(3, 96, 96, noise=3)
    save_images(Path("out"), images)
    Path("out/0.png").write_bytes(encode_image(images[0], Tags()))
    assert len(score_paths("out").scores[0].frames) == 3
    Path("out/2.png").write_bytes(encode_image(images[2], Tags(overlay=True)))
    for name in ("out", "out/2.png"):
        with pytest.raises(InputError, match=r"2\.png has a mask overlay.*--no-overlay"):
            score_paths(name)


def test_fit_endoqm_rejects_frames_with_an_overlay():
    Path("data").mkdir()
    Path("data/0.png").write_bytes(encode_image(generate_frames(1)[0], Tags(overlay=True)))
    result = run_cli("fit", "endoqm", "data", "-o", "model")
    assert result.returncode == 2
    assert "--no-overlay" in result.stderr


def test_corrupt_frame_is_skipped_and_the_others_are_scored():
    (save_images(Path("in"), generate_frames(3, 96, 96)) / "1.png").write_bytes(b"")
    result = run_cli("score", "in", "--json", "--csv", "s.csv")
    assert result.returncode == 2 and json.loads(result.stdout)["frames"] == 2
    assert [line.split(",")[1] for line in Path("s.csv").read_text().splitlines()[1:]] == ["0", "2"]


def test_fitted_model_separates_sharp_from_blurred_by_procedure():
    frames = [
        image for seed in range(4) for image in generate_frames(3, 128, 128, noise=3, seed=seed)
    ]
    save_images(Path("source"), frames, [f"case{index // 3}_{index}.png" for index in range(12)])
    save_images(Path("sharp"), frames)
    save_images(Path("blurred"), [cv2.GaussianBlur(frame, (5, 5), 0) for frame in frames])
    assert "a fit needs 360" in run_cli("fit", "endoqm", "source", "-o", "m").stderr
    assert run_cli("fit", "endoqm", "source", "-o", "m", "--block", 16).returncode == 0
    flags = ["--endoqm", "m", "--metric", "EndoQM", "--groups", "source", "--plot", "p.png"]
    report = json.loads(run_cli("score", "sharp", "blurred", *flags, "--json").stdout)
    sharp, blurred, anova = report["comparison"]["endoqm"].values()
    assert report["by"] == "procedure" and sharp["n"] == 4 and Path("p.png").stat().st_size
    assert (
        sharp["high"] < blurred["low"] and max(blurred["z_p"], blurred["ks_p"], anova["f_p"]) < 0.05
    )


def test_statistics_match_their_formulas_and_stay_finite_for_constant_samples():
    baseline = np.array([1.0, 2, 3, 4])
    shifted = np.array([3.0, 5, 7, 9])
    rows = compare_samples({"a": baseline, "b": shifted})
    assert rows["b"]["z"] == pytest.approx(3.5 / np.hypot(stats.sem(baseline), stats.sem(shifted)))
    assert rows["a"]["high"] == pytest.approx(2.5 + 3.182 * stats.sem(baseline), abs=1e-3)
    json.dumps(compare_samples({"a": np.ones(3), "b": np.ones(3)}), allow_nan=False)


def test_endoqm_increases_with_degradation(shared):
    rows = score_ladder(list_split_items(shared / "data/stills/colon", "test")[::10])["ladder"]
    assert rows["endoqm"]["all_worse_percent"] >= 75


@pytest.mark.slow
def test_degradation_ladder_matches_published_figures(shared):
    items = list_split_items(shared / "data/stills/colon", "test")
    rows = score_ladder(items)["ladder"]
    measurements_by_row = {
        name: {"colon": rows[name.lower()]["all_worse_percent"]} for name in ("EndoQM", "NIQE")
    }
    assert_matches_figures("ladder", measurements_by_row)
