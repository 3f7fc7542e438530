"""A small bleeding segmenter for evaluating the enhancer. It is not a clinical detector."""

from itertools import pairwise

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from stages.core.image import RgbImage, to_chw_float

INPUT_SIDE = 56
STEP_COUNT = 800
BATCH_SIZE = 16
CHANNEL_COUNT = 16
BLOOD_WEIGHT = torch.tensor(10)


class Segmenter:
    """Trains on construction, on `examples` that are never darkened."""

    def __init__(self, examples: list[tuple[RgbImage, NDArray[np.bool_]]]) -> None:
        torch.manual_seed(0)
        layers: list[nn.Module] = []
        for level, widths in enumerate(pairwise([3, *4 * [CHANNEL_COUNT]])):
            dilation = 2**level
            layers += [
                nn.Conv2d(*widths, 3, 1, dilation, dilation),
                nn.BatchNorm2d(CHANNEL_COUNT),
                nn.ReLU(),
            ]
        self.network = nn.Sequential(*layers, nn.Conv2d(CHANNEL_COUNT, 1, 1))
        images = torch.cat([_downscale_to_tensor(image) for image, _ in examples])
        masks = torch.cat(
            [
                _downscale_to_tensor(np.dstack(3 * [mask * np.uint8(255)]))[:, :1]
                for _, mask in examples
            ]
        )

        optimizer = torch.optim.AdamW(self.network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=STEP_COUNT)
        for step, rows in enumerate(torch.randint(len(examples), (STEP_COUNT, BATCH_SIZE))):
            inputs, target = (part[rows].rot90(step, (2, 3)) for part in (images, masks))
            logits = self.network(inputs.contiguous(memory_format=torch.channels_last))
            # Dice is per image, or a few large bleeds would outweigh all the small lesions.
            probabilities = logits.sigmoid()
            area = target.sum((1, 2, 3))
            dice = (
                2
                * (probabilities * target).sum((1, 2, 3))
                / (probabilities.sum((1, 2, 3)) + area + 1)
            )
            optimizer.zero_grad()
            cross_entropy = F.binary_cross_entropy_with_logits(
                logits, target, pos_weight=BLOOD_WEIGHT
            )
            (cross_entropy - dice.sum() / (area > 0).sum().clamp(min=1)).backward()
            optimizer.step()
            schedule.step()
        self.network.eval().requires_grad_(False)

    def __call__(self, image: RgbImage) -> NDArray[np.bool_]:
        logits = F.interpolate(
            self.network(_downscale_to_tensor(image)), image.shape[:2], mode="bilinear"
        )
        return logits[0, 0].numpy() > 0


def _downscale_to_tensor(image: RgbImage) -> Tensor:
    resized = cv2.resize(image, (INPUT_SIDE, INPUT_SIDE), interpolation=cv2.INTER_AREA)
    return to_chw_float(np.asarray(resized, np.uint8)[None])
