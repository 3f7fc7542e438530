"""Writes the files in `samples/`. It runs against release 0.1.0 and no other version.

    PYTHONPATH=<checkout of 0.1.0> python -P generate_samples.py OUTPUT_DIRECTORY [GROUP ...]

The samples define what later releases must still open, so do not regenerate them to make a test
pass. Every image in them comes from the generated scene.
"""

import contextlib
import json
import re
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image

from endostream import Processor, run
from pipeline import checkpoints
from pipeline.batch.run import run_batch
from pipeline.calibration import calibrate_to_file
from pipeline.review.bookmarks import Bookmark, Bookmarks
from pipeline.settings import load_settings
from stages.config import read_toml
from stages.decode.scene import dimmed, scene
from stages.enhance.network import QRNet
from stages.nbi.camera import Chart, fit_camera
from stages.nbi.profile import Profile
from stages.quality.niqe import Niqe
from stages.sr.catalogue import load_sr
from stages.sr.training import SRTask
from stages.training import loop
from stages.trust.calibration import Calibration, shipped_calibration
from stages.trust.network import ErrorNetwork

SETTINGS_FILE = """\
version = 1
scale = 2
strength = 0.5
alpha = 0.2
failure_db = 24
rule = "procedure"
overlay = false
nbi_profile = "profile.safetensors"
crop = [0, 0, 24, 16]
blank = [[0, 0, 4, 4]]
lossless = true
quantiser = 20
first = 1
last = 3
model = "realtime"
device = "cpu"
backend = "eager"
workers = "decode+sr,trust+enhance+draw+encode"
credits = 1
deinterlace = "off"
"""
GOLDEN_CASES = {
    "lit_4x": ("lit", {"scale": 4}),
    "lit_4x_quality": ("lit", {"scale": 4, "model": "quality", "failure_db": 30}),
    "lit_2x_uncapstsr": ("lit", {"scale": 2, "model": "uncapstsr"}),
    "lit_1x": ("lit", {"scale": 1}),
    "dark_2x": ("dark", {"scale": 2}),
    "nbi_2x": ("lit", {"scale": 2, "nbi": True}),
    "overlay_4x": ("lit", {"scale": 4, "overlay": True}),
}


def write_video(path, frames, frame_rate=25):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", frame_rate, options={"qp": "24", "g": "9"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())


def write_images(directory, frames):
    Path(directory).mkdir(parents=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"{directory}/{index}.png")


def write_json(path, values):
    Path(path).write_text(json.dumps(values, indent=1) + "\n")


def generate_run_resume():
    frames = [dimmed(frame) for frame in scene(24, 16, 20, noise=8)]
    write_video("input.mp4", frames, frame_rate=5)
    settings = {"scale": 2, "device": "cpu", "backend": "eager", "overlay": False}
    run("input.mp4", "expected/", csv="expected.csv", **settings)
    for path in sorted(Path("expected").iterdir())[:-1]:
        path.unlink()
    checkpoints.LEAST_SECONDS = 0
    checkpoints.SHARE = 0
    checkpoints.KEPT = 1

    def interrupt(frame_count, _):
        if frame_count == 9:
            signal.raise_signal(signal.SIGINT)

    outputs = ["out.mp4", "out.mkv", "out.ts", "frames/"]
    with contextlib.suppress(KeyboardInterrupt):
        side_files = {"masks": "masks", "csv": "out.csv", "report": "report.json"}
        run("input.mp4", outputs, progress=interrupt, **side_files, **settings)


def generate_batch():
    Path("archive").mkdir()
    write_video("archive/study.mp4", list(scene(24, 16, 3, noise=4)))
    run_batch([Path("archive")], Path("results"), load_settings(scale=2), masks=True)
    # Output names and the summary depend on the absolute path, so they become templates.
    stem = next(Path("results").glob("*.done")).stem
    for path in list(Path("results").glob(f"{stem}*")):
        path.rename(str(path).replace(stem, "STEM"))
    summary = Path("results/summary.csv")
    content = summary.read_bytes().replace(stem.encode(), b"STEM")
    summary.write_bytes(content.replace(bytes(Path.cwd()), b"ROOT"))


def generate_training():
    for index in range(3):
        write_images(f"dataset/{index}", scene(64, 64, 1, seed=index))
    values = read_toml("realtime", "train", "sr-")
    values |= {"batch": 1, "patch": 16, "steps": 4}
    values["network"] |= {"width": 4, "blocks": 1, "block_width": 4, "state_width": 4}
    write_json("recipe.json", values)

    class InterruptedTask(SRTask):
        def begin(self, step):
            if step == 4:
                raise KeyboardInterrupt
            return super().begin(step)

    loop.STEPS_PER_SAVE = 3
    arguments = loop.Recipe(**values), Path("dataset"), torch.device("cpu")
    output = Path("weights.safetensors")
    with contextlib.suppress(KeyboardInterrupt):
        loop.train(InterruptedTask(*arguments), output, resume=False, overwrite=False)
    record = Path("weights.safetensors.resume").read_bytes()
    loop.train(SRTask(*arguments), output, resume=True, overwrite=False)
    Path("resumed.safetensors.resume").write_bytes(record)
    write_json("expected.json", {"fingerprint": load_sr(str(output)).fingerprint()})


