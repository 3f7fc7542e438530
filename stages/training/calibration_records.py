"""What calibration retains of each scored frame."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stages.core.frame import Frame
from stages.core.subpixel import SCALES
from stages.core.weight_sets import Mixture
from stages.data.families import FAMILIES
from stages.ood.network import Descriptor, OodNetwork
from stages.training.calibration_examples import Example
from stages.training.calibration_runner import BlockErrors, ExampleRunner
from stages.training.histograms import EDGES, count_below_edges, count_failing_below_edges

# Tiled tissue does not look like endoscopy, and its own logit would loosen the limit on content.
TILED_CONTENT_LOGIT = -8.0


@dataclass(frozen=True)
class FrameRecord:
    """The histograms are cumulative, and are zero at a scale that has no ground truth."""

    group: str
    family: str
    is_recurrent: bool
    descriptor: Descriptor
    mixture: Mixture
    block_counts: NDArray[np.unsignedinteger]
    """The estimates of all blocks, indexed by (scale, enhanced, edge)."""
    failing_counts: NDArray[np.unsignedinteger]
    """Those of the failing blocks, indexed by (scale, enhanced, failure level, edge)."""


@dataclass(frozen=True)
class Recorder:
    """Turns examples into records."""

    runner: ExampleRunner
    ood_network: OodNetwork
    failure_levels: list[float]

    def record_example(self, group: str, example: Example) -> list[FrameRecord]:
        """Return a record for each scored frame of `example`, which is from procedure `group`."""
        records: dict[int, FrameRecord] = {}
        for frame, scores in self.runner.score_example(example):
            assert frame.tensors.fov_mask is not None
            fov_mask = frame.tensors.fov_mask.cpu().numpy()
            if frame.index not in records:
                records[frame.index] = self._create_record(group, example.family, frame, fov_mask)
            record = records[frame.index]
            # A rim that the run has not detected is easy to mask, and would flatter the miss rate.
            is_scored = fov_mask & example.fov_mask
            index = SCALES.index(scores.scale)
            counts = self._count_blocks(scores.unenhanced, is_scored)
            record.block_counts[index, 0], record.failing_counts[index, 0] = counts
            if scores.enhanced:
                counts = self._count_blocks(scores.enhanced, is_scored)
            record.block_counts[index, 1], record.failing_counts[index, 1] = counts
        return list(records.values())

    def _create_record(
        self, group: str, family: str, frame: Frame, fov_mask: NDArray[np.bool_]
    ) -> FrameRecord:
        dtype = np.min_scalar_type(fov_mask.size)
        is_tiled = family in FAMILIES and FAMILIES[family].is_sharp
        content_logit = TILED_CONTENT_LOGIT if is_tiled else None
        return FrameRecord(
            group,
            family,
            not frame.reset,
            self.ood_network.describe_image(frame.source, fov_mask, content_logit),
            frame.mixture,
            np.zeros((len(SCALES), 2, len(EDGES) + 1), dtype),
            np.zeros((len(SCALES), 2, len(self.failure_levels), len(EDGES) + 1), dtype),
        )

    def _count_blocks(
        self, errors: BlockErrors, is_scored: NDArray[np.bool_]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        estimates, actual = (tensor[0, 0].cpu().numpy()[is_scored] for tensor in errors)
        failing_counts = count_failing_below_edges(estimates, actual, self.failure_levels)
        return count_below_edges(estimates), failing_counts
