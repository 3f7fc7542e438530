"""The error network's losses."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.core.subpixel import get_scale, list_scales, pool_subpixels
from stages.metrics.psnr import psnr_to_mse
from stages.trust.network import compute_block_errors

# Mean squared errors below this are far from any failure level, even after enhancement, and need no
# precise estimate.
ERROR_FLOOR = 3e-5
FAILURE_LEVEL_WEIGHTS = {22: 1, 26: 0.25, 30: 0.08, 35: 0.03}
"""By level in dB. The higher levels matter once the enhancer has amplified the errors."""
# The logit of failure is this times the estimate's distance from the level.
LOGIT_SLOPE = 2
# A failing block has a weight of 1 in a frame with about this fraction of failing blocks.
NOMINAL_FAILURE_RATE = 0.03
FAILURE_WEIGHT_RANGE = (0.5, 15)


def compute_likelihood_loss(log_error: Tensor, pixels: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the Laplace negative log-likelihood of each block's RMSE, over all scales.

    The paper regresses the squared error itself. Highlights then dominate, and the estimate ranks
    ordinary blocks so poorly that the mask covers nearly everything.

    Args:
        log_error: The estimated log mean squared error, (batch, scales, height, width).
        pixels: The output at the largest scale, in the sub-pixel layout.
        ground_truth: The target in the same layout.
    """
    errors = torch.cat(
        [
            compute_block_errors(pool_subpixels(pixels, scale), pool_subpixels(ground_truth, scale))
            for scale in list_scales(get_scale(pixels))
        ],
        dim=1,
    )
    return ((errors + ERROR_FLOOR).sqrt() * (-log_error / 2).exp() + log_error / 2).mean()


def compute_failure_loss(
    log_error: Tensor, errors: Tensor, scored_mask: Tensor, failure_rates: Tensor
) -> Tensor:
    """Return the cross-entropy of each block's failure, over scales and failure levels.

    A miss rate is relative to its procedure's failures, so a failure counts more where few fail.

    Args:
        log_error: The estimated log mean squared error, (batch, scales, height, width).
        errors: The mean squared errors, in the same shape.
        scored_mask: Boolean (batch, height, width), which selects the blocks that count.
        failure_rates: The failing fraction of each patch's frame, (batch, levels, scales).
    """
    loss = log_error.new_zeros(())
    failure_weights = (NOMINAL_FAILURE_RATE / failure_rates).clamp(*FAILURE_WEIGHT_RANGE)
    for index, (level, level_weight) in enumerate(FAILURE_LEVEL_WEIGHTS.items()):
        limit = psnr_to_mse(level)
        loss = loss + level_weight * F.binary_cross_entropy_with_logits(
            LOGIT_SLOPE * (log_error - math.log(limit)),
            (errors > limit).float(),
            weight=scored_mask[:, None].float(),
            pos_weight=failure_weights[:, index, :, None, None],
        )
    return loss
