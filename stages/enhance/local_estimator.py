"""Estimation of a tone map with a local gain, from features that no change of exposure affects.

The networks decide the shape of the correction, and a target level. The frame's own level sets the
gain that raises it to that target, so a dimmer frame does not come out brighter. The exception is a
well-exposed frame that the classifier takes for dark: it gets its curve only when it is dimmed.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from stages.enhance.exposure_estimator import (
    NOMINAL_DEPTH,
    STATISTIC_COUNT,
    Exposure,
    ToneMapEstimator,
    build_mlp,
    compute_feature_vector,
    compute_log,
    compute_radial_offsets,
)
from stages.enhance.frame_statistics import NOISE_STATISTIC_COUNT, UINT8_STEP, FrameStatistics
from stages.enhance.tone_mapping import ToneMapParams

HEAD_WIDTH = 160
# The probabilities of underexposure at which the tone curve starts, and at which it is complete.
DARK_PROBABILITIES = (0.3, 0.7)
# The same two points for withholding all enhancement from narrow-band light.
NARROW_BAND_PROBABILITIES = (0.15, 0.5)
# Narrow-band light never gives tissue this ratio of red to green, whatever the classifier says.
WHITE_LIGHT_RED_RATIOS = (1.4, 1.6)
# The mean logarithms over the tissue at which the local gain starts, and at which it is complete.
MEAN_LOG_LIFTS = (0.16, 0.3)
# An endoscope with vivid color and high contrast resembles underexposure. So the curve is withheld,
# between these points, from a frame that has a white peak, a bright cell and tissue that is not
# dark. Text or a sharpened highlight gives only the peak.
EXPOSED_PEAKS = (0.9, 0.97)
EXPOSED_CELL_LEVELS = (0.72, 0.84)
EXPOSED_TISSUE_LEVELS = (0.18, 0.26)
# Without a curve, a frame is raised until its peak reaches TARGET_PEAK. The resulting level of the
# tissue is limited to TARGET_LEVELS.
TARGET_PEAK = 0.85
TARGET_LEVELS = (0.33, 0.5)
MAX_GAIN = 8
FULL_DENOISING_LOG_GAIN = 0.3


class Curve(NamedTuple):
    """A tone curve that restores an underexposed frame. Each field is (batch, 1, 1, 1)."""

    power: Tensor
    depth: Tensor
    """How far the restored tissue's mean log brightness lies below white."""
    falloff: Tensor
    """The log gain for each unit of squared distance from the center."""
    toe: Tensor


