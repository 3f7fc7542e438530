"""Tests of the `endostream` command as a process."""

import ast
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import decode_video, generate_frames, load_images, make_video, run_cli, save_images

import configs
import endostream
from endostream.cli import batch, review, run
from endostream.cli.bench import quality
from pipeline.config.settings import Settings


def test_demo_writes_a_side_by_side_video(tmp_path):
    result = run_cli("demo", "--frames", 8, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "frames a second" in result.stdout and "latency" in result.stdout
    sizes = [(frame.width, frame.height) for frame in decode_video(tmp_path / "demo.mp4")]
    assert sizes == [(1440, 576)] * 8


def test_run_ignores_modules_in_the_working_directory_that_shadow_its_packages(clip, tmp_path):
    for name in ("pipeline.py", "stages/__init__.py", "configs/__init__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("raise SystemExit('shadowed')")
    flags = ["--masks", "m", "--report", "r.json", "--placement", "processes", "--scale", 2]
    result = run_cli("run", clip, "-o", "out/", *flags, "--no-enhance", cwd=tmp_path, afresh=True)
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["frames_in"], report["frames_out"], report["dropped"]) == (12, 12, 0)
    assert 0 < report["latency_ms"]["p50"] <= report["latency_ms"]["p99"]
    assert "enhance" not in report["stage_ms"] and report["backend"] in ("cpu", "cuda")
    assert (tmp_path / "out/000011.png").exists()
    assert [mask.shape for mask in load_images(tmp_path / "m")] == [(80, 96)] * 12

    command = [sys.executable, "-c", "import endostream"]
    import_result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "pipeline.py hides endostream's own" in import_result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.mp4"], "gone.mp4 does not exist"),
        (["clip.mp4", "--scale", "3"], "scale = 3"),
        (["clip.mp4", "-o", "nowhere/a.mp4"], "cannot write"),
    ],
)
def test_errors_are_one_line_with_status_2(clip, arguments, message):
    result = run_cli("run", *arguments, cwd=clip.parent)
    assert result.returncode == 2
    assert message in result.stderr and result.stderr.count("\n") == 1


def test_truncated_input_keeps_its_decodable_frames(tmp_path):
    path = make_video(tmp_path / "a.avi", generate_frames(30, noise=9), "mjpeg", "yuvj420p")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    result = run_cli("run", "a.avi", "-o", "out.mp4", cwd=tmp_path)
    frame_count = len(decode_video(tmp_path / "out.mp4"))
    assert result.returncode == 2 and frame_count > 10
    assert (
        result.stderr == f"endostream: a.avi is truncated or damaged after {frame_count} frames\n"
    )


@pytest.mark.parametrize("command", [run.run, batch.batch, review.review, quality.quality])
def test_every_parameter_is_a_setting_or_is_used_by_its_command(command):
    (definition,) = ast.parse(inspect.getsource(command)).body
    nodes = (node for statement in definition.body for node in ast.walk(statement))
    used_names = {node.id for node in nodes if isinstance(node, ast.Name)}
    parameter_names = set(inspect.signature(command).parameters)
    assert parameter_names - used_names - set(Settings.model_fields) == set()


def test_help_does_not_load_torch():
    code = "import sys, endostream.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert "--failure-db" in run_cli("run", "--help").stdout


def test_custom_networks_can_be_trained_calibrated_and_run(tmp_path):
    images = [generate_frames(1, 96, 96, seed=seed)[0] for seed in range(9)]
    save_images(tmp_path / "training", images[:6])
    make_video(tmp_path / "training/a.mp4", generate_frames(10, 96, 96, seed=99))
    save_images(tmp_path / "held_out", images[6:])

    for kind in ("sr", "enhance"):
        recipe = (Path(configs.__file__).parent / f"train/{kind}-realtime.toml").read_text()
        recipe = re.sub(r"batch = \d+\npatch = \d+", "batch = 2\npatch = 16", recipe)
        (tmp_path / f"{kind}.toml").write_text(recipe)
    for kind, flags in (
        ("sr", ["--recipe", "sr.toml"]),
        ("trust", ["--model", "sr"]),
        ("enhance", ["--recipe", "enhance.toml"]),
    ):
        result = run_cli("train", kind, "training", "-o", kind, "--steps", 3, *flags, cwd=tmp_path)
        assert result.returncode == 0 and "step 3:" in result.stderr, result.stderr
    model_flags = ["--model", "sr", "--trust-model", "trust", "--enhance-model", "enhance"]
    result = run_cli("calibrate", "training", "-o", "cal", *model_flags, cwd=tmp_path)
    assert result.returncode == 2
    assert "networks trained on" in result.stderr and "needs 9" in result.stderr
    risk_flags = ["--failure-db", 27.5, "--alpha", 0.3]  # This alpha needs only 3 procedures.
    output_flags = ["-o", "cal", "--plot", "plot.svg", "--json"]
    result = run_cli(
        "calibrate", "held_out", *output_flags, *risk_flags, *model_flags, cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    tables = json.loads(result.stdout)
    usage = tables["data"]["4x, 27.5 dB"]
    assert (usage["procedures"], usage["min_alpha"]) == (3, 0.25)
    assert list(tables["left-out procedures, by alpha"]) == ["0.3"]
    assert tables["left-out procedures, alpha 0.3"]["camera"]["failing_percent"] > 0
    assert "alpha 0.3" in (tmp_path / "plot.svg").read_text()

    names = {"model": "sr", "trust_model": "trust", "enhance_model": "enhance"}
    model_paths = {key: tmp_path / name for key, name in names.items()}
    frame = images[6].reshape(24, 4, 24, 4, 3).mean((1, 3)).astype("uint8")
    calibrated = endostream.Processor(
        **model_paths, calibration=tmp_path / "cal", failure_db=27.5, alpha=0.3
    )
    assert calibrated.push(frame).status == "calibrated"
    with pytest.raises(endostream.InputError, match=r"endostream calibrate .* --trust-model /"):
        endostream.Processor(**model_paths)
