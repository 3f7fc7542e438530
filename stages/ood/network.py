"""The OOD network, which estimates a frame's degradations and whether it shows endoscopy."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stages.core.frame import OutsideReason
from stages.core.image import RgbImage, to_chw_float
from stages.core.network import Network
from stages.ood.backbone import FEATURE_COUNT, LEVEL_OFFSET, Backbone
from stages.sr.estimator import DegradationEstimator
from stages.sr.selector import sample_patches
from stages.utils.config import Config

DESCRIPTOR_REASONS = (
    OutsideReason.CONTENT,
    OutsideReason.BLUR,
    OutsideReason.NOISE,
    OutsideReason.COMPRESSION,
    OutsideReason.DARKNESS,
    OutsideReason.CONTENT,
)
"""What each element of a descriptor increases with. The order is part of the calibration format."""
THUMBNAIL_SIDE = 64
HEAD_WIDTH = 64
DROPOUT_PROBABILITY = 0.15
# The logarithm of green over red is about -0.45 under white light, and 0 under narrow-band light.
NARROW_BAND_LOG_RATIO = -0.25
NARROW_BAND_TRANSITION = 0.15

Descriptor = NDArray[np.float64]
"""A logit that the frame is not endoscopy, logarithms of its blur, noise, compression and
darkness, and how narrow-band its color is, from 0 to 1."""


class OodConfig(Config):
    """`OodNetwork` has one size."""


class OodNetwork(Network):
    """Describes a frame in constant time, from a thumbnail and from patches at its own size."""

    kind = "ood"
    config_type = OodConfig
    sizes = ("realtime",)

    def __init__(self, config: OodConfig) -> None:
        super().__init__(config)
        self.estimator = DegradationEstimator(3)
        self.backbone = Backbone()
        self.content_head = nn.Sequential(
            nn.BatchNorm1d(FEATURE_COUNT, affine=False),
            nn.Dropout(DROPOUT_PROBABILITY),
            nn.Linear(FEATURE_COUNT, HEAD_WIDTH),
            nn.ReLU(),
            nn.Linear(HEAD_WIDTH, 1),
        )
        """Maps the backbone's features to a logit that the image is not endoscopy."""
        self.to(memory_format=torch.channels_last)

    def supports_dtype(self, precision: torch.dtype) -> bool:
        return False

    def estimate_degradations(self, patches: Tensor) -> Tensor:
        """Map (batch, patches, 3, side, side) in [0, 1] to log blur, noise and compression."""
        features = self.estimator.pool_features(patches.flatten(0, 1))
        estimates: Tensor = self.estimator.classifier(
            features.unflatten(0, patches.shape[:2]).mean(1)
        )
        return estimates

    @torch.no_grad()
    def describe_image(
        self, image: RgbImage, fov_mask: NDArray[np.bool_], content_logit: float | None = None
    ) -> Descriptor:
        """Return the descriptor of the part of `image` that bounds `fov_mask`.

        Given a `content_logit`, that is not computed again, which halves the time.
        """
        field = crop_to_field(image, fov_mask)
        thumbnail = create_thumbnail(field)
        if content_logit is None:
            content_logit = self.content_head(self.backbone(to_chw_float(thumbnail[None]))).item()
        degradations = self.estimate_degradations(to_chw_float(sample_patches(field)[None]))
        red, green, blue = np.log(np.divide(cv2.mean(thumbnail)[:3], 255) + LEVEL_OFFSET)
        darkness = -max(red, green, blue)
        narrow_band = np.tanh((green - red - NARROW_BAND_LOG_RATIO) / NARROW_BAND_TRANSITION)
        return np.array([content_logit, *degradations[0].tolist(), darkness, (1 + narrow_band) / 2])


def crop_to_field(image: RgbImage, fov_mask: NDArray[np.bool_]) -> RgbImage:
    """Return the part of `image` that bounds `fov_mask`, which is not empty."""
    x, y, width, height = cv2.boundingRect(fov_mask.view(np.uint8))
    return image[y : y + height, x : x + width]


def create_thumbnail(image: RgbImage) -> RgbImage:
    """Resize `image` to a square of `THUMBNAIL_SIDE`, in constant time."""
    # OpenCV's area interpolation is fast only for integer factors.
    sampled = cv2.resize(image, 2 * [4 * THUMBNAIL_SIDE], interpolation=cv2.INTER_LINEAR)
    thumbnail = cv2.resize(sampled, 2 * [THUMBNAIL_SIDE], interpolation=cv2.INTER_AREA)
    return np.asarray(thumbnail, np.uint8)
