import pytest
import torch

from pipeline.chain.model_store import ModelStore
from pipeline.chain.parity import (
    apply_backend,
    measure_parity,
    select_verified_backend,
)
from pipeline.chain.resolver import resolve_plan
from pipeline.config.settings import load_settings
from stages.backends import backend, devices
from stages.backends.backend import Backend
from stages.core import quantization


@pytest.fixture
def settings():
    return load_settings(device="cpu")


@pytest.mark.parametrize(
    ("int8", "bf16", "expected"),
    [(True, True, "int8"), (False, True, "bfloat16"), (False, False, "float32")],
)
def test_the_shipped_weights_pass_in_each_precision(settings, monkeypatch, int8, bf16, expected):
    if int8 and not quantization.has_int8():
        pytest.skip("no int8 convolutions on this processor")
    monkeypatch.setattr(backend, "has_int8", lambda: int8)
    monkeypatch.setattr(devices, "has_native_bf16", lambda _: bf16)
    plan = resolve_plan(settings, ModelStore())
    assert plan.backend.name == "cpu"
    assert plan.precision == {"sr": expected, "trust": expected, "enhance": "float32"}


def corrupt_backends(monkeypatch, names, stage, key, spoil):
    def bind_faulty_step(self, step):
        def run_corrupted(**tensors):
            changes = step(**tensors)
            return changes | {key: spoil(changes[key])}

        return step, run_corrupted if self.name in names and step.name == stage else step

    monkeypatch.setattr(Backend, "bind_step", bind_faulty_step)


@pytest.mark.parametrize(
    ("stage", "key", "spoil"),
    [
        ("sr", "pixels", lambda x: x + 0.02),
        ("sr", "pixels", lambda x: x * torch.nan),
        ("sr", "pixels", lambda x: x.view(-1, 977)),
        ("sr", "sr_state", lambda x: x * torch.inf),
        ("sr", "sr_state", torch.zeros_like),
        ("trust", "log_error", lambda x: x - 0.1),
        ("trust", "log_error", lambda x: x + 0.3 * (-1) ** torch.arange(x.shape[-1])),
        ("trust", "log_error", lambda x: x.no_such_method()),
        ("draw", "image", lambda x: x.flip(1)),
        ("draw", "image", lambda x: x + 9 * (x.ndim == 2)),
        ("draw", "block_mask", torch.zeros_like),
    ],
)
def test_backend_that_fails_parity_is_not_selected(
    settings, stage, key, spoil, monkeypatch, caplog
):
    corrupt_backends(monkeypatch, ["cpu"], stage, key, spoil)
    assert select_verified_backend(settings, ModelStore()).backend == "eager"
    assert "this run uses eager" in caplog.text


def test_compiled_backend_is_checked_at_input_size_and_falls_back_once(settings, monkeypatch):
    corrupt_backends(monkeypatch, ["compiled"], "sr", "pixels", lambda x: x * (x.shape[-1] < 100))
    compiled = settings.model_copy(update={"backend": "compiled"})
    assert select_verified_backend(compiled, ModelStore(), (80, 40)).backend == "compiled"
    assert select_verified_backend(compiled, ModelStore(), (120, 40)).backend == "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cuda", "compiled", "tensorrt"])
def test_gpu_back_ends_agree_with_eager(name):
    if name == "tensorrt":
        pytest.importorskip("torch_tensorrt")
    settings = apply_backend(load_settings(), Backend.from_name(name, "cuda"))
    assert measure_parity(settings, ModelStore(), (180, 144)).error_message is None
