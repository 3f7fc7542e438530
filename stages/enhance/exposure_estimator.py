"""Estimation of the global tone map parameters: darkness, the tone curve and the detail gates."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stages.enhance.frame_statistics import (
    NOISE_STATISTIC_COUNT,
    UINT8_STEP,
    FrameStatistics,
    detect_border,
)
from stages.enhance.tone_mapping import DETAIL_BAND_COUNT, ToneMapParams

# How far the mean log brightness of well-lit tissue lies below the peak.
NOMINAL_DEPTH = 0.55
STATISTIC_COUNT = 58 + NOISE_STATISTIC_COUNT
HIDDEN_WIDTH = 96
# The probabilities of darkness at which enhancement starts, and at which it is complete.
ONSET_PROBABILITY = 0.45
FULL_PROBABILITY = 0.65
# The same two points in terms of the tissue's brightness, in [0, 1].
ONSET_BRIGHTNESS = 0.19
FULL_BRIGHTNESS = 0.15


class Exposure(NamedTuple):
    """The exposure of the tissue."""

    tissue_weights: Tensor
    """Each cell's weight as tissue. The weights sum to one."""
    mean: Tensor
    """The weighted mean log of each cell's brightest channel."""
    log_peak: Tensor
    """The log of the frame's maximum value."""

    @classmethod
    def from_statistics(cls, statistics: FrameStatistics) -> "Exposure":
        level = statistics.color.amax(1, keepdim=True)
        # Dilate the border, because cells at its edge are only partly tissue.
        border = F.max_pool2d(detect_border(statistics), 3, 1, 1)
        tissue_weights = (1 - border) * (level / UINT8_STEP).clamp(max=1) + 1e-4
        tissue_weights = tissue_weights / tissue_weights.sum((2, 3), keepdim=True)
        mean = (compute_log(level) * tissue_weights).sum((2, 3), keepdim=True)
        log_peak = compute_log(statistics.peak.amax((1, 2, 3), keepdim=True))
        return cls(tissue_weights, mean, log_peak)

    @property
    def depth(self) -> Tensor:
        """The distance from the mean log brightness to the peak."""
        return (self.log_peak - self.mean).clamp(min=0.1)

    def compute_mean(self, values: Tensor) -> Tensor:
        """Return the mean of `values` over the tissue's cells."""
        return (values * self.tissue_weights).sum((2, 3), keepdim=True)

    def normalize_exposure(self, values: Tensor) -> Tensor:
        """Normalize `values` so that they are invariant to a darkening gain and gamma."""
        log_relative = (compute_log(values) - self.log_peak).clamp(max=0)
        return (log_relative * (NOMINAL_DEPTH / self.depth)).exp()


class ExposureFeatures(NamedTuple):
    """The features of a frame that are computed before the branches run."""

    frame_statistics: FrameStatistics
    exposure: Exposure
    feature_vector: Tensor
    dark_logit: Tensor
    """The logit of the probability that the frame is dark."""

    @property
    def amount(self) -> Tensor:
        """How much enhancement the frame needs, in [0, 1]."""
        probability = self.dark_logit.sigmoid()
        from_classifier = (probability - ONSET_PROBABILITY) / (FULL_PROBABILITY - ONSET_PROBABILITY)
        # Tissue this dark is underexposed, whatever the classifier says of an unfamiliar scene.
        brightness = self.exposure.mean.flatten(1).exp()
        from_brightness = (ONSET_BRIGHTNESS - brightness) / (ONSET_BRIGHTNESS - FULL_BRIGHTNESS)
        return torch.maximum(from_classifier, from_brightness).clamp(0, 1)


