"""A rehearsal of scripts/gpu-check on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/gpu-check"


def test_rehearsal_runs_every_part(tmp_path):
    environment = os.environ | {
        "PYTHON": sys.executable,
        "DEVICE": "cpu",
        "CUDA_VISIBLE_DEVICES": "",
        "SIZES": "16x12",
        "FRAMES": "2",
        "BUILT_BACKENDS": "eager",
        "LIMIT_SECONDS": "1800",
        "BUILD_SECONDS": "1800",
    }
    result = subprocess.run([SCRIPT, tmp_path], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "eager" in (tmp_path / "build-eager-16x12.txt").read_text()
    backends = {
        path.stem: json.loads(path.read_text())["results"][0]["backend"]
        for path in tmp_path.glob("*.json")
    }
    assert backends == {"default-16x12": "cpu", "built-16x12": "eager", "paper": "cpu"}
