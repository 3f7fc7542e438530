"""A timm backbone with the SAVE paper's classification head."""

import cv2
import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from stages.core.backbones import create_timm_backbone
from stages.core.image import RgbImage, to_chw_float
from stages.core.network import Network
from stages.nbi.profile import TABLE_SIDE
from stages.nbi.step import build_dense_lut, simulate_narrow_band
from stages.utils.config import Config

NOISE_STD = 0.35
HIDDEN_WIDTH = 256
DROPOUT_PROBABILITY = 0.5
L2_WEIGHT = 0.01


class ClassifierConfig(Config):
    """The classifier's hyperparameters. The field names are stored in checkpoints."""

    backbone: str = Field(pattern=r"^\w[\w.-]*$")
    """A timm model name. Hub and directory prefixes are rejected, as loading could fetch files."""
    side: int = Field(224, ge=32, le=1024)
    classes: list[str] = Field(min_length=2)
    nbi: bool = False
    """Whether the input is the simulated narrow-band view of each frame."""


class GaussianNoise(nn.Module):
    """Adds Gaussian noise in training mode."""

    def forward(self, values: Tensor) -> Tensor:
        return values + NOISE_STD * torch.randn_like(values) if self.training else values


class Classifier(Network):
    """An image classifier. `forward` is only the head, which takes the pooled features."""

    kind = "classifier"
    config_type = ClassifierConfig
    sizes = ()
    table: Tensor

    def __init__(self, config: ClassifierConfig, pretrained: bool = False) -> None:
        super().__init__(config)
        self.config = config
        self.backbone = create_timm_backbone(config.backbone, pretrained)
        self.head = nn.Sequential(
            nn.Linear(self.backbone.num_features, HIDDEN_WIDTH),
            nn.ReLU(),
            nn.BatchNorm1d(HIDDEN_WIDTH),
            GaussianNoise(),
            nn.Dropout(DROPOUT_PROBABILITY),
            nn.Linear(HIDDEN_WIDTH, len(config.classes)),
        )
        backbone_config = self.backbone.pretrained_cfg
        self.side = (
            backbone_config["input_size"][-1]
            if backbone_config.get("fixed_input_size")
            else config.side
        )
        # `levels`, a stored tensor name, is the input normalization's mean and standard deviation.
        normalization = torch.tensor([backbone_config["mean"], backbone_config["std"]])
        self.register_buffer("levels", normalization[..., None, None])
        # `table` is the NBI profile's 3D LUT. It is stored because the weights are valid only with
        # it.
        lut_side = TABLE_SIDE if config.nbi else 0
        self.register_buffer("table", torch.zeros(lut_side, lut_side, lut_side, 3))
        self._dense_lut: Tensor | None = None

    def configure_device(self, device: torch.device, precision: torch.dtype) -> "Classifier":
        table = self.table.cpu()
        super().configure_device(device, precision)
        self.table = table.contiguous()
        return self

    def view(self, image: RgbImage) -> RgbImage:
        """Resize `image` to the input size, and apply the NBI LUT if it is configured."""
        resized_image = np.asarray(
            cv2.resize(image, 2 * [self.side], interpolation=cv2.INTER_AREA), np.uint8
        )
        if not self.config.nbi:
            return resized_image
        if self._dense_lut is None:
            self._dense_lut = build_dense_lut(self.table)
        return simulate_narrow_band(self._dense_lut, resized_image)

    def features(self, images: RgbImage) -> Tensor:
        """Return (batch, features), pooled, of preprocessed uint8 RGB `images`."""
        mean, std = self.get_buffer("levels")
        planes = (to_chw_float(images, mean.device) - mean) / std
        with self.reduced_precision(planes):
            feature_map = self.backbone.forward_features(
                planes.contiguous(memory_format=torch.channels_last)
            )
        # Feature maps are channels-first or channels-last. Transformer tokens are channels-last.
        is_channels_first = (
            feature_map.ndim == 4 and feature_map.shape[1] == self.backbone.num_features
        )
        channels_last = feature_map.movedim(1, -1) if is_channels_first else feature_map
        tokens = channels_last.flatten(1, -2).float()
        self.position_count = tokens.shape[1]
        return tokens.mean(1)

    def forward(self, features: Tensor) -> Tensor:
        """Return the class logits of pooled `features`.

        The paper adds noise before pooling. This adds the equivalent noise after pooling.
        """
        if self.training:
            features = features + NOISE_STD / self.position_count**0.5 * torch.randn_like(features)
        return self.head(features)

    def compute_penalty(self) -> Tensor:
        """Return the L2 penalty on the head's first layer."""
        return L2_WEIGHT * self.head.get_parameter("0.weight").square().sum()

    @torch.inference_mode()
    def compute_scores(self, image: RgbImage) -> list[float]:
        """Return the probability of each class for `image`, to four decimal places."""
        probabilities = self(self.features(self.view(image)[None])).softmax(1)[0]
        return [round(score, 4) for score in probabilities.tolist()]