class ToneMapEstimator(nn.Module):
    """The heads that every estimator has: the border's level, and the denoising gates."""

    def add_detail_heads(self) -> None:
        """Create the heads. Resume files store optimizer state in the order of creation."""
        # These attribute names are stored tensor names. `detail` is the denoising gate head, and
        # `unlit` the border segmenter.
        self.detail = build_mlp(STATISTIC_COUNT + 1, 3 + 3 * DETAIL_BAND_COUNT)
        self.unlit = nn.Sequential(nn.Conv2d(11, 8, 3, padding=1), nn.SiLU(), nn.Conv2d(8, 1, 1))

    def _estimate_black_level(self, statistics: FrameStatistics, pair: Tensor) -> Tensor:
        """Estimate the level at or below which each cell's pixels are border, not tissue."""
        noise = statistics.noise_statistics[:, :1, None, None]
        level = statistics.color.amax(1, keepdim=True)
        # A border above the noise floor is detected by rule, and dilated beyond its cells.
        border = detect_border(statistics)
        detected_level = torch.minimum(1.25 * level + noise, 4 * (level - 1.5 * noise).relu())
        border_level = border * detected_level
        # A border includes a corner and has a uniform level, unlike dark instruments and shadows.
        last_index = border_level.shape[-1] - 1
        corner_level = border_level[..., ::last_index, ::last_index].amax((2, 3), keepdim=True)
        border_level = F.max_pool2d(torch.minimum(border_level, corner_level), 5, 1, 2)
        border_level = F.avg_pool2d(border_level, 3, 1, 1, count_include_pad=False)
        # Below the noise floor, only position and shape distinguish a border from dark tissue.
        cues = [
            pair,
            border,
            compute_squared_radius(statistics) - 1,
            (noise + UINT8_STEP / 4) / (level + noise + UINT8_STEP / 4),
        ]
        return torch.maximum(
            border_level, 2 * noise * (2 * self.unlit(torch.cat(cues, 1)) - 1).sigmoid()
        )

    def _compute_gates(self, feature_vector: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        shading, attenuation, preserved, limits = self.detail(feature_vector).split(
            [3, *3 * [DETAIL_BAND_COUNT]], dim=1
        )
        # Real detail is mostly shading, along one direction in RGB space. Noise is isotropic.
        shading = F.normalize(shading.softmax(1), dim=1)[:, None, :, None]
        preserved = preserved.sigmoid()[..., None, None] * shading * shading.mT
        identity = torch.eye(3, device=noise.device)
        gates = attenuation.sigmoid()[..., None, None] * (identity - preserved)
        return gates, (noise + UINT8_STEP / 4) * 6 * limits.sigmoid()


class ExposureEstimator(ToneMapEstimator):
    """Predicts whether a frame is dark, and the parameters of its tone map."""

    def __init__(self, summary_width: int) -> None:
        super().__init__()
        # These attribute names are stored tensor names. `need` is the darkness classifier, and
        # `curve` the tone curve head.
        self.need = build_mlp(STATISTIC_COUNT - NOISE_STATISTIC_COUNT, 1)
        self.curve = build_mlp(STATISTIC_COUNT + summary_width, 4)
        self.add_detail_heads()

    def compute_features(self, statistics: FrameStatistics) -> ExposureFeatures:
        """Compute the exposure features and the darkness logit of a frame."""
        exposure = Exposure.from_statistics(statistics)
        feature_vector = compute_feature_vector(statistics, exposure)
        # Omit the noise statistics, or the classifier would detect synthetic darkening by its
        # synthetic noise.
        darkness_logit = self.need(feature_vector[:, :-NOISE_STATISTIC_COUNT])
        return ExposureFeatures(statistics, exposure, feature_vector, darkness_logit)

    def forward(
        self, features: ExposureFeatures, pair: Tensor, summary: Tensor, log_gain_map: Tensor
    ) -> ToneMapParams:
        """Return the tone map parameters. The arguments after `features` come from QRNet."""
        statistics, exposure, feature_vector, _ = features
        curve_outputs = self.curve(torch.cat([feature_vector, summary], 1))[..., None, None] / 4
        log_depth_scale, log_power_scale, falloff, toe = curve_outputs.split(1, dim=1)
        # The head predicts the target brightness, which varies far less than the gain does.
        depth = NOMINAL_DEPTH * log_depth_scale.clamp(-1, 1).exp()
        power = (depth / exposure.depth * log_power_scale.clamp(-3, 3).exp()).clamp(0.2, 1.2)
        radial = compute_radial_offsets(statistics, exposure)
        log_gain = log_gain_map + falloff.tanh() / 2 * radial - depth - power * exposure.mean
        log_peaks = log_gain + power * compute_log(statistics.peak)
        log_white = log_peaks.amax((1, 2, 3), keepdim=True).relu()
        toe = UINT8_STEP * (2 * toe).clamp(-1, 3).exp()

        noise = statistics.noise_statistics[:, :1]
        black = self._estimate_black_level(statistics, pair)
        gate_inputs = torch.cat([feature_vector, power.detach().flatten(1)], 1)
        gates, limits = self._compute_gates(gate_inputs, noise)
        amount = features.amount[..., None, None]
        return ToneMapParams(amount, power, toe, log_white, gates, limits, log_gain, black)


def build_mlp(in_features: int, out_features: int, width: int = HIDDEN_WIDTH) -> nn.Sequential:
    """Return a perceptron with hidden layers of `width` and of half as many units."""
    layers = [
        nn.Linear(in_features, width),
        nn.SiLU(),
        nn.Linear(width, width // 2),
        nn.SiLU(),
    ]
    return nn.Sequential(*layers, nn.Linear(width // 2, out_features))


def compute_log(values: Tensor) -> Tensor:
    return values.clamp(min=UINT8_STEP / 2).log()


def compute_squared_radius(statistics: FrameStatistics) -> Tensor:
    """Return each cell's squared distance from the center, in [0, 2], to model vignetting."""
    color = statistics.color
    squared_offsets = torch.linspace(-1, 1, color.shape[-1], device=color.device).square()
    return (squared_offsets + squared_offsets[:, None]).expand_as(color[:, :1])


def compute_radial_offsets(statistics: FrameStatistics, exposure: Exposure) -> Tensor:
    """Return each cell's squared distance from the center, minus its mean over the tissue."""
    radial = compute_squared_radius(statistics)
    return radial - exposure.compute_mean(radial)


def compute_feature_vector(statistics: FrameStatistics, exposure: Exposure) -> Tensor:
    """Return (batch, STATISTIC_COUNT) of about unit magnitude, most invariant to darkening."""
    color, peak = (compute_log(planes) - exposure.log_peak for planes in statistics[:2])

    compute_mean = exposure.compute_mean

    def compute_soft_maximum(values: Tensor, sharpness: float) -> Tensor:
        return (compute_mean((values.clamp(max=0) * sharpness).exp()) + 1e-12).log() / sharpness

    means = compute_mean(color)
    spreads = (compute_mean((color - means).square()) + 1e-4).sqrt()
    highlights = compute_mean((peak - color).relu())
    shape_terms = [means, spreads, highlights, peak.amax((2, 3), True), color.amax((2, 3), True)]
    shape_terms += [
        compute_soft_maximum(values, sharpness) for values in (color, peak) for sharpness in (2, 12)
    ]
    radial = compute_squared_radius(statistics)
    shape_terms += [compute_mean((color - means)[:, :1] * radial)]
    # A gamma change scales all of these equally, so it shifts their logarithms together.
    scale_terms = [exposure.depth, spreads, (means[:, :1] - means[:, 1:]).abs(), highlights, -means]
    whiteness = peak.amin(1, keepdim=True).amax((2, 3), True)
    # The white level depends on the vignetting at the specular highlights' positions.
    peak_maps = torch.cat([peak.mean(1, True), peak[:, :1], color[:, :1]], 1)
    groups = [
        2 * torch.cat(shape_terms, 1) / exposure.depth,
        (torch.cat(scale_terms, 1).relu() + 0.02).log() + 0.5,
        torch.cat([3 * exposure.log_peak + 1, exposure.mean + 1.5, 3 * whiteness], 1),
        (torch.cat([exposure.log_peak, whiteness], 1).mul(20).exp() * 2 - 1),
        *(
            6 * (peak_maps + radial * falloff).amax((2, 3), True)
            for falloff in (-0.15, 0.1, 0.2, 0.35)
        ),
        2 * compute_mean(statistics.color.amax(1, keepdim=True) ** 0.5) - 1,
        ((statistics.noise_statistics / UINT8_STEP + 0.05).log() + 0.5)[..., None, None],
    ]
    return torch.cat(groups, 1).flatten(1).clamp(-8, 8)