class LocalEstimator(ToneMapEstimator):
    """Classifies a frame's lighting, and predicts the parameters of its tone map."""

    def __init__(self) -> None:
        super().__init__()
        self.classifier = build_mlp(STATISTIC_COUNT - NOISE_STATISTIC_COUNT, 2, HEAD_WIDTH)
        self.curve = build_mlp(STATISTIC_COUNT, 4, HEAD_WIDTH)
        self.add_detail_heads()

    def classify_lighting(self, features: Tensor) -> Tensor:
        """Return the (batch, 2) logits of underexposure and of narrow-band light."""
        # Omit the noise statistics, or it would detect synthetic darkening by its synthetic noise.
        return self.classifier(features[:, :-NOISE_STATISTIC_COUNT])

    def predict_curve(self, features: Tensor, input_depth: Tensor) -> Curve:
        """Return the curve for `compute_relative_features`, and the frame's `Exposure.depth`."""
        outputs = self.curve(features)[..., None, None] / 4
        log_depth_scale, log_power_scale, falloff, toe = outputs.split(1, dim=1)
        # The head predicts the target brightness, which varies far less than the gain does.
        depth = NOMINAL_DEPTH * log_depth_scale.clamp(-1.5, 1.2).exp()
        power = (depth / input_depth * log_power_scale.clamp(-3, 3).exp()).clamp(0.2, 1.2)
        return Curve(power, depth, falloff.tanh() / 2, UINT8_STEP * (2 * toe).clamp(-1, 3).exp())

    def forward(
        self,
        statistics: FrameStatistics,
        pair: Tensor,
        log_gain_map: Tensor,
        is_known_dark: bool = False,
    ) -> ToneMapParams:
        """Return the tone map of the frame that `statistics` describes.

        Args:
            pair: QRNet's refined quaternions.
            log_gain_map: QRNet's (batch, 3, side, side) change of each cell. The mean of its
                channels is the local gain, and the rest sets the color balance of a dark frame.
            is_known_dark: Whether to apply the curve in full whatever the classifier says.
        """
        exposure = Exposure.from_statistics(statistics)
        features = compute_relative_features(statistics, exposure)
        dark, white_light = self._weigh_lighting(features, statistics, exposure)
        if is_known_dark:
            dark = white_light = torch.ones_like(dark)
        curve_amount = dark * white_light
        curve = self.predict_curve(features, exposure.depth)
        power = 1 + curve_amount * (curve.power - 1)

        achromatic = log_gain_map.mean(1, keepdim=True)
        log_lift = achromatic.clamp(0, math.log(MAX_GAIN))
        unevenness = _compute_ramp(exposure.compute_mean(log_lift), *MEAN_LOG_LIFTS)
        log_lift = log_lift * (unevenness * (1 - dark) * white_light)

        # The curve leaves the peak unchanged, and gives the tissue this level.
        level = exposure.log_peak + power * (exposure.mean - exposure.log_peak)
        plain_gain = _compute_plain_gain(statistics, exposure, log_lift)
        target = torch.lerp(exposure.mean + plain_gain, -curve.depth, dark)
        log_exposure = white_light * (target - level).clamp(0, math.log(MAX_GAIN))
        vignetting = curve.falloff * compute_radial_offsets(statistics, exposure)
        # A color correction that varied over the frame would leave blotches on unfamiliar scenes.
        color_balance = (log_gain_map - achromatic).mean((2, 3), keepdim=True)
        log_gain = curve_amount * (color_balance + vignetting)
        log_gain = log_gain + log_exposure + (1 - power) * exposure.log_peak

        log_peaks = log_gain + power * compute_log(statistics.peak)
        log_white = log_peaks.amax((1, 2, 3), keepdim=True).relu()
        black = self._estimate_black_level(statistics, pair)
        gate_inputs = torch.cat([features, power.detach().flatten(1)], 1)
        gates, limits = self._compute_gates(gate_inputs, statistics.noise_statistics[:, :1])
        log_brightening = log_exposure + log_lift.amax((2, 3), keepdim=True)
        activity = (curve_amount + log_brightening / FULL_DENOISING_LOG_GAIN).clamp(max=1).detach()
        amount = (activity > 0).float()
        gates = gates * activity
        return ToneMapParams(
            amount, power, curve.toe, log_white, gates, limits, log_gain, black, log_lift
        )

    def _weigh_lighting(
        self, features: Tensor, statistics: FrameStatistics, exposure: Exposure
    ) -> tuple[Tensor, Tensor]:
        """Return how far each frame counts as underexposed, and as white light, from 0 to 1."""
        probabilities = self.classify_lighting(features).sigmoid()[..., None, None]
        dark, narrow_band = probabilities.split(1, dim=1)
        cell_level, peak = (planes.amax((1, 2, 3), keepdim=True) for planes in statistics[:2])
        is_exposed = _compute_ramp(peak, *EXPOSED_PEAKS)
        is_exposed = is_exposed * _compute_ramp(cell_level, *EXPOSED_CELL_LEVELS)
        is_exposed = is_exposed * _compute_ramp(exposure.mean.exp(), *EXPOSED_TISSUE_LEVELS)
        dark = _compute_ramp(dark, *DARK_PROBABILITIES) * (1 - is_exposed)
        red, green, _ = exposure.compute_mean(statistics.color).split(1, dim=1)
        is_red = _compute_ramp(red / (green + UINT8_STEP / 4), *WHITE_LIGHT_RED_RATIOS)
        return dark, 1 - _compute_ramp(narrow_band, *NARROW_BAND_PROBABILITIES) * (1 - is_red)


def _compute_plain_gain(
    statistics: FrameStatistics, exposure: Exposure, log_lift: Tensor
) -> Tensor:
    """Return the log gain, possibly negative, that takes a frame with no curve to its target."""
    level = exposure.mean + exposure.compute_mean(log_lift)
    log_peak = (compute_log(statistics.peak) + log_lift).amax((1, 2, 3), keepdim=True)
    target = math.log(TARGET_PEAK) - log_peak + level
    return target.clamp(*map(math.log, TARGET_LEVELS)) - level


def _compute_ramp(values: Tensor, start: float, end: float) -> Tensor:
    return ((values - start) / (end - start)).clamp(0, 1)


def compute_relative_features(statistics: FrameStatistics, exposure: Exposure) -> Tensor:
    """Return the feature vector of the frame after a gain that takes its peak to white."""
    gain = (-exposure.log_peak).exp()
    relative_statistics = FrameStatistics(
        statistics.color * gain,
        statistics.peak * gain,
        statistics.noise_statistics * gain.flatten(1),
    )
    relative_exposure = exposure._replace(
        mean=exposure.mean - exposure.log_peak, log_peak=torch.zeros_like(exposure.log_peak)
    )
    return compute_feature_vector(relative_statistics, relative_exposure)
