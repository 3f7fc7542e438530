"""The hardware and versions that a figure was measured on."""

import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import av
import torch
import zmq

from stages.backends.devices import has_native_bf16

PACKAGES = ("endostream", "av", "opencv-python-headless", "spandrel", "triton", "torch-tensorrt")


def describe_machine() -> dict[str, Any]:
    """Return the operating system, processors and library versions as JSON values."""
    installed = {
        package.name.lower().replace("_", "-"): package.version for package in distributions()
    }
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    versions = {"python": platform.python_version(), "torch": torch.__version__}
    versions |= {"ffmpeg": av.ffmpeg_version_info, "zeromq": zmq.zmq_version()}
    return {
        "system": platform.platform(),
        "cpu": _get_cpu_name(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "bf16": has_native_bf16(torch.device("cpu")),
        "gpus": [f"{gpu.name}, {gpu.total_memory >> 30} GiB" for gpu in gpus],
        "versions": versions | {name: installed[name] for name in PACKAGES if name in installed},
    }


def format_machine_lines(machine: dict[str, Any]) -> list[str]:
    """Format the result of `describe_machine` for a terminal."""
    bf16 = "bf16" if machine["bf16"] else "no bf16"
    return [
        f"CPU: {machine['cpu']}, {machine['threads']} threads, {machine['instructions']}, {bf16}",
        f"GPU: {'; '.join(machine['gpus']) or 'none'}",
        ", ".join(f"{name} {version}" for name, version in machine["versions"].items()),
    ]


def _get_cpu_name() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    match = (
        re.search(r"model name\s*: (.*)", cpuinfo_path.read_text())
        if cpuinfo_path.exists()
        else None
    )
    return match[1] if match else platform.processor() or platform.machine()
