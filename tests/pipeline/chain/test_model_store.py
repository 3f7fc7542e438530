from collections import Counter
from pathlib import Path

import torch

from endostream import run
from pipeline.chain.model_store import ModelStore
from stages.backends import backend
from stages.backends.backend import Backend
from stages.core import weights_io

CPU = torch.device("cpu")


def test_run_reads_each_weights_and_calibration_file_once(clip, tmp_path, monkeypatch):
    read_counts = Counter()
    safe_open = weights_io.safe_open

    def open_and_count(path, *arguments):
        read_counts[f"{Path(path).parent.name}/{Path(path).name}"] += 1
        return safe_open(path, *arguments)

    monkeypatch.setattr(weights_io, "safe_open", open_and_count)
    report = run(clip, tmp_path / "output.mp4", device="cpu")
    assert report.frames_out == 12
    assert read_counts == {
        "sr/realtime.safetensors": 1,
        "trust/realtime.safetensors": 1,
        "trust/realtime.calibration.safetensors": 1,
        "enhance/realtime.safetensors": 1,
    }


def test_each_precision_gets_its_own_copy(monkeypatch):
    monkeypatch.setattr(backend, "has_int8", lambda: False)
    monkeypatch.setattr(backend, "get_fastest_dtype", lambda _: torch.bfloat16)
    models = ModelStore()
    reference = models.load_sr("realtime", Backend("eager", CPU))
    accelerated = models.load_sr("realtime", Backend("cpu", CPU))
    assert accelerated.precision == torch.bfloat16
    assert reference.precision == torch.float32
    assert models.load_sr("realtime").precision == torch.float32
    assert models.load_sr("realtime", Backend("cpu", CPU)) is accelerated
