"""Device discovery and capabilities, memory statistics, and process-wide tuning."""

import ctypes
import gc
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import torch

from stages.utils.errors import InputError

# Parameters of glibc's mallopt(3).
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4
M_ARENA_MAX = -8
RETAINED_BYTES = 1 << 30


def find_device(name: str) -> torch.device:
    """Resolve a `device` setting. `auto` is the first GPU that PyTorch supports, or the CPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,9})?", name):
        raise InputError(f"device = {name!r}: should be auto, cpu, cuda or cuda:N")
    if name == "cpu":
        return torch.device("cpu")
    supported_gpus = list_supported_gpus()
    if name == "auto" and not supported_gpus:
        return torch.device("cpu")
    if ":" in name:
        index = int(name.removeprefix("cuda:"))
    else:
        index = supported_gpus[0] if supported_gpus else 0
    if index >= (gpu_count := torch.cuda.device_count()):
        raise InputError(f"device = {name!r}, but PyTorch sees {gpu_count} GPUs; try --device cpu")
    if index not in supported_gpus:
        raise InputError(
            f"device = {name!r}, but {describe_unsupported_gpu(index)}; "
            "install a PyTorch build that supports it, or use --device cpu"
        )
    return torch.device("cuda", index)


def list_supported_gpus() -> list[int]:
    """Return the indices of the GPUs for which the installed PyTorch has kernels."""
    if not torch.cuda.is_available():
        return []
    return [
        index
        for index in range(torch.cuda.device_count())
        if has_kernels(torch.cuda.get_device_capability(index), torch.cuda.get_arch_list())
    ]


def has_kernels(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Return whether code built for `architectures` runs on a GPU of this compute capability.

    Machine code (`sm_86`) runs on its own major version, from its minor version on. PTX
    (`compute_86`) runs on every later GPU too. Other names, such as ROCm's, are not checked.
    """
    for architecture in architectures:
        match = re.match(r"(sm|compute)_(\d+)(\d)", architecture)
        if not match:
            return True
        built_for = (int(match[2]), int(match[3]))
        if built_for <= capability and (match[1] == "compute" or built_for[0] == capability[0]):
            return True
    return False


def describe_unsupported_gpu(index: int) -> str:
    """Return why `list_supported_gpus` leaves out the GPU at `index`."""
    if not torch.cuda.is_available():
        return "PyTorch cannot use the installed NVIDIA driver"
    major, minor = torch.cuda.get_device_capability(index)
    return (
        f"GPU {index} has compute capability {major}.{minor}, and PyTorch {torch.__version__} "
        f"has kernels only for {', '.join(torch.cuda.get_arch_list())}"
    )


def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bf16 instructions. Emulation is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(torch.cpu._is_avx512_bf16_supported())


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest floating-point dtype for convolutions on `device`."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if has_native_bf16(device) else torch.float32


def get_precision_name(precision: torch.dtype, device: torch.device) -> str:
    """Return the name of the format that convolutions in `precision` use on `device`."""
    if precision == torch.float32 and device.type == "cuda" and torch.backends.cudnn.allow_tf32:
        return "tf32"
    return str(precision).removeprefix("torch.")


def read_process_memory_mb(field_name: str) -> float | None:
    """Return the resident memory in MB: `VmRSS` (current) or `VmHWM` (peak). None off Linux."""
    status_path = Path("/proc/self/status")
    if not status_path.exists():
        return None
    match = re.search(rb"%b:\s*(\d+)" % field_name.encode(), status_path.read_bytes())
    return int(match[1]) * 1024 / 1e6 if match else None


def measure_peak_memory_mb() -> dict[str, float]:
    """Return this process's peak `ram` (on Linux) and reserved `gpu` memory (all GPUs), in MB."""
    # `getrusage` would count the peak of the process that started this one.
    peaks = {"ram": ram} if (ram := read_process_memory_mb("VmHWM")) else {}
    if torch.cuda.is_initialized():
        gpus = range(torch.cuda.device_count())
        peaks["gpu"] = sum(map(torch.cuda.max_memory_reserved, gpus)) / 1e6
    return peaks


def set_thread_count(count: int) -> None:
    """Set PyTorch's thread count for the calling thread, and the default for new threads."""
    # Trigger this thread's lazy initialization first, or it would later override `count`.
    torch.get_num_threads()
    torch.set_num_threads(count)


def tune_process() -> None:
    """Apply process-wide settings. Call this only in a process that endostream owns."""
    cv2.setNumThreads(1)  # Its thread pool would compete with PyTorch's for the cores.
    gc.freeze()  # Otherwise each full collection, and the exit, traverses PyTorch's objects.
    keep_freed_pages()


def keep_freed_pages() -> None:
    """Stop glibc from returning freed memory to the kernel.

    Page faults on every frame's buffers would cost a fifth of the frame rate.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_TRIM_THRESHOLD, RETAINED_BYTES)
    if not libc.mallopt(M_MMAP_THRESHOLD, RETAINED_BYTES):
        # glibc 2.34 and older refuse a threshold over 32 MB, which a large frame exceeds.
        libc.mallopt(M_MMAP_MAX, 0)
    # A per-thread arena unmaps each free 64 MB heap, which halves the rate for large frames.
    libc.mallopt(M_ARENA_MAX, 1)
