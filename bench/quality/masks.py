"""The mask's scores."""

from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import product
from statistics import mean

import numpy as np
from numpy.typing import NDArray

from bench.quality.clips import Table
from bench.quality.mask_runner import MaskSample
from stages.core.frame import Status
from stages.metrics.psnr import mse_to_psnr, psnr_to_mse
from stages.training.histograms import (
    Counts,
    compute_fractions_below,
    count_below_edges,
    count_failing_below_edges,
)
from stages.trust.calibration import Assessment
from stages.trust.conformal import (
    compute_min_samples,
    compute_risk_curve,
    select_threshold_index,
    summarize_miss_rates,
)
from stages.trust.risk_control import RiskControl
from stages.utils.errors import InputError

FAILURE_LEVELS_DB = (22, 24, 26, 30)
ALPHAS = (0.1, 0.05)
RESPLIT_COUNT = 100
RESPLIT_FIT_FRACTION = 0.7


@dataclass(frozen=True)
class FrameCounts:
    """One frame's counts of the scored blocks."""

    group: str
    degradation: str
    assessment: Assessment
    calibrated: bool
    masked_count: int
    missed_count: int
    """The failing blocks that the run's own mask leaves out."""
    blocks: Counts
    """The cumulative histogram of all estimates."""
    failing: dict[float, Counts]
    """That of the failing blocks, by failure level."""
    extras: dict[str, float]


