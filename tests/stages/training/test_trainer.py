"""Tests of the time limit, batched SOAP, the joint error network and CUDA graph training."""

import numpy as np
import pytest
import torch
from support import generate_frames, run_cli, save_images

from stages.core.image import to_chw_float
from stages.core.specialization import SpecializedNetwork
from stages.core.subpixel import to_rgb_image
from stages.data.degradations import DEGRADATIONS
from stages.metrics.psnr import psnr
from stages.sr.network import SRNetwork
from stages.sr.selector import estimate_mixture
from stages.training import loop
from stages.training.soap import Soap
from stages.training.task import Recipe
from stages.training.tasks.sr import SRTask
from stages.training.trainer import CudaGraphTrainer, create_trainer
from stages.trust.network import ErrorNetwork
from stages.utils.errors import InputError

RECIPE = """
steps = 100000
batch = 2
patch = 16
learning_rate = 1e-3
validate_every = 100000
[error_network]
width = 4
blocks = 1
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    images = [generate_frames(1, 64, 64, seed=seed)[0] for seed in range(4)]
    return save_images(tmp_path_factory.mktemp("dataset"), images)


@pytest.mark.parametrize(
    ("deadline", "expected"),
    [
        (None, list(range(3, 21))),
        (1000, list(range(3, 21))),
        (7, [3, 4, 5, 6, 8, 10, 12, 14, 16, 18, 20]),
        (-1, [3, 4, 5, 6, 20]),
    ],
)
def test_schedule_skips_steps_only_to_meet_the_deadline(monkeypatch, deadline, expected):
    monkeypatch.setattr(loop.time, "monotonic", map(float, range(1000)).__next__)
    actual = list(loop.iterate_schedule(2, 20, deadline))
    monkeypatch.undo()
    assert actual == expected


def test_batched_soap_equals_one_optimizer_for_each_parameter():
    torch.manual_seed(0)
    batched = [torch.randn(4, 2, 3, 3, dtype=torch.float32) for _ in range(3)]
    separate = [weight.clone() for weight in batched]
    optimizers = [Soap(batched, 0.01, 0.1), *(Soap([weight], 0.01, 0.1) for weight in separate)]
    for step in range(4):
        for index, pair in enumerate(zip(batched, separate, strict=True)):
            is_frozen = step == 2 and index == 1
            pair[0].grad = pair[1].grad = None if is_frozen else torch.randn(4, 2, 3, 3)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(batched, separate)
    assert [state["count"] for state in optimizers[0].state_dict()["state"].values()] == [4, 3, 4]


def test_time_limited_training_writes_a_matching_error_network(dataset, tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE)
    arguments = ["train", "sr", dataset, "-o", "sr", "--recipe", "recipe.toml", "--minutes", 0]
    arguments += ["--from", "realtime", "--device", "cpu"]
    assert "--trust-output" in run_cli(*arguments, cwd=tmp_path).stderr
    result = run_cli(*arguments, "--trust-output", "trust", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    network = SRNetwork.load(tmp_path / "sr")
    assert network.provenance["time_limit"] == {"minutes": 0, "steps_run": 5}
    assert network.compute_fingerprint() != SRNetwork.load("realtime").compute_fingerprint()
    error_network = ErrorNetwork.load(tmp_path / "trust")
    assert error_network.provenance["sr"] == network.compute_fingerprint()
    assert error_network.set_names == network.set_names == SRNetwork.load("realtime").set_names


def create_two_set_task(dataset, **overrides):
    hyperparameters = SRNetwork.load("realtime-0.1").hyperparameters.model_dump()
    hyperparameters |= {"blocks": 1, "weight_sets": ["clean", "noisy"]}
    values = {"steps": 80, "batch": 2, "patch": 16, "learning_rate": 3e-3} | overrides
    return SRTask(Recipe(network=hyperparameters, **values), dataset, torch.device("cpu"))


def test_training_specializes_each_set_and_the_estimator_selects_it(dataset, tmp_path):
    loop.train(create_two_set_task(dataset), tmp_path / "sr", resume=False, overwrite=False)
    network = SRNetwork.load(tmp_path / "sr")
    specialized = SpecializedNetwork(network)
    ground_truth = np.stack(generate_frames(1, 160, 160, seed=9))
    mixtures = {"clean": (1.0, 0.0), "noisy": (0.0, 1.0)}
    noisy_set_gains_db = {}
    for name, own_mixture in mixtures.items():
        clip = DEGRADATIONS[name](ground_truth, np.random.default_rng(0))
        assert np.dot(estimate_mixture(network.estimator, clip[0]), own_mixture) > 0.8
        inputs = to_chw_float(clip), network.create_initial_state(1, 40, 40)
        scores = {
            mixture: psnr(
                to_rgb_image(specialized.select_mixture(mixture)(*inputs)[0]), ground_truth[0]
            )
            for mixture in mixtures.values()
        }
        noisy_set_gains_db[name] = scores[mixtures["noisy"]] - scores[mixtures["clean"]]
    assert noisy_set_gains_db["noisy"] > max(0, noisy_set_gains_db["clean"]) + 0.05


def test_adding_sets_starts_from_the_shipped_estimator_and_error_network(dataset):
    shipped = SRNetwork.load("realtime")
    values = {"steps": 1, "batch": 2, "patch": 16, "learning_rate": 1e-3}
    error_hyperparameters = {"width": 16, "blocks": 2}
    recipe = Recipe(
        network=shipped.hyperparameters.model_dump(), error_network=error_hyperparameters, **values
    )
    task = SRTask(recipe, dataset, torch.device("cpu"))
    task.start_from("realtime-0.1")
    torch.testing.assert_close(task.network.estimator.state_dict(), shipped.estimator.state_dict())
    expected = ErrorNetwork.load("realtime-0.1").layers.state_dict()
    torch.testing.assert_close(task.error_network.layers.state_dict(), expected)


def test_set_without_training_data_is_rejected(dataset):
    with pytest.raises(InputError, match="weight_sets has 'noisy', which is not among"):
        create_two_set_task(dataset, degradations=["clean", "soft"])


@pytest.mark.gpu
def test_cuda_graph_training_improves_validation_psnr(dataset):
    hyperparameters = SRNetwork.load("realtime").hyperparameters.model_dump()
    recipe = Recipe(
        network=hyperparameters, steps=300, batch=8, patch=16, frames=2, learning_rate=3e-3
    )
    task = SRTask(recipe, dataset, torch.device("cuda", 0))
    trainer = create_trainer(task)
    task.load_data(np.random.default_rng(0))
    with torch.no_grad():
        initial_psnr = task.compute_validation_scores()["noisy_db"]
    for step in range(1, recipe.steps + 1):
        trainer.step(step)
    assert isinstance(trainer, CudaGraphTrainer) and trainer.graph
    with torch.no_grad():
        assert task.compute_validation_scores()["noisy_db"] > initial_psnr + 0.5


def run_training_steps(task, step_count):
    trainer = create_trainer(task)
    task.load_data(np.random.default_rng(0))
    for step in range(1, step_count + 1):
        trainer.step(step)


def create_continued_task(dataset, model_name, **recipe_values):
    hyperparameters = SRNetwork.load(model_name).hyperparameters.model_dump()
    values = {"steps": 9, "batch": 2, "patch": 16, "learning_rate": 1e-3} | recipe_values
    recipe = Recipe(network=hyperparameters, error_network={"width": 16, "blocks": 2}, **values)
    task = SRTask(recipe, dataset, torch.device("cpu"))
    task.start_from(model_name)
    return task


@pytest.mark.parametrize("model_name", ["realtime", "native"])
def test_refining_one_weight_set_changes_nothing_else(dataset, model_name):
    task = create_continued_task(dataset, model_name, degradations=["soft"], refined_sets=True)
    run_training_steps(task, 2)
    prefix = f"weight_sets.offsets.{task.network.set_names.index('soft')}."
    for network in task.get_trained_networks():
        shipped = type(network).load(model_name).state_dict()
        trained = network.state_dict()
        changed_names = [name for name in trained if not torch.equal(shipped[name], trained[name])]
        assert changed_names and all(name.startswith(prefix) for name in changed_names)


def test_model_with_a_stride_is_refused_as_a_teacher(dataset):
    recipe = create_continued_task(dataset, "realtime").recipe
    with pytest.raises(InputError, match="--teacher needs a model that enlarges 4 times"):
        SRTask(recipe, dataset, torch.device("cpu"), teacher=SRNetwork.load("native"))
