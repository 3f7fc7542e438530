import json

import numpy as np
import pytest
from figures import assert_matches_figures, get_figures
from support import generate_frames, make_video, run_cli, save_images

from bench.quality.bleeding import measure_color_change
from stages.data.low_light import DARKENINGS
from stages.metrics.psnr import IDENTICAL_DB


def run_low_light_benchmark(*arguments):
    completed = run_cli("bench", "quality", *arguments, "--low-light", "--json")
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout)


def test_color_change_measures_circular_hue_distance_and_contrast():
    lit = np.full((64, 64, 3), 128, np.uint8)
    blood = np.zeros((64, 64), bool)
    blood[20:30, 20:30] = True
    enhanced = lit.copy()
    lit[blood] = (180, 0, 15)
    enhanced[blood] = (180, 15, 0)
    assert measure_color_change(enhanced, lit, blood)["hsv_hue_degrees"] == pytest.approx(
        10, abs=0.1
    )
    assert list(measure_color_change(lit, lit, blood).values()) == [0, 0, 100]
    assert measure_color_change(lit * 0 + 128, lit, blood)["contrast_percent"] < 1
    assert measure_color_change(lit, lit, blood & False) == {}


def test_unlabeled_data_omits_tables_that_need_labels(tmp_path):
    data = save_images(tmp_path / "data", generate_frames(1, 96, 80))
    make_video(data / "patient.mp4", generate_frames(4, 96, 80))
    tables = run_low_light_benchmark(data)
    assert "blood" not in tables and "patient" not in str(tables)
    assert tables["flicker, over the truth's"]["video 1"]["lit"] == 1
    assert tables["low light"]["plain"]["db"] > tables["low light"]["plain"]["input_db"] + 5
    assert "dark video, mask with the gain" in tables


@pytest.mark.parametrize("dataset", ["capsule", "colon"])
def test_real_images_are_restored_when_dark_and_unchanged_when_lit(shared, tmp_path, dataset):
    for path in sorted((shared / "data/stills" / dataset / "test").iterdir())[::40]:
        (tmp_path / path.name).symlink_to(path)
    rows = run_low_light_benchmark(tmp_path)["low light"]
    assert rows["lit"]["worst_db"] == IDENTICAL_DB
    assert rows["uneven"]["db"] > rows["uneven"]["input_db"] + 6
    for track in ("plain", "noisy"):
        assert rows[track]["db"] > rows[track]["input_db"] + 10


@pytest.mark.slow
def test_real_images_match_published_figures(shared):
    tables = run_low_light_benchmark(shared / "data/stills")
    rows = tables["low light"]
    for dataset in ("capsule", "colon"):
        row_names = [f"{dataset}, {track}" for track in DARKENINGS]
        assert_matches_figures("low_light", {name: rows[name] for name in row_names})
    assert_matches_figures(
        "blood", {track: tables["blood"][track] for track in ("lit", "plain", "noisy")}
    )
    recovered = get_figures("bleeding_segmenter", "plain")["recovered_percent"]
    min_recovered_percent = recovered.value - recovered.tolerance
    assert tables["bleeding segmenter"]["plain"]["recovered_percent"] >= min_recovered_percent

    compensated = tables["dark stills, mask with the gain"]["all tracks"]
    uncompensated = tables["dark stills, mask without the gain"]["all tracks"]
    assert uncompensated["miss_percent"] > 2 * compensated["miss_percent"]
    assert compensated["miss_percent"] <= 10 + 2 * compensated["miss_error"]
