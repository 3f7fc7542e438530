import numpy as np
import pytest
import torch
from support import compute_max_difference, generate_frames, save_images

from stages.core.specialization import SpecializedNetwork
from stages.data.dataset import get_group_names
from stages.sr.network import SRNetwork
from stages.training import loop
from stages.training.soap import Soap
from stages.training.task import Recipe
from stages.training.tasks.enhance import EnhanceRecipe, EnhanceTask
from stages.training.tasks.sr import SRTask
from stages.training.tasks.trust import TrustTask
from stages.utils.config import read_toml
from stages.utils.errors import InputError

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    images = [generate_frames(1, 64, 64, seed=seed)[0] for seed in range(8)]
    return save_images(tmp_path_factory.mktemp("dataset"), images)


def build_recipe(kind, preset="realtime", **overrides):
    values = read_toml(preset, "train", f"{kind}-")
    values |= {"batch": 4, "patch": 16, "frames": 2, "steps": 2} | overrides
    if kind == "enhance":
        return EnhanceRecipe(**values | {"loss": {"perceptual": 0}})
    return Recipe(**values)


def test_soap_converges_faster_than_adam_on_correlated_inputs():
    torch.manual_seed(0)
    mixing = torch.logspace(0, -1.5, 12)[:, None] * torch.linalg.qr(torch.randn(12, 12)).Q
    target = torch.randn(12, 12)
    errors = []
    for optimizer_type in (Soap, torch.optim.AdamW):
        weight = torch.zeros(12, 12, requires_grad=True)
        optimizer = optimizer_type([weight], lr=0, weight_decay=0)
        for step in range(600):
            optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 600)
            optimizer.zero_grad()
            (torch.randn(16, 12) @ mixing @ (weight - target)).square().mean().backward()
            optimizer.step()
        errors.append((weight - target).square().mean().item())
    soap_error, adam_error = errors
    assert soap_error < adam_error / 2


@pytest.mark.parametrize(
    ("task_type", "kind", "score", "steps"),
    [(SRTask, "sr", "noisy_db", 250), (EnhanceTask, "enhance", "plain_db", 120)],
)
def test_training_improves_validation_psnr(dataset, tmp_path, task_type, kind, score, steps):
    task = task_type(build_recipe(kind, steps=steps, learning_rate=3e-3), dataset, CPU)
    task.load_data(np.random.default_rng(0))
    with torch.no_grad():
        initial_score = task.compute_validation_scores()[score]
    loop.train(task, tmp_path / "weights", resume=False, overwrite=False)
    with torch.no_grad():
        assert task.compute_validation_scores()[score] > initial_score + 0.5


def test_paper_presets_train_and_error_network_excludes_sr_groups(dataset, tmp_path):
    sr = SRTask(build_recipe("sr", "paper", batch=1), dataset, CPU)
    loop.train(sr, tmp_path / "sr", resume=False, overwrite=False)
    trust = TrustTask(build_recipe("trust", "paper"), dataset, CPU, SRNetwork.load(tmp_path / "sr"))
    assert trust.training_items
    assert not get_group_names(trust.training_items) & get_group_names(
        sr.training_items + sr.held_out
    )
    for task in (trust, EnhanceTask(build_recipe("enhance", "paper"), dataset, CPU)):
        initial_fingerprint = task.network.compute_fingerprint()
        loop.train(task, tmp_path / "other", resume=False, overwrite=True)
        assert (
            type(task.network).load(tmp_path / "other").compute_fingerprint() != initial_fingerprint
        )


def test_provenance_inherits_training_files_of_start_and_teacher(dataset, tmp_path):
    shipped = SRNetwork.load("realtime")
    fine_tuning_task = SRTask(build_recipe("sr", learning_rate=1e-9), dataset, CPU)
    fine_tuning_task.start_from("realtime")
    distillation_task = SRTask(build_recipe("sr"), dataset, CPU, SRNetwork.load("realtime"))
    for role, task in (("start", fine_tuning_task), ("teacher", distillation_task)):
        loop.train(task, tmp_path / role, resume=False, overwrite=False)
        provenance = SRNetwork.load(tmp_path / role).provenance
        assert provenance[role]["fingerprint"] == shipped.compute_fingerprint()
        assert set(provenance["footage"]) > set(shipped.provenance["footage"])
    expected = SpecializedNetwork(shipped).network.remember
    torch.testing.assert_close(SRNetwork.load(tmp_path / "start").remember, expected)
    with pytest.raises(InputError, match="not of the recipe's size"):
        SRTask(build_recipe("sr", "paper"), dataset, CPU).start_from("realtime")


def test_teacher_share_interpolates_ground_truth_and_teacher_output(dataset):
    ground_truth = np.stack(generate_frames(2, 64, 64, noise=10))
    teacher = SRNetwork.load("realtime")
    targets = {}
    for weight in (0, 0.5, 1):
        task = SRTask(build_recipe("sr", teacher_share=weight), dataset, CPU, teacher)
        targets[weight] = task._compute_distillation_target(ground_truth)
    assert np.array_equal(targets[0], ground_truth)
    assert compute_max_difference(targets[1], ground_truth) > 10
    midpoint = np.mean([ground_truth, targets[1]], axis=0).round()
    assert compute_max_difference(targets[0.5], midpoint) <= 1


def test_interrupted_training_resumes_from_last_checkpoint(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "STEPS_PER_SAVE", 3)
    output = tmp_path / "weights"
    fingerprints = []

    class InterruptedTask(SRTask):
        def compute_loss(self):
            fingerprints.append(self.network.compute_fingerprint())
            if len(fingerprints) == 8:
                raise KeyboardInterrupt
            return super().compute_loss()

    def run_training(resume, steps=10):
        task = InterruptedTask(build_recipe("sr", steps=steps), dataset, CPU)
        loop.train(task, output, resume=resume, overwrite=False)

    with pytest.raises(KeyboardInterrupt):
        run_training(resume=False)
    with pytest.raises(InputError, match="add --resume"):
        run_training(resume=False)
    with pytest.raises(InputError, match="another recipe"):
        run_training(resume=True, steps=11)
    run_training(resume=True)
    assert len(fingerprints) == 8 + 4
    assert fingerprints[8] == fingerprints[6]
    assert list(tmp_path.iterdir()) == [output]
