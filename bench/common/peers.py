"""A peer's super-resolution model, as a stage between the same decoder and encoder as ours."""

from pathlib import Path

import torch

from stages.backends.devices import get_fastest_dtype
from stages.core.frame import Frame
from stages.core.image import as_tensor
from stages.core.ops import to_uint8
from stages.core.stage import Stage
from stages.sr.spandrel_adapter import SpandrelModel


class Peer(Stage):
    """Runs a spandrel model, channels-last, in the fastest precision that it supports."""

    name = "sr"

    def __init__(self, path: Path, device: torch.device, float32: bool) -> None:
        adapter = SpandrelModel(path)
        fastest_dtype = get_fastest_dtype(device)
        self.model = adapter.descriptor
        self.device = device
        self.precision = (
            fastest_dtype
            if adapter.supports_dtype(fastest_dtype) and not float32
            else torch.float32
        )
        self.model.model.to(device, self.precision, memory_format=torch.channels_last)

    def process(self, frame: Frame) -> None:
        lr = as_tensor(frame.source).to(self.device)[None].movedim(-1, 1)
        sr = self.model(lr.to(self.precision) / 255)
        frame.tensors.image = to_uint8(sr[0].movedim(0, -1).float()).contiguous().cpu()
