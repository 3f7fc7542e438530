"""A user-defined stage: an image-to-image function in a Python file."""

import runpy
from pathlib import Path

import torch

from stages.core.frame import Frame, OutsideReason
from stages.core.image import to_chw_float
from stages.core.stage import Stage
from stages.core.subpixel import from_subpixel, to_subpixel
from stages.utils.errors import InputError, format_error


class PluginStage(Stage):
    """Calls the function `stage` of the file at `path` on each frame.

    The function takes a float32 tensor in 0..1, (3, height, width), and returns one of that shape.
    It runs outside any CUDA graph or compiler, so it may contain any code.
    """

    name = "own"

    def __init__(self, path: Path, device: torch.device) -> None:
        self.path = path
        self.device = device
        try:
            self.function = runpy.run_path(str(path))["stage"]
        except Exception as error:
            raise InputError(
                f"{path} should define a function `stage` ({format_error(error)})"
            ) from error

    def process(self, frame: Frame) -> None:
        if frame.repeat or frame.trust.fallback:
            return
        if frame.tensors.pixels is None:
            planes = to_chw_float(frame.source[None], self.device)
        else:
            planes = from_subpixel(frame.tensors.pixels)
        expected_shape = tuple(planes.shape[1:])
        output = self.function(planes[0].to(self.device).clamp(0, 1))
        if (
            not isinstance(output, torch.Tensor)
            or output.shape != expected_shape
            or not output.isfinite().all()
        ):
            raise InputError(f"{self.path} should give a finite tensor of shape {expected_shape}")
        frame.tensors.pixels = to_subpixel(output[None].to(planes), frame.scale)
        frame.trust.mark_outside(OutsideReason.CUSTOM_STAGE)
