"""Copies to and from the GPU.

Each stage has a dedicated stream, and synchronizes it before passing a frame on. In different
workers, one frame's copies therefore overlap another's kernels.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from stages.core.frame import RENDERED_KEYS, Frame
from stages.core.image import as_tensor
from stages.core.stage import Stage


@contextmanager
def run_on_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """Run the block on `stream`, after the current stream's work, and wait for it to finish."""
    stream.wait_stream(torch.cuda.current_stream(stream.device))
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()


class Upload(Stage):
    """Copies `frame.source` to the GPU, as `frame.tensors.source_bytes`."""

    name = "upload"

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)

    def process(self, frame: Frame) -> None:
        if frame.repeat:
            return
        with run_on_stream(self.stream):
            # Pinned buffers, here and in `Download`, come from PyTorch's caching allocator.
            pinned = as_tensor(frame.source).pin_memory()
            frame.tensors.source_bytes = pinned.to(self.stream.device, non_blocking=True)


class Download(Stage):
    """Copies the `RENDERED_KEYS` of `frame.tensors` to pinned host memory."""

    name = "download"

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)

    def process(self, frame: Frame) -> None:
        # Keep references until the copies finish, or another stream could reuse the memory.
        device_tensors = frame.tensors.to_dict()
        with run_on_stream(self.stream):
            for key in RENDERED_KEYS:
                if key in device_tensors:
                    setattr(frame.tensors, key, _copy_to_pinned_memory(device_tensors[key]))


def _copy_to_pinned_memory(tensor: Tensor) -> Tensor:
    buffer = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    return buffer.copy_(tensor, non_blocking=True)
