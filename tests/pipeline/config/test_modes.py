"""Every setting works in a mode, or is refused there."""

from pathlib import Path

import numpy as np
import pytest
from support import generate_frames, load_images, run_cli, save_images

from endostream import InputError, Processor, run
from pipeline.batch.runner import run_batch
from pipeline.config.modes import MODES_BY_SETTING, Mode, check_settings
from pipeline.config.settings import (
    FILE_SETTINGS,
    MACHINE_SETTINGS,
    REMOTE_SETTINGS,
    Settings,
    load_settings,
)
from pipeline.review.server import Review
from pipeline.tools.remote_worker import serve_clients

pytestmark = pytest.mark.usefixtures("in_scratch")
STREAM = "udp://127.0.0.1:9"  # Each run is refused before it opens this.
ENTRY_POINTS = {
    "processor": lambda settings: Processor(**settings),
    "file": lambda settings: run("clip.mp4", **settings),
    "play": lambda settings: run("clip.mp4", play=True, **settings),
    "stream": lambda settings: run(STREAM, **settings),
    "review": lambda settings: Review(Path("clip.mp4"), load_settings(**settings)),
    "batch": lambda settings: run_batch([Path("clip.mp4")], Path("out"), load_settings(**settings)),
    "worker": lambda settings: serve_clients(
        "127.0.0.1:0", Path("keys"), load_settings(**settings)
    ),
}


def test_every_setting_has_its_modes():
    assert set(MODES_BY_SETTING) == set(Settings.model_fields)


def test_metadata_selects_the_names_that_hashes_and_remote_workers_depend_on():
    viewer_names = {"overlay", "enhance", "shadow_lift", "sharpen", "nbi", "alpha", "failure_db"}
    model_names = {"model", "trust_model", "enhance_model", "calibration"}
    scheduling_names = {"placement", "workers", "credits"}
    remote_names = {"sr", "scale", "strength", "rule", "overlay_style", "overlay_opacity"}
    assert set(REMOTE_SETTINGS) == viewer_names | remote_names
    assert set(FILE_SETTINGS) == model_names | {"nbi_profile", "classifier", "stage", "keys"}
    assert set(MACHINE_SETTINGS) == scheduling_names | {"device", "backend", "decoder", "keys"}


def test_only_path_settings_accept_path_objects():
    assert load_settings(calibration=Path("a/b")).calibration == str(Path("a/b"))
    with pytest.raises(InputError, match="pattern = "):
        load_settings(pattern=Path("a"))


@pytest.mark.parametrize(
    ("entry_point", "name", "value"),
    [
        ("processor", "view", True),
        ("processor", "first", 3),
        ("processor", "duration", 3),
        ("processor", "audio", True),
        ("processor", "placement", "processes"),
        ("processor", "credits", 5),
        ("file", "capture_size", "720x576"),
        ("file", "metrics", "9000"),
        ("play", "last", 3),
        ("stream", "capture_rate", 25),
        ("stream", "pattern", "*.png"),
        ("stream", "play", True),
        ("review", "first", 3),
        ("review", "side_by_side", True),
        ("batch", "play", True),
        ("worker", "alpha", 0.05),
        ("worker", "crop", "0,0,8,8"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused_by_name(clip, entry_point, name, value):
    with pytest.raises(InputError, match=f"^{name} = .* does not apply to"):
        ENTRY_POINTS[entry_point]({name: value})


@pytest.mark.parametrize(("name", "value"), [("first", 3), ("last", 3), ("skip_repeats", True)])
def test_standard_input_refuses_file_settings_with_a_remedy(name, value):
    with pytest.raises(InputError, match=f"^{name} = .* standard input; .* give a file's name"):
        run("-", **{name: value})


@pytest.mark.parametrize("play", [False, True])
def test_images_refuse_forced_deinterlacing(play):
    source = save_images(Path("in"), generate_frames(2))
    with pytest.raises(InputError, match=r"^deinterlace = 'on' .* does not apply to images"):
        run(source, "out.mp4", deinterlace="on", play=play)
    assert list(Path().iterdir()) == [source]


def test_a_batch_with_forced_deinterlacing_still_processes_images():
    source = save_images(Path("in"), generate_frames(2))
    settings = load_settings(deinterlace="on", sr=False, enhance=False)
    (outcome,) = run_batch([source], Path("out"), settings)
    assert (outcome.state, outcome.frames) == ("done", 2)


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize("preset", ["capsule", "live"])
def test_presets_and_explicit_defaults_suit_every_mode(mode, preset):
    settings = load_settings(preset, view=False, first=0, deinterlace="off", decoder="software")
    assert check_settings(settings, mode) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"remote": "host:1", "keys": "keys", "model": "quality"}, "model = 'quality'"),
        ({"keys": "keys"}, "add --remote"),
    ],
)
def test_settings_that_depend_on_remote_are_checked(settings, message):
    with pytest.raises(InputError, match=message):
        Processor(**settings)


@pytest.fixture
def color_images():
    images = generate_frames(3, 96, 96)
    save_images(Path("in"), images, [f"{index}_color.png" for index in range(3)])
    depth_maps = [image[..., 0] for image in images]
    save_images(Path("in"), depth_maps, [f"{index}_depth.png" for index in range(3)])
    return images


@pytest.mark.parametrize("play", [False, True])
def test_pattern_selects_the_frames_of_a_run(color_images, play):
    options = {"sr": False, "enhance": False, "overlay": False, "play": play}
    with pytest.raises(InputError, match="--pattern"):
        run("in", "out/", **options)
    report = run("in", "out/", pattern="*_color.png", **options)
    assert report.frames_in == 3
    assert np.array_equal(load_images(Path("out"))[-1], color_images[-1])


def test_pattern_selects_the_reference_of_a_score(color_images):
    save_images(Path("out"), [image ^ 1 for image in color_images])
    result = run_cli(
        "score", "out", "--reference", "in", "--metric", "psnr", "--pattern", "*color*"
    )
    assert result.returncode == 0, result.stderr
    assert "48.1" in result.stdout  # An error of one level everywhere.
