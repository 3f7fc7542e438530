"""`endostream doctor`: testing which back ends, codecs and cameras work on this host."""

from collections.abc import Iterator
from typing import get_args

import torch

from pipeline.chain import decoder_probe
from pipeline.chain.model_store import ModelStore
from pipeline.chain.parity import apply_backend, measure_parity
from pipeline.chain.planner import create_plan
from pipeline.config.settings import load_settings
from stages.backends.backend import DEVICE_TYPES, Backend, BackendName
from stages.media.readers.connect import list_cameras
from stages.media.writers.encoder import Encoder
from stages.utils.errors import InputError, format_error

PROBE_SIZE = (720, 576)
CheckResult = tuple[str, bool | None, str]
"""The component's name, whether it works (None if untested), and the details."""


def run_diagnostics(build: bool) -> Iterator[CheckResult]:
    """Yield one result per component. Back ends that compile are tested only with `build`."""
    gpu_indices = range(torch.cuda.device_count())
    for device in (
        torch.device("cpu"),
        *(torch.device("cuda", gpu_index) for gpu_index in gpu_indices),
    ):
        for name in get_args(BackendName):
            if DEVICE_TYPES.get(name) in (None, device.type):
                backend = Backend(name, device)
                yield f"back end {backend}", *_check_backend(backend, build)
    if not gpu_indices:
        yield "back ends cuda and tensorrt", False, "PyTorch sees no GPU"

    codec_errors = {
        "decoder software": decoder_probe.find_decoder_error(None),
        "encoder x264": Encoder().find_error(*PROBE_SIZE),
    }
    for gpu_index in gpu_indices or [0]:
        accelerator = decoder_probe.create_nvdec_accelerator(gpu_index)
        codec_errors[f"decoder nvdec (cuda:{gpu_index})"] = decoder_probe.find_decoder_error(
            accelerator
        )
        encoder = Encoder("nvenc", gpu=gpu_index)
        codec_errors[f"encoder nvenc (cuda:{gpu_index})"] = encoder.find_error(*PROBE_SIZE)
    for name, codec_error in codec_errors.items():
        yield name, codec_error is None, codec_error or ""
    cameras = list_cameras()
    yield from ((name, None, description) for name, description in cameras.items())
    if not cameras:
        yield "capture devices", False, "there are none"


def _check_backend(backend: Backend, build: bool) -> tuple[bool | None, str]:
    if backend.requires_compilation and not build:
        return None, "add --build to try it, which can take minutes"
    settings = apply_backend(load_settings(), backend)
    models = ModelStore()
    try:
        parity = measure_parity(settings, models)
    except Exception as error:  # Compilers raise errors of every kind.
        return False, str(error) if isinstance(error, InputError) else format_error(error)
    plan = create_plan(settings, models, masking=False)
    precision = ", ".join(f"{name} {dtype}" for name, dtype in plan.precision.items())
    if parity.error_message:
        return False, parity.error_message
    return True, f"{precision}; {parity.pixel_db:.0f} dB from eager"
