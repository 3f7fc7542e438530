"""The selection of a live run's scale. Frame rates are injected, so no test depends on speed."""

from types import SimpleNamespace

import pytest
from support import decode_video, generate_frames, make_video

import endostream
from pipeline.chain import frame_rate
from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import create_plan
from pipeline.config.settings import load_settings
from pipeline.live import tuner
from stages.core.frame import Frame

RATES = {4: 10, 2: 30, 1: 35}
(IMAGE,) = generate_frames(1, 160, 120)


@pytest.fixture(scope="module")
def models():
    return ModelStore()


@pytest.fixture
def measured_scales(monkeypatch):
    scales = []

    def estimate_frame_rate(plan, models, image):
        scales.append(plan.settings.scale)
        return RATES[plan.settings.scale]

    monkeypatch.setattr(tuner, "estimate_frame_rate", estimate_frame_rate)
    return scales


def create_tuner(models, **settings):
    return tuner.SettingsTuner(create_plan(load_settings(device="cpu", **settings), models), models)


@pytest.mark.parametrize(("source_rate", "expected"), [(10, 4), (25, 2), (33, 1), (60, 2)])
def test_largest_scale_that_holds_the_rate_or_nears_the_fastest_is_selected(source_rate, expected):
    assert tuner.select_scale(RATES, source_rate) == expected


def test_each_size_is_measured_once(models, measured_scales):
    settings_tuner = create_tuner(models)
    assert settings_tuner.get_overrides(Frame(0, 0, IMAGE), False) == {"scale": 2}
    for image, scale in ((IMAGE[:40], 4), (IMAGE, 2)):
        actual = settings_tuner.get_overrides(Frame(0, 0, image), False)
        assert actual == {"scale": scale}
    assert measured_scales == [4, 2]


@pytest.mark.parametrize(
    ("settings", "keeps_all_frames", "expected"),
    [
        ({}, True, {"scale": 4}),
        ({"crop": "0,0,64,48"}, False, {"scale": 4}),
        ({"scale": 4}, False, {}),
        ({"model": "realtime"}, False, {}),
        ({"trust_model": "realtime"}, False, {}),
        ({"sr": False}, False, {}),
    ],
)
def test_recordings_and_explicit_settings_are_not_measured(
    models, measured_scales, settings, keeps_all_frames, expected
):
    actual = create_tuner(models, **settings).get_overrides(Frame(0, 0, IMAGE), keeps_all_frames)
    assert actual == expected and not measured_scales


def test_compiling_backend_is_checked_at_the_sources_size(models, monkeypatch):
    def select_verified_backend(settings, models, size):
        return SimpleNamespace(backend="cpu" if size == (160, 120) else "compiled")

    monkeypatch.setattr(tuner, "select_verified_backend", select_verified_backend)
    settings_tuner = create_tuner(models, backend="compiled")
    assert settings_tuner.get_overrides(Frame(0, 0, IMAGE), False) == {"backend": "cpu"}


def test_estimate_scales_the_time_of_a_band_to_the_frame(models, monkeypatch):
    monkeypatch.setattr(frame_rate, "time", SimpleNamespace(perf_counter=iter(range(99)).__next__))
    monkeypatch.setattr(frame_rate, "MAX_TRUNK_POSITIONS", 160 * 12)
    plan = create_plan(load_settings(device="cpu"), models)
    actual = frame_rate.estimate_frame_rate(plan, models, IMAGE)
    assert actual == pytest.approx(0.1 / frame_rate.OVERHEAD_FACTOR)


def test_live_run_reports_and_uses_the_selected_scale(measured_scales, tmp_path, caplog):
    source = make_video(tmp_path / "in.mp4", generate_frames(3, 160, 120))
    report = endostream.run(source, tmp_path / "out.mp4", play=True, device="cpu")
    assert "Using the native model at 2x: about 30 frames a second" in caplog.text
    assert {(frame.width, frame.height) for frame in decode_video(tmp_path / "out.mp4")} == {
        (320, 240)
    }
    assert "unchecked" not in report.status


def test_crop_is_clamped_to_a_smaller_frame_before_it_is_measured(models, measured_scales):
    settings_tuner = create_tuner(models, crop="150,0,160,120")
    assert settings_tuner.get_overrides(Frame(0, 0, IMAGE), False) == {"scale": 2}


def test_plugin_stage_never_sees_the_measured_frames(models, tmp_path):
    (tmp_path / "stage.py").write_text("def stage(rgb):\n    raise RuntimeError")
    plan = create_plan(load_settings(device="cpu", stage=tmp_path / "stage.py"), models)
    assert frame_rate.estimate_frame_rate(plan, models, IMAGE[:16]) > 0
