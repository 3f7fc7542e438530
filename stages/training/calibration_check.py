"""What a calibration gives on procedures that are left out of it."""

import numpy as np

from stages.core.subpixel import SCALES
from stages.training.calibration import ALPHAS, CalibrationData
from stages.training.histograms import Floats, compute_fractions_below
from stages.trust.conformal import summarize_miss_rates
from stages.trust.regression_calibration import select_shift

FOLD_COUNT = 10
ALL_FAMILIES = "all"


class CalibrationCheck:
    """Calibrates `FOLD_COUNT` times with enhancement, each time without one fold's procedures."""

    def __init__(self, data: CalibrationData, scale: int, failure_db: float) -> None:
        scale_index = SCALES.index(scale)
        cell = data.create_cell(scale_index, 1, data.failure_levels.index(failure_db))
        block_counts = np.stack([record.block_counts[scale_index, 1] for record in data.records])
        has_scale = block_counts[:, -1] > 0
        self.cell = cell.select_frames(has_scale)
        self.block_counts = block_counts[has_scale].astype(int)
        self.family_names = data.family_names
        self.folds = self.cell.assign_folds(FOLD_COUNT)
        self.fitted_thresholds = np.zeros(len(self.folds))
        self.fold_shifts = []
        for fold in np.unique(self.folds):
            is_held_out = self.folds == fold
            remainder = self.cell.select_frames(~is_held_out)
            covariates = self.cell.covariates[is_held_out]
            self.fitted_thresholds[is_held_out] = remainder.fit_model().compute_thresholds(
                covariates
            )
            self.fold_shifts.append(remainder.select_shifts("procedure", ALPHAS))

    def summarize_families(self, alpha: float) -> dict[str, dict[str, float]]:
        """Return the miss rate, masked area and failing area of all frames, and of each family."""
        thresholds = self._select_thresholds(alpha)
        failing = self.cell.failing_counts[:, -1]
        missed = failing * compute_fractions_below(self.cell.failing_counts, thresholds)
        missed[np.isneginf(thresholds)] = 0
        areas = 1 - compute_fractions_below(self.block_counts, thresholds)
        selections = {ALL_FAMILIES: np.ones(len(failing), bool)} | {
            self.family_names[index]: self.cell.family_indices == index
            for index in np.unique(self.cell.family_indices)
        }
        table = {}
        for name, rows in selections.items():
            procedures = self.cell.procedure_indices[rows].tolist()
            table[name] = summarize_miss_rates(procedures, missed[rows], failing[rows]) | {
                "area_percent": 100 * float(areas[rows].mean()),
                "failing_percent": 100 * float((failing / self.block_counts[:, -1])[rows].mean()),
            }
        return table

    def _select_thresholds(self, alpha: float) -> Floats:
        shifts = np.array([select_shift(ALPHAS, shifts, alpha) for shifts in self.fold_shifts])
        return np.add(self.fitted_thresholds, shifts[self.folds])
