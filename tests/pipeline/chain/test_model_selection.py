"""Which shipped SR model and enhancer the default settings mean."""

import pytest
from support import generate_frames, make_video, save_images

from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import create_plan
from pipeline.chain.resolver import resolve_recording_plan
from pipeline.config.settings import load_settings
from stages.media.readers.factory import open_recording
from stages.trust.calibration import get_shipped_calibration_path
from stages.utils.errors import InputError


@pytest.fixture(scope="module")
def models():
    return ModelStore()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "realtime"),
        ({"scale": 4}, "realtime"),
        ({"scale": 2}, "native"),
        ({"scale": 1}, "native"),
        ({"scale": 2, "model": "quality"}, "quality"),
        ({"trust_model": "quality"}, "quality"),
        ({"scale": 2, "trust_model": "realtime"}, "realtime"),
        ({"scale": 2, "calibration": get_shipped_calibration_path("realtime")}, "realtime"),
        ({"scale": 1, "calibration": get_shipped_calibration_path("realtime-0.1")}, "realtime-0.1"),
        ({"calibration": get_shipped_calibration_path("native")}, "native"),
    ],
)
def test_model_follows_the_scale_unless_a_user_file_names_another(models, overrides, expected):
    plan = create_plan(load_settings(device="cpu", **overrides), models)
    assert plan.sr_model_name == plan.error_network_name == expected


def test_scale_above_the_models_limit_is_refused(models):
    with pytest.raises(InputError, match="scale = 4, but the model native enlarges at most 2"):
        create_plan(load_settings(model="native", scale=4), models)


def test_only_video_selects_the_model_by_its_size(models, tmp_path):
    def get_model_name(path):
        settings = load_settings(device="cpu", backend="eager")
        return resolve_recording_plan(settings, models, open_recording(path)).sr_model_name

    wide_frames = generate_frames(2, 976, 16)
    assert get_model_name(make_video(tmp_path / "wide.mp4", wide_frames)) == "native"
    assert get_model_name(make_video(tmp_path / "small.mp4", generate_frames(2))) == "realtime"
    assert get_model_name(save_images(tmp_path / "images", wide_frames)) == "realtime"


@pytest.mark.parametrize("masking", [True, False])
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "realtime"),
        ({"scale": 2}, "realtime"),
        ({"model": "quality"}, "realtime"),
        ({"model": "realtime-0.1"}, "realtime-0.1"),
        ({"model": "uncapstsr", "enhance": False}, "realtime-0.1"),
        ({"calibration": get_shipped_calibration_path("quality-0.1")}, "realtime-0.1"),
    ],
)
def test_enhancer_is_the_one_that_the_calibration_names(models, overrides, expected, masking):
    plan = create_plan(load_settings(device="cpu", **overrides), models, masking=masking)
    assert plan.settings.enhance_model == expected
