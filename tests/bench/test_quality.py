"""`bench quality`, and the shipped weights on real data."""

import json
from itertools import islice, product

import numpy as np
import pytest
from figures import assert_matches_figures
from skimage import color, metrics
from support import (
    decode_video,
    generate_frames,
    load_images,
    make_video,
    read_timestamps,
    run_cli,
    save_images,
)

from bench.quality import resolution
from bench.quality.clips import list_test_items
from pipeline.chain.model_store import ModelStore
from pipeline.config.settings import load_settings
from stages.data.clips import trim_clip
from stages.data.degradations import DEGRADATIONS, downscale_clip
from stages.media.readers.factory import read_frames
from stages.metrics.luma import compute_luma_psnr, ssim
from stages.sr.network import SRNetwork


def score_datasets(directories, model, tracks=tuple(DEGRADATIONS), with_stateless=False):
    """Return the tables of `bench quality`, with only the metric that the manual publishes."""
    evaluator = resolution.ResolutionEvaluator(load_settings(model=model), ModelStore(), [], tracks)
    if not with_stateless:
        evaluator.baseline_plans.clear()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(resolution, "METRICS", {"RGB dB": resolution.METRICS["RGB dB"]})
        return evaluator.score_items(list_test_items(directories, []))


@pytest.fixture(scope="module")
def realtime_tables(shared):
    # One random generator serves all the files, so their order decides each one's noise.
    names = ("video", "stills/colon", "stills/kvasir-seg")
    return score_datasets([shared / "data" / name for name in names], "realtime")


@pytest.mark.slow
def test_clean_stills_match_published_figures(shared):
    """This track has no noise, so its figures do not depend on the files that are left out."""
    directories = [shared / "data/stills" / name for name in ("colon", "kvasir-seg")]
    tables = score_datasets(directories, "realtime", ["clean"])
    psnr_rows = tables["stills, RGB dB"]
    rows = {"realtime, stills": psnr_rows["endostream"], "Bicubic, stills": psnr_rows["bicubic"]}
    assert_matches_figures("sr_psnr", rows, ["clean"])
    assert_matches_figures("mask", {"realtime, stills, clean": tables["stills, mask"]["clean"]})


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "data"), [("video", "videos"), ("stills", "stills")])
def test_realtime_psnr_and_mask_match_published_figures(realtime_tables, kind, data):
    psnr_rows = realtime_tables[f"{kind}, RGB dB"]
    assert_matches_figures(
        "sr_psnr",
        {f"realtime, {data}": psnr_rows["endostream"], f"Bicubic, {data}": psnr_rows["bicubic"]},
    )
    mask_rows = realtime_tables[f"{kind}, mask"]
    rows = {f"realtime, {data}, {track}": mask_rows[track] for track in DEGRADATIONS}
    assert_matches_figures("mask", rows | {f"realtime, {data}, all": mask_rows["all tracks"]})


@pytest.mark.slow
def test_gain_from_recurrent_state_matches_published_figures(shared):
    tables = score_datasets([shared / "data/video"], "realtime", ["noisy"], with_stateless=True)
    rows = tables["video, RGB dB"]
    gain_db = rows["endostream"]["noisy"] - rows["state cleared"]["noisy"]
    row_name = "Gain from the state on noisy video, realtime"
    assert_matches_figures("sr_details", {row_name: {"db": gain_db}})
    assert all(gains["noisy"] > 0 for gains in tables["video, dB gained from the state"].values())


@pytest.mark.slow
def test_miss_rate_is_within_alpha(realtime_tables):
    assert realtime_tables["video, mask"]["all tracks"]["miss_percent"] <= 10
    mask = realtime_tables["stills, mask"]["all tracks"]
    assert mask["inside_db"] < mask["outside_db"] - 5
    rows = realtime_tables["stills, promises"]
    for level, percent in product((22, 24, 26, 30), (10, 5)):
        row = rows[f"{level} dB, alpha {percent / 100:g}"]
        assert row["miss_percent"] <= percent + row["miss_error"]
        assert row["resplit_miss_percent"] <= percent
    area_percent = rows["22 dB, alpha 0.05"]["area_percent"]
    resplit_percent = rows["22 dB, alpha 0.1"]["resplit_miss_percent"]
    percentages = {
        "Masked area with an alpha of 0.05": area_percent,
        "Miss rate over 100 random re-splits, each with one fitted threshold": resplit_percent,
    }
    assert_matches_figures(
        "mask_details", {name: {"percent": value} for name, value in percentages.items()}
    )


