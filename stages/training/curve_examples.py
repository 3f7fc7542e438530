"""Training of the local enhancer's lighting classifier and tone curve, without images.

These two heads need far more samples than QRNet can be given. An example of theirs is a feature
vector and a 4x4 matrix, so thousands cost less than one batch of images.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from stages.data.low_light import DARKENINGS
from stages.enhance.exposure_estimator import Exposure, compute_log, compute_radial_offsets
from stages.enhance.frame_statistics import FrameStatistics
from stages.enhance.local_estimator import LocalEstimator, compute_relative_features
from stages.training.enhance_examples import EnhanceExample

CAPACITY = 1 << 18
BATCH_SIZE = 2048
LOSS_WEIGHT = 0.1
MIN_ERROR = 3e-4  # A mean squared error of 35 dB. Smaller errors are barely visible.


class _Rows(NamedTuple):
    features: Tensor
    depth: Tensor
    error_form: Tensor
    """(4, 4): the squared error is this quadratic form of (power, depth, falloff, 1)."""
    labels: Tensor
    """Whether the frame is dark, and whether it is narrow-band."""


def compress_errors(errors: Tensor) -> Tensor:
    """Return the log of mean squared `errors`. As in PSNR, no few frames dominate their mean."""
    return (errors / MIN_ERROR).log1p()


class CurveExamples:
    """A ring buffer of examples.

    Args:
        may_darken: Whether each ground truth also gives a synthetically darkened example.
    """

    def __init__(self, rng: Generator, may_darken: bool) -> None:
        self.rng = rng
        self.may_darken = may_darken
        self.rows: _Rows | None = None
        self.added_count = 0

    def add_batch(self, batch: EnhanceExample) -> None:
        """Add the inputs of `batch`, its ground truths as well-lit frames, and those darkened."""
        lit = batch.get_statistics(1)
        is_narrow_band = batch.lighting[:, 1:2]
        inputs = [batch.get_statistics(0), lit]
        labels = [batch.lighting[:, :2], F.pad(is_narrow_band, (1, 0))]
        if self.may_darken:
            inputs.append(self._darken_statistics(lit))
            labels.append(torch.cat([1 - is_narrow_band, is_narrow_band], 1))
        statistics = FrameStatistics(*map(torch.cat, zip(*inputs, strict=True)))
        rows = _create_rows(statistics, torch.cat(len(inputs) * [lit.color]), torch.cat(labels))
        self.rows = self.rows or _Rows(
            *(field.new_empty(CAPACITY, *field.shape[1:]) for field in rows)
        )
        slots = (self.added_count + torch.arange(len(rows.labels))) % CAPACITY
        for stored, field in zip(self.rows, rows, strict=True):
            stored[slots] = field
        self.added_count += len(slots)

    def compute_loss(self, estimator: LocalEstimator) -> Tensor:
        """Return the loss of the two heads of `estimator` on a random batch."""
        assert self.rows
        count = min(self.added_count, CAPACITY)
        slots = torch.from_numpy(self.rng.integers(count, size=min(count, BATCH_SIZE)))
        rows = _Rows(*(field[slots] for field in self.rows))
        power, depth, falloff, _ = estimator.predict_curve(rows.features, rows.depth)
        vector = torch.cat([power, depth, falloff, torch.ones_like(power)], 1).flatten(2)
        errors = (vector * vector.mT * rows.error_form).sum((1, 2)).relu()
        logits = estimator.classify_lighting(rows.features)
        class_loss = F.binary_cross_entropy_with_logits(logits, rows.labels)
        return LOSS_WEIGHT * (class_loss + (compress_errors(errors) * rows.labels[:, 0]).mean())

    def _darken_statistics(self, lit: FrameStatistics) -> FrameStatistics:
        """Apply the plain darkening to each cell, which is close to applying it to each pixel."""
        darkening = DARKENINGS["plain"]
        gain, gamma = (
            lit.color.new_tensor(self.rng.uniform(*bounds, (len(lit.color), 1, 1, 1)))
            for bounds in (darkening.gain, darkening.gamma)
        )
        color, peak = (gain * (planes.log() * gamma).exp() for planes in lit[:2])
        return FrameStatistics(color, peak, lit.noise_statistics * gain.flatten(1))


def _create_rows(statistics: FrameStatistics, lit_color: Tensor, labels: Tensor) -> _Rows:
    exposure = Exposure.from_statistics(statistics)
    # The error in log brightness is the product of these terms with (power, depth, falloff, 1).
    terms = [
        compute_log(statistics.color) - exposure.mean,
        -torch.ones_like(lit_color),
        compute_radial_offsets(statistics, exposure).expand_as(lit_color),
        -compute_log(lit_color),
    ]
    # Multiplying that error by the brightness approximates the error in brightness.
    weights = lit_color * (exposure.tissue_weights / 3).sqrt()
    columns = torch.stack([term * weights for term in terms], 1).flatten(2)
    features = compute_relative_features(statistics, exposure)
    return _Rows(features, exposure.depth, columns @ columns.mT, labels)
