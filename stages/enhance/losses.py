"""QRNet's two losses. Images are (batch, 3, height, width) in [0, 1]."""

from functools import partial

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from stages.backends.devices import has_native_bf16
from stages.enhance.decomposition import Compose
from stages.metrics.luma import compute_ssim_map
from stages.metrics.vgg import HUB_NAME, VggDistance
from stages.utils.config import Config

VGG_STAGES = 3
SPECTRUM_FLOOR = 0.02  # Magnitudes below this are the ground truth's own noise.


class LossConfig(Config):
    """The weights of the four loss terms. The field names are recipe keys."""

    l1: float = Field(default=1, ge=0)
    perceptual: float = Field(default=0.01, ge=0)
    fourier: float = Field(default=0.02, ge=0)
    ssim: float = Field(default=0.05, ge=0)
    vgg: str = HUB_NAME
    perceptual_pictures: int = Field(default=4, ge=1)
    """How many images of a batch go through VGG16, which costs more than all other terms."""


class ReconstructionLoss:
    """The weighted sum of the L1, Fourier, SSIM and perceptual losses."""

    def __init__(self, config: LossConfig, device: torch.device) -> None:
        self.config = config
        self.vgg = None
        if config.perceptual:
            self.vgg = VggDistance.load(config.vgg, VGG_STAGES).to(device)

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        config = self.config
        loss = config.l1 * F.l1_loss(prediction, target)
        if config.fourier:
            predicted_spectrum = _compute_log_spectrum(prediction)
            target_spectrum = _compute_log_spectrum(target)
            loss = loss + config.fourier * F.l1_loss(predicted_spectrum, target_spectrum)
        if config.ssim:
            window_mean = partial(F.avg_pool2d, kernel_size=8, stride=4)
            mean_ssim = compute_ssim_map(prediction, target, window_mean).mean()
            loss = loss + config.ssim * (1 - mean_ssim)
        if self.vgg:
            subset = slice(-config.perceptual_pictures, None)
            device = prediction.device
            with torch.autocast(device.type, torch.bfloat16, enabled=has_native_bf16(device)):
                distances = self.vgg(prediction[subset], target[subset])
            loss = loss + config.perceptual * torch.cat(distances, 1).sum(1).mean() / VGG_STAGES
        return loss


def _compute_log_spectrum(planes: Tensor) -> Tensor:
    return (torch.fft.rfft2(planes, norm="ortho").abs() + SPECTRUM_FLOOR).log()


def compute_decomposition_loss(pair: Tensor, color: Tensor, compose: Compose) -> Tensor:
    """Return RetinexNet's decomposition loss, with its published weights.

    The two halves of the batch are two exposures of the same scenes.
    """
    reflectance, illumination = pair.chunk(2, dim=1)
    swapped = reflectance.roll(len(pair) // 2, 0)
    loss = F.l1_loss(compose(pair), color) + 0.01 * F.l1_loss(reflectance, swapped)
    loss = loss + 0.001 * F.l1_loss(compose(torch.cat([swapped, illumination], 1)), color)
    for axis in (2, 3):
        edges = reflectance.diff(dim=axis).abs().mean(1, keepdim=True)
        loss = loss + 0.1 * (illumination.diff(dim=axis).abs() * (-10 * edges).exp()).mean()
    return loss
