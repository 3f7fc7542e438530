"""Probing whether NVDEC works on this host, and selecting a decoder."""

import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.codec.hwaccel import HWAccel

from pipeline.config.settings import DecoderName
from stages.data.synthetic import generate_scene
from stages.media.readers.factory import read_frames
from stages.media.writers.video import write_video
from stages.metrics.psnr import psnr
from stages.utils.errors import InputError, format_error

PROBE_FRAME_COUNT = 3
MIN_PSNR_DB = 45


def create_nvdec_accelerator(gpu_index: int) -> HWAccel:
    """Return the NVDEC configuration for a GPU, without a fallback to software decoding."""
    return HWAccel("cuda", gpu_index, allow_software_fallback=False)


def find_decoding_mismatch(path: Path, accelerator: HWAccel | None) -> str | None:
    """Return how `accelerator` differs from software decoding at the start of `path`, or None.

    NVDEC's format support depends on the GPU, so each file is tested.
    """
    expected = list(islice(read_frames(path), PROBE_FRAME_COUNT))
    try:
        actual = list(islice(read_frames(path, accelerator), PROBE_FRAME_COUNT))
        pairs = list(zip(actual, expected, strict=True))
    except (InputError, RuntimeError, ValueError) as error:
        return f"does not start ({format_error(error.__cause__ or error)})"
    if any(
        a.source.shape != b.source.shape or psnr(a.source, b.source) < MIN_PSNR_DB for a, b in pairs
    ):
        return "gives other pictures than the software decoder"
    return None


def find_decoder_error(accelerator: HWAccel | None) -> str | None:
    """Return why the decoder is unusable, or None, from a generated clip and a corrupted copy.

    A decoder that conceals errors would present synthesized pixels as tissue.
    """
    with tempfile.TemporaryDirectory(prefix="endostream-") as directory:
        path = Path(directory) / "probe.mp4"
        write_video(path, generate_scene(192, 160, PROBE_FRAME_COUNT, noise=8))
        if error_message := find_decoding_mismatch(path, accelerator):
            return error_message
        with av.open(path) as container:
            packet = next(container.demux())
            midpoint_offset = (packet.pos or 0) + packet.size // 2
        with path.open("r+b") as file:
            file.seek(midpoint_offset)
            file.write(np.random.default_rng(0).bytes(2000))
        with suppress(InputError):
            list(read_frames(path, accelerator))
            return "hides damaged frames"
    return None


def select_decoder(name: DecoderName, path: Path, gpu_index: int) -> DecoderName:
    """Resolve `name`. Explicit `nvdec` must decode `path`; `auto` must also detect corruption."""
    if name == "software":
        return name
    error_message = find_decoding_mismatch(path, create_nvdec_accelerator(gpu_index))
    if name == "auto":
        error_message = error_message or find_decoder_error(create_nvdec_accelerator(gpu_index))
        return "software" if error_message else "nvdec"
    if error_message:
        raise InputError(f"NVDEC on {path} {error_message}; use --decoder software")
    return name
