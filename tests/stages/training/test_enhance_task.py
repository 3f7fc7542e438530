from itertools import pairwise

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import generate_frames, make_video, run_cli, save_images

from stages.core.image import to_chw_float
from stages.data.dataset import DatasetItem
from stages.enhance.losses import LossConfig, ReconstructionLoss
from stages.enhance.network import QRNet, QRNetConfig
from stages.metrics.lpips import Lpips
from stages.metrics.vgg import STAGES, VggDistance
from stages.training import loop
from stages.training.tasks.enhance import EnhanceRecipe, EnhanceTask
from stages.utils.config import read_toml
from stages.utils.errors import InputError

CPU = torch.device("cpu")
LOSS_TERMS = ("l1", "perceptual", "fourier", "ssim")


@pytest.fixture(scope="module")
def vgg(tmp_path_factory):
    """Return the path of random VGG16 weights, whose features still distinguish images."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("vgg") / "vgg.safetensors"
    save_file(VggDistance().state_dict(), path)
    return str(path)


@pytest.fixture
def pairs(tmp_path):
    """Return the directories of the dark and the lit images."""
    lit = [generate_frames(1, 64, 48, seed=seed)[0] for seed in range(10)]
    # A blue cast, which no built-in darkening has.
    dark = [(image * (0.25, 0.3, 0.45)).astype(np.uint8) for image in lit]
    return save_images(tmp_path / "dark", dark), save_images(tmp_path / "lit", lit)


def build_recipe(preset="realtime", network=(), **overrides):
    values = read_toml(preset, "train", "enhance-")
    values |= {"batch": 4, "patch": 16, "steps": 4, "loss": {"perceptual": 0}}
    values["network"] |= dict(network)
    return EnhanceRecipe(**values | overrides)


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("term", LOSS_TERMS)
def test_loss_term_is_zero_at_ground_truth_and_increases_with_error(term, vgg):
    loss = ReconstructionLoss(LossConfig(vgg=vgg, **dict.fromkeys(LOSS_TERMS, 0) | {term: 1}), CPU)
    target = to_chw_float(np.stack(generate_frames(2, 32, 32)))
    noise = torch.randn(target.shape, generator=torch.manual_seed(0), requires_grad=True)
    losses = [loss(target + sigma * noise, target) for sigma in (0, 0.02, 0.1)]
    assert abs(losses[0]) < 1e-5
    assert losses[0] < losses[1] < losses[2]
    losses[2].backward()
    assert noise.grad.isfinite().all()
    assert noise.grad.any()


@pytest.mark.parametrize("preset", ["realtime", "paper"])
def test_decomposition_is_trained_first_and_then_frozen(pairs, tmp_path, vgg, preset):
    recipe = build_recipe(preset, decomposition_share=0.5, loss={"vgg": vgg})
    task = EnhanceTask(recipe, pairs[1], CPU)
    modules = (task.network.decomposition, task.network.illumination)
    snapshots = []
    begin_step = task.begin_step

    def record_weights(step):
        snapshots.append(
            [torch.cat([weight.flatten() for weight in module.parameters()]) for module in modules]
        )
        return begin_step(step)

    task.begin_step = record_weights
    loop.train(task, tmp_path / "weights", resume=False, overwrite=False)
    has_changed = [
        [not torch.equal(before, after) for before, after in zip(*pair, strict=True)]
        for pair in pairwise(snapshots)
    ]
    assert has_changed == [[True, False], [True, False], [False, True]]


def test_paired_training_corrects_color_cast_and_records_ground_truth(pairs, tmp_path):
    dark, lit = pairs
    task = EnhanceTask(build_recipe(steps=120, learning_rate=4e-3), dark, CPU, lit)
    loop.train(task, tmp_path / "weights", resume=False, overwrite=False)
    with torch.no_grad():
        scores = task.compute_validation_scores()
    assert scores["dark_db"] > 25
    assert scores["lit_db"] > 45
    ground_truth = DatasetItem(lit / task.training_items[0].path.name, "")
    assert ground_truth.key in QRNet.load(tmp_path / "weights").provenance["footage"]


def test_cli_accepts_paired_videos_and_rejects_size_mismatch(tmp_path):
    for index in range(3):
        lit = generate_frames(3, 64, 48, seed=index)
        for name, clip in (("lit", lit), ("dark", [image // 3 for image in lit])):
            (tmp_path / name).mkdir(exist_ok=True)
            make_video(tmp_path / name / f"{index}.mp4", clip)
    network_table = "width = 4\ndecomposition_width = 4\nblocks = [0, 0, 0]\nlow_band = 8"
    settings = "steps = 2\nbatch = 2\npatch = 16\nlearning_rate = 1e-3\nloss.perceptual = 0"
    (tmp_path / "r.toml").write_text(f"{settings}\n[network]\n{network_table}")
    command = ["train", "enhance", tmp_path / "dark", "--truth", tmp_path / "lit"]
    command += ["--recipe", tmp_path / "r.toml", "-o", tmp_path / "weights", "--overwrite"]
    result = run_cli(*command)
    assert result.returncode == 0, result.stderr
    assert "dark_db" in result.stderr
    make_video(tmp_path / "lit/1.mp4", generate_frames(3, 128, 96))
    result = run_cli(*command)
    assert result.returncode == 2
    assert "128x96, which is not its input's 64x48" in result.stderr


@pytest.mark.parametrize("override", [{"algebra": "rgb"}, {"wavelets": False}], ids=str)
def test_ablated_network_trains_and_reloads_its_hyperparameters(pairs, tmp_path, override):
    task = EnhanceTask(build_recipe(network=override), pairs[1], CPU)
    loop.train(task, tmp_path / "weights", resume=False, overwrite=False)
    loaded = QRNet.load(tmp_path / "weights")
    baseline = QRNet(QRNetConfig(**build_recipe().network))
    assert override.items() <= loaded.hyperparameters.model_dump().items()
    has_same_size = count_parameters(loaded) == count_parameters(baseline)
    assert has_same_size == ("algebra" in override)


def test_lpips_increases_with_noise_and_rejects_invalid_weights(tmp_path, vgg):
    path = tmp_path / "vgg.pth"
    weights = {
        f"lin{index}.model.1.weight": torch.ones(1, width, 1, 1)
        for index, (width, _) in enumerate(STAGES)
    }
    torch.save(weights, path)
    lpips = Lpips(path, CPU, vgg)
    clean, low_noise, high_noise = (
        generate_frames(1, 48, 40, noise=noise)[0] for noise in (0, 3, 20)
    )
    assert 0 == lpips(clean, clean) < lpips(low_noise, clean) < lpips(high_noise, clean)
    with pytest.raises(InputError, match="is not VGG16"):
        VggDistance.load(str(path))
    torch.save({}, path)
    with pytest.raises(InputError, match="LPIPS"):
        Lpips(path, CPU, vgg)
