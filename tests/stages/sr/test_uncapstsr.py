import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import generate_frames, run_cli, save_images

from endostream import InputError, Processor
from stages.core.subpixel import SCALES, pool_subpixels
from stages.data.curation import FilteredDataset
from stages.data.dataset import list_dataset_items
from stages.data.synthetic import apply_capsule_fov
from stages.sr import losses
from stages.sr.registry import build_sr, load_sr
from stages.training import loop
from stages.training.tasks.uncapstsr import UnpairedRecipe, UnpairedTask
from stages.training.trainer import Trainer
from stages.utils.config import read_toml

CPU = torch.device("cpu")
LOSSES = ("colour", "detail_adversarial", "picture_adversarial", "texture", "variation")


@pytest.fixture(scope="module")
def dataset_directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("unpaired")
    save_images(
        root / "low",
        [apply_capsule_fov(generate_frames(1, 72, 72, seed=seed)[0]) for seed in range(5)],
    )
    save_images(
        root / "high", [generate_frames(1, 140, 140, seed=seed, noise=3)[0] for seed in (7, 8)]
    )
    return root / "low", root / "high"


def create_task(dataset_directories, name="small", start="uncapstsr", **overrides):
    values = read_toml(name, "train", "uncapstsr-") | {"batch": 2, "patch": 32, "texture_depth": 0}
    return UnpairedTask(
        UnpairedRecipe(**values | overrides),
        dataset_directories[0],
        CPU,
        dataset_directories[1],
        start,
    )


@pytest.mark.parametrize("recipe", ["small", "paper"])
@pytest.mark.parametrize("size", [(1, 1), (5, 3), (37, 50)])
def test_generator_accepts_any_frame_size_and_scale(recipe, size):
    network = build_sr(read_toml(recipe, "train", "uncapstsr-")["network"], recipe)
    frame = torch.rand(1, 3, *size)
    state = network.create_initial_state(1, *size)
    with torch.no_grad():
        pixels, features, _ = network(frame, state)
        assert pixels.shape == (1, 3, 16, *size)
        assert features.shape[1:] == (network.feature_width, *size)
        torch.testing.assert_close(network(frame, state, SCALES[1])[0], pool_subpixels(pixels, 2))


def test_shipped_model_produces_a_mask_and_differs_from_the_default():
    (image,) = generate_frames(1, 45, 38, noise=2)
    result = Processor(model="uncapstsr", failure_db=30).push(image)
    assert result.mask.shape == (152, 180)
    assert 0 < result.mask.mean() < 1
    assert not np.array_equal(result.frame, Processor(failure_db=30).push(image).frame)


def test_generator_exports_as_one_static_graph():
    network = load_sr("uncapstsr")
    frame = torch.rand(1, 3, 21, 34)
    inputs = frame, network.create_initial_state(1, 21, 34)
    torch.testing.assert_close(
        torch.export.export(network, inputs).module()(*inputs), network(*inputs)
    )


def test_each_loss_detects_its_target_artifact():
    lr = torch.rand(2, 3, 16, 16).cumsum(-1) / 16
    bicubic = F.interpolate(lr, scale_factor=4, mode="bicubic")
    striped = bicubic + 0.02 * (torch.arange(64) % 2 - 0.5)
    noisy = bicubic + 0.01 * torch.randn_like(bicubic)
    assert losses.compute_color_loss(bicubic + 0.1, lr, "output") == pytest.approx(0.1)
    offset_loss = losses.compute_color_loss(bicubic + 0.02, lr, "input")
    assert losses.compute_color_loss(noisy, lr, "input") < offset_loss
    assert losses.compute_grid_loss(striped, lr) > 5 * losses.compute_grid_loss(noisy, lr)
    assert losses.compute_texture_loss([bicubic], [bicubic.flip(0, -1)]) < 1e-8
    assert losses.compute_texture_loss([bicubic], [striped]) > 1e-8
    # Six of a pixel's eight neighbors are in an adjacent column, and differ from it by 1.
    ramp = torch.arange(9.0).expand(1, 3, 9, 9)
    assert losses.compute_bilateral_total_variation(ramp, 1) == pytest.approx(
        6 * losses.BTV_LAMBDA, rel=1e-3
    )