@pytest.mark.slow
def test_quality_psnr_on_the_camera_track_matches_published_figure(shared):
    tables = score_datasets([shared / "data/video"], "quality", ["camera"])
    psnr_row = tables["video, RGB dB"]["endostream"]
    assert_matches_figures("sr_psnr", {"quality, videos": psnr_row}, ["camera"])


@pytest.mark.slow
def test_native_psnr_on_clean_stills_matches_published_figure(shared):
    directories = [shared / "data/stills" / name for name in ("colon", "kvasir-seg")]
    psnr_row = score_datasets(directories, "native", ["clean"])["stills, RGB dB"]["endostream"]
    assert_matches_figures("sr_psnr_2x", {"native, stills": psnr_row}, ["clean"])


def test_mixed_directory_produces_tables_crops_and_plot(tmp_path):
    data = save_images(tmp_path / "data", generate_frames(2, 96, 80))
    make_video(data / "patient.mp4", generate_frames(4, 96, 80))
    figure_flags = ["--crops", tmp_path / "crops.png", "--plot", tmp_path / "plot.png"]
    completed = run_cli("bench", "quality", data, "--scale", 2, *figure_flags)
    assert completed.returncode == 0, completed.stderr
    assert "stills, SSIM" in completed.stdout and "video, mask" in completed.stdout
    assert "patient" not in completed.stdout
    crops, plot = load_images(tmp_path)
    assert crops.shape == (8 * 384, 4 * 384, 3) and plot.std() > 0
    assert "--overwrite" in run_cli("bench", "quality", data, *figure_flags).stderr


@pytest.mark.parametrize(
    ("side", "flags", "message"),
    [(6, [], "under 32 pixels"), (64, ["--peer", "a/g.pth", "--peer", "b/g.pth"], "of its own")],
)
def test_invalid_arguments_raise_input_error(tmp_path, side, flags, message):
    completed = run_cli(
        "bench", "quality", save_images(tmp_path, generate_frames(1, side, side)), *flags
    )
    assert completed.returncode == 2 and message in completed.stderr


def test_overlap_with_training_data_logs_a_warning(tmp_path, caplog):
    network = SRNetwork.load("realtime")
    (source,) = list_test_items([save_images(tmp_path, generate_frames(1))], [network])
    assert not caplog.text
    network.record_training_files([source.key])
    assert list_test_items([tmp_path], [network]) and "trained on" in caplog.text


def test_luma_scores_agree_with_scikit_image():
    ground_truth = generate_frames(1, 90, 70)[0]
    noisy = generate_frames(1, 90, 70, noise=9)[0]
    planes = [color.rgb2ycbcr(image)[..., 0] for image in (ground_truth, noisy)]
    wang = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    expected = metrics.structural_similarity(*planes, **wang)
    assert ssim(noisy, ground_truth) == pytest.approx(expected, abs=1e-3)
    expected = metrics.peak_signal_noise_ratio(*planes, data_range=255)
    assert compute_luma_psnr(noisy, ground_truth) == pytest.approx(expected, abs=1e-3)


def test_real_clip_is_upscaled_4x_with_timestamps_preserved(shared, tmp_path):
    frames = islice(read_frames(shared / "data/video/test/colonoscopy.mp4"), 20)
    source = make_video(
        tmp_path / "a.mp4", downscale_clip(trim_clip(np.stack([frame.source for frame in frames])))
    )
    assert run_cli("run", source, "-o", tmp_path / "out.mp4").returncode == 0
    assert read_timestamps(tmp_path / "out.mp4") == pytest.approx(
        read_timestamps(source), abs=0.001
    )
    assert decode_video(tmp_path / "out.mp4")[0].to_ndarray(format="rgb24").shape == (480, 560, 3)


@pytest.mark.parametrize(
    ("name", "flags", "count", "side"),
    [
        ("polyp-a", ["--last", 3], 4, 1344),
        ("pillcam-colon.wmv", ["--last", 1], 2, 2304),
        pytest.param("polyp-a", [], 33, 1344, marks=pytest.mark.slow),
        pytest.param("pillcam-colon.wmv", [], 18, 2304, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_capsule_recordings_run_with_default_settings(shared, tmp_path, name, flags, count, side):
    outputs = ["-o", tmp_path / "out.mp4", "--report", tmp_path / "report.json"]
    completed = run_cli("run", shared / "data/capsule" / name, *flags, *outputs)
    assert completed.returncode == 0, completed.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert sum(report["status"].values()) == count
    assert "calibrated" in report["status"] and "unchecked" not in report["status"]
    assert [(frame.width, frame.height) for frame in decode_video(tmp_path / "out.mp4")] == [
        (side, side)
    ] * count
