"""The correction that enhances a whole frame or none of it. Release 0.1.0's weights use it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stages.enhance.correction import RetinexNetwork, RetinexOutput
from stages.enhance.decomposition import Compose
from stages.enhance.exposure_estimator import ExposureEstimator, ExposureFeatures
from stages.enhance.frame_statistics import FrameStatistics
from stages.enhance.low_resolution import (
    LowResolutionCorrection,
    Smoothing,
    compute_output_distance,
)
from stages.enhance.tone_mapping import ToneMapParams

AMOUNT_DEADBAND = 0.3


class GlobalCorrection(LowResolutionCorrection):
    """A classifier sets the tone map's `amount`, and QRNet runs only if that is above 0."""

    has_lift = False
    min_smoothing_rate = 0.06

    def __init__(self, compose: Compose, side: int, summary_width: int) -> None:
        super().__init__(compose, side)
        # `judge`, a stored tensor name, is the exposure estimator.
        self.judge = ExposureEstimator(summary_width)

    def estimate_params(self, features: ExposureFeatures, output: RetinexOutput) -> ToneMapParams:
        """Estimate the tone map parameters from `features` and QRNet's `output`."""
        # Smoothing the gains keeps them from adding texture to the tissue.
        before, after = (
            F.avg_pool2d(self.compose(pair), 5, 1, 2, count_include_pad=False)
            for pair in output[:2]
        )
        log_gain_map = ((after - before) / (before.abs() + 0.2)).tanh()
        return self.judge(features, output.after, output.summary, log_gain_map)

    def _estimate_target(
        self, statistics: FrameStatistics, network: RetinexNetwork, may_skip: bool
    ) -> Tensor:
        features = self.judge.compute_features(statistics)
        if may_skip and not features.amount.any():
            return F.pad(features.amount, (0, self.param_count - 1))
        return self.estimate_params(features, network(statistics)).to_packed()

    def _smooth_params(
        self, current: Tensor, target: Tensor, color: Tensor, smoothing: Smoothing
    ) -> Tensor:
        active = self.unpack_params(current)
        desired = self.unpack_params(target)
        jump, rate = smoothing
        change = desired.amount - active.amount
        # A target amount of 0 or 1 has no deadband, so that well-lit frames come out unchanged.
        deadband = torch.where(
            desired.amount * (1 - desired.amount) > 0, AMOUNT_DEADBAND * (1 - jump), 0
        )
        amount = active.amount + (change - change.clamp(-deadband, deadband)).clamp(-rate, rate)

        def interpolate_params(fraction: Tensor) -> ToneMapParams:
            # Parameters with an amount of 0 are meaningless: never approach them, and replace them
            # at once.
            fraction = torch.where(active.amount > 0, fraction * (desired.amount > 0), 1)
            return self.unpack_params(current.lerp(target, fraction.flatten(1)))

        distance = compute_output_distance(active, desired, color)
        tone = interpolate_params(smoothing.compute_fraction(distance))
        detail = interpolate_params(rate)
        return tone._replace(
            amount=amount, gates=detail.gates, limits=detail.limits, black=detail.black
        ).to_packed()