def test_dataset_filter_drops_duplicate_and_blank_frames_and_crops_the_border(tmp_path):
    first, second = (
        apply_capsule_fov(generate_frames(1, 100, 100, seed=seed)[0]) for seed in (0, 1)
    )
    save_images(
        tmp_path, [first, first // 2 * 2, np.zeros_like(first), np.full_like(first, 99), second]
    )
    curated = FilteredDataset(list_dataset_items(tmp_path), 32, "test", np.random.default_rng(0))
    assert [index for index, _ in curated.entries] == [0, 4]
    assert curated.get_image(0).max(2).min() > 0
    assert len(curated.get_image(0)) > 60


@pytest.mark.slow
def test_the_paper_preset_trains_and_runs(dataset_directories, tmp_path):
    loop.train(
        create_task(dataset_directories, "paper", None, steps=2),
        tmp_path / "m",
        resume=False,
        overwrite=False,
    )
    assert Processor(model=tmp_path / "m").push(generate_frames(1, 12, 10)[0]).frame.shape == (
        40,
        48,
        3,
    )


def test_every_ablation_changes_the_gradient(dataset_directories):
    def compute_gradient(**overrides):
        task = create_task(dataset_directories, **{"texture": 1e3, "variation": 1} | overrides)
        trainer = Trainer(task)
        task.load_data(np.random.default_rng(0))
        trainer.step(1)
        return task.network.shallow.weight.grad

    baseline = compute_gradient()
    assert torch.equal(baseline, compute_gradient())
    assert not any(torch.allclose(baseline, compute_gradient(**{name: 0})) for name in LOSSES)


def test_resume_restores_the_discriminators(dataset_directories, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "STEPS_PER_SAVE", 2)
    first = create_task(dataset_directories, steps=2)
    second = create_task(dataset_directories, steps=2)
    first.compute_validation_scores = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        loop.train(first, tmp_path / "m", resume=False, overwrite=False)
    loop.train(second, tmp_path / "m", resume=True, overwrite=False)
    torch.testing.assert_close(
        second.discriminators.state_dict(), first.discriminators.state_dict()
    )


def test_adapt_recipe_fine_tunes_the_realtime_network(dataset_directories, tmp_path):
    recipe = (Path(__file__).parents[3] / "configs/train/uncapstsr-adapt.toml").read_text()
    (tmp_path / "r.toml").write_text(recipe.replace("texture_depth = 1", "texture_depth = 0"))
    flags = [
        "--high",
        dataset_directories[1],
        "--recipe",
        "r.toml",
        "--from",
        "realtime",
        "--steps",
        3,
    ]
    process = run_cli("train", "uncapstsr", dataset_directories[0], "-o", "m", *flags, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert "Kept 2 of 2 high-resolution" in process.stderr
    adapted = load_sr(tmp_path / "m")
    start = load_sr("realtime")
    assert adapted.hyperparameters == load_sr("realtime-0.1").hyperparameters
    assert adapted.compute_fingerprint() != start.compute_fingerprint()
    with pytest.raises(InputError, match="is in both folders"):
        create_task((dataset_directories[0], dataset_directories[0]))


def test_generator_improves_endoqm_and_preserves_color_on_capsule_frames(shared, tmp_path):
    for file in sorted((shared / "data/stills/capsule/test").iterdir())[::30]:
        (tmp_path / file.name).symlink_to(file)
    process = run_cli("bench", "quality", tmp_path, "--native", "--model", "uncapstsr", "--json")
    scores = json.loads(process.stdout)["no truth"]["endostream"]
    assert scores["endoqm_gain_percent"] >= 40
    assert scores["ciede2000"] < 2