def generate_models():
    frames = list(scene(24, 16, 5, noise=4))
    write_video("input.mp4", frames)
    chart = Chart.of()
    camera, _ = fit_camera(0.85 * chart.in_srgb() ** 1.15, chart)
    profile = Profile(camera, Profile.load().bands)
    profile.save(Path("profile.safetensors"))
    endoqm = Niqe.fit(scene(160, 160, 5, noise=3), 16)
    endoqm.save(Path("endoqm.safetensors"))
    write_images("image", scene(48, 48, 1, noise=6, seed=1))
    with tempfile.TemporaryDirectory() as dataset:
        for index in range(3):
            (ground_truth,) = scene(96, 80, 1, noise=8, seed=index)
            write_images(f"{dataset}/hr/{index}", [ground_truth])
            write_images(f"{dataset}/lr/{index}", [ground_truth[::2, ::2]])
        settings = load_settings(alpha=0.3, failure_db=30, backend="eager")
        output = Path("calibration.safetensors")
        calibrate_to_file(Path(dataset, "lr"), output, settings, False, Path(dataset, "hr"))
    calibration = Calibration.load(Path("calibration.safetensors"))
    Path("settings.toml").write_text(SETTINGS_FILE)
    run("input.mp4", "output/", config="settings.toml", report="report.json")
    bookmarks = Bookmarks([Path("input.mp4")], Path("bookmarks.json"))
    bookmarks.put(1, Bookmark(frame=1, seconds=0.04, masked=0.25, status="calibrated", note="é\n"))
    bookmarks.put(4, Bookmark(frame=4))
    Path("bookmarks.json.lock").unlink(missing_ok=True)
    expected = {
        "profile": profile.render(np.eye(3) * 0.5 + 0.2).tolist(),
        "endoqm": endoqm(np.asarray(Image.open("image/0.png"))),
        "risk_sum": float(calibration.risk.sum(dtype=np.float64)),
        "sample_sum": int(calibration.samples.sum()),
        "failure_db": calibration.failure_db,
    }
    write_json("expected.json", expected)


def generate_golden():
    lit = list(scene(32, 24, 3, noise=10))
    write_images("lit", lit)
    write_images("dark", map(dimmed, lit))
    cases = {}
    for name, (source, overrides) in GOLDEN_CASES.items():
        settings = {"model": "realtime", "overlay": False} | overrides
        processor = Processor(device="cpu", backend="eager", **settings)
        for path in sorted(Path(source).iterdir()):
            result = processor.push(np.array(Image.open(path)))
        Image.fromarray(result.frame).save(f"{name}.png", optimize=True)
        Image.fromarray(result.mask).save(f"{name}.mask.png")
        cases[name] = {"input": source, "settings": settings, "status": result.status}
        print(name, result.status, result.masked)
    write_json("cases.json", cases)


def generate_fingerprints(output_directory):
    sizes = ("realtime", "quality", "uncapstsr")
    fingerprints = {
        "sr": {size: load_sr(size).fingerprint() for size in sizes},
        "trust": {size: ErrorNetwork.load(size).fingerprint() for size in sizes},
        "enhance": {"realtime": QRNet.load("realtime").fingerprint()},
        "calibration": {
            size: Calibration.load(shipped_calibration(size)).weights for size in sizes
        },
    }
    write_json(output_directory / "fingerprints.json", fingerprints)


def generate_help(output_directory):
    sections = []
    pending = [[]]
    while pending:
        command = pending.pop(0)
        arguments = [sys.executable, "-P", "-m", "endostream", *command, "--help"]
        text = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
        sections.append(text)
        names = re.findall(r"^  (\w+)", text.partition("\nCommands:\n")[2], re.MULTILINE)
        pending += [[*command, name] for name in names]
    (output_directory / "help.txt").write_text("\n".join(sections))


ARCHIVES = {
    "run_resume": generate_run_resume,
    "batch": generate_batch,
    "training": generate_training,
    "models": generate_models,
    "golden": generate_golden,
}
TEXT_FILES = {"fingerprints": generate_fingerprints, "help": generate_help}


def main():
    output_directory = Path(sys.argv[1]).resolve()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for group in sys.argv[2:] or [*ARCHIVES, *TEXT_FILES]:
        if group in TEXT_FILES:
            TEXT_FILES[group](output_directory)
            continue
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            ARCHIVES[group]()
            with zipfile.ZipFile(output_directory / f"{group}.zip", "w", zipfile.ZIP_LZMA) as file:
                for path in sorted(Path().rglob("*")):
                    file.write(path)


if __name__ == "__main__":
    main()
