"""Distances between images in VGG16's feature space, for the perceptual loss and LPIPS."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from stages.utils.errors import InputError, format_error
from stages.utils.optional import import_optional

HUB_NAME = "timm/vgg16.tv_in1k"
STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # width, convolutions
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class VggDistance(nn.Module):
    """The first `depth` stages of VGG16, as a distance between two batches of images."""

    def __init__(self, depth: int = len(STAGES)) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        in_channels = 3
        for width, convolution_count in STAGES[:depth]:
            for _ in range(convolution_count):
                layers += [nn.Conv2d(in_channels, width, 3, padding=1), nn.ReLU(inplace=True)]
                in_channels = width
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers)  # Numbered as the published weights are.

    @classmethod
    def load(cls, name: str, depth: int = len(STAGES)) -> "VggDistance":
        """Load `name`: a safetensors file, or else a Hugging Face hub repository."""
        network = cls(depth)
        path = name if Path(name).is_file() else _download_weights(name)
        try:
            with safe_open(path, "pt") as file:
                network.load_state_dict({key: file.get_tensor(key) for key in network.state_dict()})
        except (SafetensorError, RuntimeError, OSError) as error:
            raise InputError(
                f"{name} is not VGG16 as in {HUB_NAME}: {format_error(error)}"
            ) from error
        return network.eval().requires_grad_(False)

    def forward(self, first: Tensor, second: Tensor) -> list[Tensor]:
        """Return, per stage, the (batch, width) mean squared difference of unit features."""
        pairs = zip(
            self.compute_stage_features(first), self.compute_stage_features(second), strict=True
        )
        return [
            (_normalize_channels(a) - _normalize_channels(b)).square().mean((2, 3))
            for a, b in pairs
        ]

    def compute_stage_features(self, planes: Tensor) -> Iterator[Tensor]:
        """Yield each stage's features of (batch, 3, height, width) `planes` in [0, 1]."""
        mean, std = planes.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        values = ((planes - mean) / std).contiguous(memory_format=torch.channels_last)
        for layer in list(self.features)[:-1]:
            if isinstance(layer, nn.MaxPool2d):
                yield values
            values = layer(values)
        yield values


def _normalize_channels(values: Tensor) -> Tensor:
    values = values.float()
    return values * (values.square().sum(1, keepdim=True) + 1e-10).rsqrt()


def _download_weights(name: str) -> str:
    hub = import_optional("huggingface_hub", "train")
    try:
        return str(hub.hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # The hub's and its HTTP library's exceptions share no base class.
        raise InputError(
            f"{name} is not a file, and cannot be fetched from the Hugging Face hub "
            f"({format_error(error)}); download {HUB_NAME}'s model.safetensors, and name that"
        ) from error
