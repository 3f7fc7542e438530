"""The image losses of the real-time enhancers.

Their classifiers are trained apart from the tone map, so that well-lit frames stay identical.
"""

import math

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from stages.data.low_light import generate_light_falloff, generate_light_ramp
from stages.enhance.correction import RetinexOutput
from stages.enhance.exposure_estimator import Exposure, compute_log
from stages.enhance.global_correction import GlobalCorrection
from stages.enhance.local_correction import LocalCorrection
from stages.enhance.losses import ReconstructionLoss
from stages.enhance.network import QRNet
from stages.enhance.tone_mapping import ToneMapParams
from stages.training.curve_examples import compress_errors
from stages.training.enhance_examples import EnhanceExample

# The target probability of global enhancement rises from 0 to 1 between these ratios of the
# input's mean brightness to the ground truth's.
LIT_RATIO = 0.9
DARK_RATIO = 0.8
EXPOSURE_LOSS_WEIGHT = 0.02
LIT_WEIGHT = 3  # Changing a well-lit image is worse than leaving a dim one unchanged.

IMAGE_FRACTION = 0.2
RELIT_UNEVEN_PROBABILITY = 0.8
LIFT_LOSS_WEIGHT = 10
LIFT_LOSS_KNEE = 0.25  # The error in log gain above which its loss is linear.
THUMBNAIL_LOSS_WEIGHT = 0.01
CROP_LOSS_WEIGHT = 0.2


def compute_global_loss(
    network: QRNet,
    correction: GlobalCorrection,
    batch: EnhanceExample,
    image_loss: ReconstructionLoss,
) -> Tensor:
    """Return the loss of the darkness classifier, plus that of the dark examples' images."""
    exposure = correction.judge.compute_features(batch.get_statistics(0))
    dark_mean, lit_mean = batch.thumbnail.mean((2, 3, 4)).unbind(1)
    ratio = (dark_mean + 1e-4) / (lit_mean + 1e-4)
    dark_probability = ((LIT_RATIO - ratio) / (LIT_RATIO - DARK_RATIO)).clamp(0, 1)
    weights = LIT_WEIGHT + (1 - LIT_WEIGHT) * dark_probability
    loss = EXPOSURE_LOSS_WEIGHT * F.binary_cross_entropy_with_logits(
        exposure.dark_logit[:, 0], dark_probability, weights
    )
    dark_indices = dark_probability.nonzero()[:, 0]
    if not len(dark_indices):
        return loss

    batch = batch.select_rows(dark_indices)
    statistics = batch.get_statistics(0)
    tone_map = correction.estimate_params(
        correction.judge.compute_features(statistics), network(statistics)
    )
    tone_map = tone_map._replace(amount=torch.ones_like(tone_map.amount))
    predictions = [_enhance_thumbnails(tone_map, batch), _enhance_crops(tone_map, batch)]
    targets = torch.cat([batch.thumbnail[:, 1], batch.crop[:, 1]])
    return loss + image_loss(torch.cat(predictions), targets)


def compute_local_loss(
    network: QRNet,
    correction: LocalCorrection,
    batch: EnhanceExample,
    image_loss: ReconstructionLoss,
    rng: Generator,
) -> Tensor:
    """Return the image loss of some dark examples, plus the loss of the others' local gain."""
    is_dark = batch.lighting[:, 0] > 0
    has_image_loss = is_dark & (is_dark.cumsum(0) <= math.ceil(IMAGE_FRACTION * len(is_dark)))
    # The local gain is the hardest part to learn, so it gets the remaining dark examples' scenes.
    batch = _relight_examples(batch, is_dark & ~has_image_loss, rng)
    output = network(batch.get_statistics(0))
    log_lift = correction.compute_log_gain_map(output).mean(1, keepdim=True)
    loss = LIFT_LOSS_WEIGHT * _compute_lift_loss(log_lift, batch)
    if not has_image_loss.any():
        return loss

    batch = batch.select_rows(has_image_loss)
    output = RetinexOutput(*(field[has_image_loss] for field in output))
    tone_map = correction.estimate_params(batch.get_statistics(0), output, is_known_dark=True)
    errors = (_enhance_thumbnails(tone_map, batch) - batch.thumbnail[:, 1]).square().mean((1, 2, 3))
    crop_loss = image_loss(_enhance_crops(tone_map, batch), batch.crop[:, 1])
    return (
        loss + THUMBNAIL_LOSS_WEIGHT * compress_errors(errors).mean() + CROP_LOSS_WEIGHT * crop_loss
    )


def _relight_examples(batch: EnhanceExample, is_selected: Tensor, rng: Generator) -> EnhanceExample:
    """Replace the selected inputs' cells with the ground truth's, mostly under new uneven light."""
    color = batch.color.clone()
    peak = batch.peak.clone()
    lighting = batch.lighting.clone()
    for index in is_selected.nonzero()[:, 0].tolist():
        gains = color.new_ones(())
        is_uneven = rng.random() < RELIT_UNEVEN_PROBABILITY
        if is_uneven:
            generate_gains = generate_light_ramp if rng.random() < 0.5 else generate_light_falloff
            gains = color.new_tensor(generate_gains(color.shape[-2:], rng)[..., 0])
        color[index, 0] = gains * color[index, 1]
        peak[index, 0] = gains * peak[index, 1]
        lighting[index] = lighting.new_tensor([False, False, is_uneven])
    return batch._replace(color=color, peak=peak, lighting=lighting)


def _compute_lift_loss(log_lift: Tensor, batch: EnhanceExample) -> Tensor:
    """Compare `log_lift` with the attenuation of uneven examples, and with 0 on well-lit ones."""
    is_dark, _, is_uneven = batch.lighting[..., None, None].split(1, dim=1)
    dark_level, lit_level = compute_log(batch.color.amax(2, keepdim=True)).unbind(1)
    target = is_uneven * (lit_level - dark_level)
    losses = F.huber_loss(log_lift, target, reduction="none", delta=LIFT_LOSS_KNEE) * (1 - is_dark)
    return Exposure.from_statistics(batch.get_statistics(1)).compute_mean(losses).mean()


def _enhance_thumbnails(tone_map: ToneMapParams, batch: EnhanceExample) -> Tensor:
    return tone_map.apply_tone_map(batch.thumbnail[:, 0, :, None])[:, :, 0]


def _enhance_crops(tone_map: ToneMapParams, batch: EnhanceExample) -> Tensor:
    grid = F.affine_grid(batch.crop_transform, list(tone_map.black.shape), align_corners=False)

    def crop_map(planes: Tensor) -> Tensor:
        return F.grid_sample(planes, grid, padding_mode="border", align_corners=False)

    tone_map = tone_map._replace(
        log_gain=crop_map(tone_map.log_gain),
        black=crop_map(tone_map.black),
        log_lift=None if tone_map.log_lift is None else crop_map(tone_map.log_lift),
    )
    return tone_map.apply_tone_map(tone_map.reduce_noise(batch.crop[:, 0])[:, :, None])[:, :, 0]
