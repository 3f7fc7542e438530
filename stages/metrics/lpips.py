"""LPIPS (Zhang et al., 2018), in its VGG form. Lower is closer."""

import pickle
from pathlib import Path

import torch

from stages.core.image import RgbImage, to_chw_float
from stages.metrics.vgg import HUB_NAME, STAGES, VggDistance
from stages.utils.errors import InputError


class Lpips:
    def __init__(self, weights: Path, device: torch.device, vgg: str = HUB_NAME) -> None:
        """Load `weights`, the authors' `v0.1/vgg.pth`, which has a weight per VGG16 feature."""
        try:
            state_dict = torch.load(weights, device, weights_only=True)
            stage_weights = [
                state_dict[f"lin{index}.model.1.weight"].view(width)
                for index, (width, _) in enumerate(STAGES)
            ]
        except (OSError, EOFError, RuntimeError, LookupError, pickle.UnpicklingError) as error:
            raise InputError(f"cannot read {weights} as LPIPS's weights/v0.1/vgg.pth") from error
        self.weights = torch.cat(stage_weights)
        self.vgg = VggDistance.load(vgg).to(device)

    def __call__(self, image: RgbImage, reference: RgbImage) -> float:
        planes = (
            to_chw_float(operand[None], self.weights.device) for operand in (image, reference)
        )
        return float(torch.cat(self.vgg(*planes), 1)[0] @ self.weights)
