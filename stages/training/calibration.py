"""`endostream calibrate`: from the scores of frames with a ground truth to a calibration."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from stages.core.network import Network
from stages.core.subpixel import SCALES
from stages.data.families import FAMILIES
from stages.ood.network import OodNetwork
from stages.ood.region import DescriptorRegion
from stages.training.calibration_examples import RECORDED_FAMILY
from stages.training.calibration_records import FrameRecord
from stages.training.histograms import Floats
from stages.training.risk_cell import RiskCell
from stages.trust.calibration import RULES
from stages.trust.regression_calibration import RegressionCalibration, compute_covariates

FAILURE_DB = range(18, 35)
MIN_VIDEO_PROCEDURES = 9  # As many as the default alpha needs.
ALPHAS = np.concatenate([np.arange(1, 50) / 1000, np.arange(10, 200) / 200])


def list_failure_levels(failure_db: float) -> list[float]:
    """Return the levels to calibrate, in dB: `FAILURE_DB` and the run's own."""
    return sorted({*map(float, FAILURE_DB), failure_db})


class CalibrationData:
    """The frames that runs would label `calibrated`, out of `records`."""

    def __init__(self, records: list[FrameRecord], failure_levels: list[float]) -> None:
        self.failure_levels = failure_levels
        self.region = DescriptorRegion.from_descriptors(
            np.array([record.descriptor for record in records])
        )
        self.records = [
            record for record in records if self.region.compute_score(record.descriptor)[0] <= 1
        ]
        families = [record.family for record in self.records]
        groups = [record.group for record in self.records]
        self.family_names = [name for name in (*FAMILIES, RECORDED_FAMILY) if name in families]
        self._family_indices = np.array([self.family_names.index(name) for name in families])
        self._procedure_indices = np.unique(groups, return_inverse=True)[1]

    def create_cell(self, scale_index: int, enhanced_index: int, level_index: int) -> RiskCell:
        """Return the frames' failures at one scale, enhancement and failure level."""
        index = (scale_index, enhanced_index, level_index)
        counts = np.stack([record.failing_counts[index] for record in self.records])
        return RiskCell(self._covariates, counts, self._procedure_indices, self._family_indices)

    def build_calibration(
        self, networks: Iterable[Network], ood_network: OodNetwork
    ) -> RegressionCalibration:
        """Return the calibration of `networks`, which produced the records with `ood_network`."""
        shape = (len(SCALES), 2, len(self.failure_levels))
        coefficients = np.zeros((*shape, self._covariates.shape[1]), np.float32)
        limits = np.zeros((*shape, 2), np.float32)
        samples = np.zeros((len(RULES), *shape), np.int64)
        shifts = np.full((len(RULES), *shape, len(ALPHAS)), -np.inf, np.float32)
        for index in np.ndindex(shape):
            cell = self.create_cell(*index)
            if not cell.count_samples("pooled"):
                continue
            coefficients[index], limits[index] = cell.fit_model()
            for rule_index, rule in enumerate(RULES):
                samples[rule_index][index] = cell.count_samples(rule)
                shifts[rule_index][index] = cell.select_shifts(rule, ALPHAS)
        return RegressionCalibration(
            weights={network.kind: network.compute_fingerprint() for network in networks},
            failure_db=self.failure_levels,
            samples=samples,
            ood_network=ood_network,
            region=self.region,
            covers_video=self._has_enough_video(),
            coefficients=coefficients,
            limits=limits,
            alphas=ALPHAS,
            shifts=shifts,
        )

    def _has_enough_video(self) -> bool:
        groups = {record.group for record in self.records}
        video_groups = {record.group for record in self.records if record.is_recurrent}
        return len(video_groups) >= min(MIN_VIDEO_PROCEDURES, len(groups))

    @cached_property
    def _covariates(self) -> Floats:
        return np.array(
            [
                compute_covariates(record.descriptor, record.mixture, self.region)
                for record in self.records
            ]
        )