class MaskEvaluator:
    """A miss rate counts the frames that are labeled `calibrated`, and an area counts all."""

    def __init__(self, risk_control: RiskControl, scale: int) -> None:
        self.risk_control = risk_control
        self.scale = scale
        self.levels = sorted({*FAILURE_LEVELS_DB, risk_control.failure_db})
        self.frames: list[FrameCounts] = []
        self.recent_masks: list[NDArray[np.bool_]] = []

    def add_frame(
        self, group: str, degradation: str, sample: MaskSample, is_scored: NDArray[np.bool_]
    ) -> None:
        """Count the blocks of `sample` at which `is_scored` is true."""
        assert sample.result.blocks is not None
        mask = sample.result.blocks[is_scored]
        errors = sample.errors[is_scored]
        estimates = sample.estimate[is_scored]
        extras = {
            name: mse_to_psnr(float(errors[part].mean()))
            for name, part in (("inside_db", mask), ("outside_db", ~mask))
            if part.any()
        }
        self.recent_masks = [mask] if sample.is_initial else [*self.recent_masks[-2:], mask]
        if len(self.recent_masks) == 3:
            extras["blink_percent"] = 100 * np.diff(self.recent_masks, axis=0).all(0).mean()
        failing = count_failing_below_edges(estimates, errors, self.levels)
        counts = FrameCounts(
            group,
            degradation,
            sample.assessment,
            sample.result.status == Status.CALIBRATED,
            int(mask.sum()),
            int((errors[~mask] > psnr_to_mse(self.risk_control.failure_db)).sum()),
            count_below_edges(estimates),
            dict(zip(self.levels, failing, strict=True)),
            extras,
        )
        self.frames.append(counts)

    def select_groups(self, groups: Container[str]) -> "MaskEvaluator":
        """Return an evaluator that holds only the frames of the procedures in `groups`."""
        subset = MaskEvaluator(self.risk_control, self.scale)
        subset.frames = [frame for frame in self.frames if frame.group in groups]
        return subset

    def summarize_by_degradation(self) -> Table:
        """Return a row per degradation, at the run's own `failure_db` and `alpha`."""
        rows = {"all tracks": self.frames}
        for frame in self.frames:
            rows.setdefault(frame.degradation, []).append(frame)
        return {name: self._summarize_frames(frames) for name, frames in rows.items()}

    def summarize_by_risk_target(self) -> Table:
        rows = {}
        for level, alpha in product(self.levels, ALPHAS):
            risk_control = replace(self.risk_control, failure_db=level, alpha=alpha)
            try:
                row = self._evaluate_risk_target(risk_control)
            except InputError:  # The calibration does not support this level and alpha.
                continue
            rows[f"{level:g} dB, alpha {alpha:g}"] = row | self._evaluate_resplits(risk_control)
        return rows

    def compute_trade_off(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the masked fraction and the miss rate at each threshold."""
        missed = _sum_failures_by_group(self.frames, self.risk_control.failure_db)
        areas = np.mean([1 - frame.blocks[:-1] / frame.blocks[-1] for frame in self.frames], axis=0)
        return areas, compute_risk_curve(missed, "procedure")[0]

    def _summarize_frames(self, frames: list[FrameCounts]) -> dict[str, float]:
        calibrated_frames = [frame for frame in frames if frame.calibrated]
        row = summarize_misses(calibrated_frames, self.risk_control.failure_db)
        blocks = np.array([frame.blocks for frame in frames])
        failing = np.array([frame.failing[self.risk_control.failure_db] for frame in frames])
        masked_counts = [frame.masked_count for frame in frames]
        row["area_percent"] = 100 * float(np.mean(masked_counts / blocks[:, -1]))
        row["failing_percent"] = 100 * float(np.mean(failing[:, -1] / blocks[:, -1]))
        row |= _summarize_roc(failing.sum(0), (blocks - failing).sum(0))
        for name in ("inside_db", "outside_db", "blink_percent"):
            if values := [float(frame.extras[name]) for frame in frames if name in frame.extras]:
                row[name] = mean(values)
        return row | {"calibrated_percent": 100 * mean(frame.calibrated for frame in frames)}

    def _evaluate_risk_target(self, risk_control: RiskControl) -> dict[str, float]:
        frames = self.frames
        thresholds = np.array(
            [risk_control.select_threshold(self.scale, frame.assessment)[0] for frame in frames]
        )
        failing = np.array([frame.failing[risk_control.failure_db] for frame in frames])
        totals = failing[:, -1] * np.array([frame.calibrated for frame in frames], int)
        missed = totals * compute_fractions_below(failing, thresholds)
        unmasked = compute_fractions_below(np.array([frame.blocks for frame in frames]), thresholds)
        row = summarize_miss_rates([frame.group for frame in frames], missed, totals)
        return row | {"area_percent": 100 * float(1 - unmasked.mean())}

    def _evaluate_resplits(self, risk_control: RiskControl) -> dict[str, float]:
        """Test the selection rule: fit a threshold on most groups, and evaluate it on the rest."""
        missed = _sum_failures_by_group(self.frames, risk_control.failure_db)
        missed = missed[missed[:, -1] > 0]
        rng = np.random.default_rng(0)
        count = int(RESPLIT_FIT_FRACTION * len(missed))
        if count < compute_min_samples(risk_control.alpha):
            return {}
        rates = []
        for _ in range(RESPLIT_COUNT):
            fitted, tested = np.split(rng.permutation(missed), [count])
            threshold_index = select_threshold_index(
                *compute_risk_curve(fitted, risk_control.rule), risk_control.alpha
            )
            rates.append(float(compute_risk_curve(tested, "procedure")[0][threshold_index]))
        return {"resplit_miss_percent": 100 * mean(rates)}


def summarize_misses(frames: list[FrameCounts], failure_db: float) -> dict[str, float]:
    """Return the miss rate of the run's own mask on `frames`, whatever their status."""
    return summarize_miss_rates(
        [frame.group for frame in frames],
        [frame.missed_count for frame in frames],
        [frame.failing[failure_db][-1] for frame in frames],
    )


def _summarize_roc(failing: Counts, passing: Counts) -> dict[str, float]:
    if not (failing[-1] and passing[-1]):
        return {}
    missed = failing / failing[-1]
    passed = passing / passing[-1]
    return {
        "auroc": float(np.trapezoid(passed, missed)),
        "fpr95_percent": 100 * (1 - float(np.interp(0.05, missed, passed))),
    }


def _sum_failures_by_group(frames: list[FrameCounts], level: float) -> Counts:
    """Return the counts of blocks that fail at `level` dB, with one row per group."""
    groups: dict[str, Counts] = {}
    for frame in frames:
        groups[frame.group] = groups.get(frame.group, 0) + frame.failing[level]
    return np.stack(list(groups.values()))
