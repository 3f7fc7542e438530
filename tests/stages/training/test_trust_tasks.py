"""`train ood`, and `train trust` with a frame offset."""

import cv2
import numpy as np
import pytest
import torch
from skimage import data
from support import generate_frames, save_images

from pipeline.tools.train import train_to_file
from stages.ood.network import OodNetwork
from stages.training.tasks.factory import TaskOptions
from stages.training.tasks.kind import NetworkKind
from stages.trust.network import ErrorNetwork
from stages.utils.errors import InputError


def train_network(tmp_path, kind, **options):
    for seed in range(3):
        images = generate_frames(1, 136, 104, seed=seed, noise=12)
        save_images(tmp_path / f"data/{seed}", images)
    task_options = TaskOptions(
        kind=kind, data_directory=tmp_path / "data", steps=2, device="cpu", **options
    )
    train_to_file(task_options, tmp_path / "out", minutes=None, resume=False, overwrite=False)
    return tmp_path / "out"


def test_refinement_keeps_the_size_and_fits_frame_offsets(tmp_path):
    options = {"recipe": "refine", "sr_model": "native", "initial_weights": "native"}
    actual = ErrorNetwork.load(train_network(tmp_path, NetworkKind.TRUST, **options))
    start = ErrorNetwork.load("native")
    assert actual.config == start.config
    assert actual.provenance["sr"] == start.provenance["sr"]
    assert actual.offset_weights.isfinite().all() and actual.offset_weights.any()
    assert not torch.equal(actual.offset_weights, start.offset_weights)


def test_ood_training_changes_the_head_but_not_the_backbone(tmp_path):
    for name in ("rocket", "chelsea"):
        save_images(tmp_path / "other" / name, [cv2.resize(getattr(data, name)(), (96, 96))])
    options = {"negative_directory": tmp_path / "other", "initial_weights": "realtime"}
    actual = OodNetwork.load(train_network(tmp_path, NetworkKind.OOD, **options))
    start = OodNetwork.load("realtime")
    assert torch.equal(actual.backbone.stem.weight, start.backbone.stem.weight)
    assert not np.allclose(actual.content_head[-1].weight, start.content_head[-1].weight)


def test_ood_training_needs_negatives(tmp_path):
    with pytest.raises(InputError, match="needs --negatives"):
        train_network(tmp_path, NetworkKind.OOD)
