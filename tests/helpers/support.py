"""Helpers that create and read real files, and run the installed command."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from fork_server import ADDRESS_VARIABLE
from PIL import Image

from stages.backends.backend import Backend
from stages.backends.step_runner import StepRunner
from stages.core.frame import Frame, FrameTensors, Status, TrustState
from stages.core.image import to_chw_float
from stages.core.stage import run_stages
from stages.core.subpixel import to_subpixel
from stages.data.synthetic import generate_scene
from stages.draw.renderer import render_frame
from stages.draw.step import Draw
from stages.enhance.network import QRNet
from stages.sr.network import SRNetwork
from stages.training.tasks.trust import derive_hyperparameters
from stages.trust.calibration import get_shipped_calibration_path
from stages.trust.calibration_file import load_calibration, save_calibration
from stages.trust.network import ErrorNetwork
from stages.utils.config import read_toml

COMMAND = str(Path(sys.executable).with_name("endostream"))
FORKED_COMMAND = (sys.executable, "-P", "-m", "endostream")
"""Starts sooner than `COMMAND`, but the process is a proxy; see `fork_server.py`."""
EAGER = Backend("eager", torch.device("cpu"))


def run_cli(*arguments, afresh=False, **options):
    """Run `endostream` with `arguments`, and return the CompletedProcess.

    Args:
        afresh: Start the installed program and its workers without the fork server.
        options: Passed to `subprocess.run`.
    """
    command = [COMMAND] if afresh else [*FORKED_COMMAND]
    command += map(str, arguments)
    if afresh:
        options["env"] = options.get("env", os.environ) | {ADDRESS_VARIABLE: ""}
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def find_processes(module_name):
    """Return this process's descendants that run the module `module_name`, oldest first."""
    import psutil  # The GPU tests run without it.

    processes = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if module_name in process.cmdline():
                processes.append(process)
    return sorted(processes, key=lambda process: (process.create_time(), process.pid))


def generate_frames(count=6, width=48, height=40, **options):
    return list(generate_scene(width, height, count, **options))


def make_video(
    path,
    frames,
    codec="libx264",
    pix_fmt="yuv420p",
    times_ms=None,
    container=None,
    options=None,
    prepare=None,
):
    """Encode `frames` with PyAV alone, so that decoder tests do not depend on our encoder."""
    with av.open(f"file:{path}", "w", options=container or {}) as file:
        stream = file.add_stream(codec, 25, options=options or {})
        frames = [
            av.VideoFrame.from_ndarray(frame) if isinstance(frame, np.ndarray) else frame
            for frame in frames
        ]
        context = stream.codec_context
        context.width = frames[0].width
        context.height = frames[0].height
        context.pix_fmt = pix_fmt
        if times_ms:
            context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, frame in enumerate(frames):
            frame.pts = times_ms[index] if times_ms else index
            frame.time_base = Fraction(1, 1000 if times_ms else 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def create_slow_study():
    """Write 200 frames to a.mp4, and return arguments for a slow run of it.

    Each frame takes at least 50 ms until a file named `hurry` exists.
    """
    make_video(Path("a.mp4"), generate_frames(100, 32, 32, noise=5) * 2)
    Path("slow.py").write_text(
        "import os, time\n"
        "def stage(rgb):\n"
        "    time.sleep(0 if os.path.exists('hurry') else 0.05)\n"
        "    return rgb\n"
    )
    Path("slow.toml").write_text('stage = "slow.py"\nscale = 1\nenhance = false')
    return ["a.mp4", "--config", "slow.toml"]


def decode_video(path):
    with av.open(f"file:{path}") as file:
        return list(file.decode(video=0))


def read_timestamps(path):
    frames = decode_video(path)
    return np.array([frame.time - frames[0].time for frame in frames])


def save_images(directory, frames, names=None):
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(frames):
        Image.fromarray(image).save(directory / (names[index] if names else f"{index}.png"))
    return directory


def load_images(directory):
    return [np.asarray(Image.open(path)) for path in sorted(directory.glob("*.png"))]


def compute_max_difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int)).max()


def create_untrained_network(network_type, size, **overrides):
    """Create a network with perturbed weights, so that no zeroed layer hides an error."""
    torch.manual_seed(0)
    hyperparameters = read_toml(size, "train", f"{network_type.kind}-")["network"] | overrides
    network = network_type(network_type.config_type(**hyperparameters)).eval().requires_grad_(False)
    for weight in network.parameters():
        weight.add_(torch.randn_like(weight) * 0.003)
    network.round_weights()
    return network


def create_untrained_networks(size):
    """Create untrained sr, trust and enhance networks with compatible shapes."""
    sr = create_untrained_network(SRNetwork, size)
    hyperparameters = derive_hyperparameters(sr, read_toml(size, "train", "trust-")["network"])
    hyperparameters["frame_offset"] = size != "paper"
    return (
        sr,
        create_untrained_network(ErrorNetwork, size, **hyperparameters),
        create_untrained_network(QRNet, size if size in QRNet.sizes else "realtime"),
    )


def run_steps(steps, frame, backend=EAGER):
    return run_stages([StepRunner(steps, backend)], frame)


def render_finished_frame(frame, overlay=False):
    """Render a frame that the networks have processed."""
    return render_frame(run_steps([Draw(overlay)], frame), overlay)


def create_checked_frame(image, estimate, threshold=0.5, scale=1, status=Status.CALIBRATED):
    """Create a frame as the trust stage outputs it, whose pixels render as `image`."""
    return Frame(
        0,
        0,
        image[::scale, ::scale],
        tensors=FrameTensors(
            pixels=to_subpixel(to_chw_float(image[None]), scale),
            log_error=torch.as_tensor(estimate).float()[None, None],
        ),
        trust=TrustState(threshold=threshold, status=status),
    )


def wait_until(condition, seconds=120):
    """Poll `condition` and return its first true value. Fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition was still false after {seconds} s"
        time.sleep(0.02)
    return value


def save_shifted_calibration(path, threshold_offset):
    """Save `realtime`'s calibration with offset thresholds: -100 masks everything, 100 nothing."""
    calibration = load_calibration(get_shipped_calibration_path("realtime"))
    save_calibration(replace(calibration, shifts=calibration.shifts + threshold_offset), path)
    return path
