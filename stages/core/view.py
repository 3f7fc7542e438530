"""A view: a frame's image without the overlay, and the data that gives its mask at any level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stages.core.frame import OutsideReason, Status
from stages.core.image import RgbImage
from stages.core.jit import Floats, compile_kernel
from stages.utils.config import Config

Ranks = NDArray[np.uint8]
"""For each block: 0 in the border, and otherwise 1 plus the number of thresholds that mask it."""


class MaskLevel(Config):
    """A frame's mask and status for one alpha and one failure level."""

    alpha: float
    failure_db: float
    min_rank: int
    """Blocks of this rank or higher are masked."""
    status: Status
    reason: OutsideReason | None


class ViewInfo(Config):
    """A view's fields other than its arrays."""

    levels: tuple[MaskLevel, ...]
    """The combinations that the calibration supports. An unchecked frame has none."""
    gain: float
    nbi_applied: bool
    fallback: bool
    enhancement_error: str | None
    """Why this run cannot give an enhanced view, or None if it can."""

    def find_level(self, alpha: float, failure_db: float) -> MaskLevel | None:
        """Return the entry of `levels` with these values, if there is one."""
        for level in self.levels:
            if level.alpha == alpha and level.failure_db == failure_db:
                return level
        return None


@dataclass(frozen=True, eq=False)
class View:
    """Its arrays may be shared with a frame, and must not be modified."""

    info: ViewInfo
    image: RgbImage
    ranks: Ranks | None
    """At input size. None if `info.levels` is empty."""


def rank_blocks(
    log_error: Floats, fov_mask: NDArray[np.bool_], thresholds: Sequence[float]
) -> tuple[Ranks, list[int]]:
    """Return the blocks' ranks, and the lowest rank that each of `thresholds` masks.

    Comparing the ranks gives exactly the mask that the draw stage computes from a threshold.

    Args:
        log_error: Float32 (height, width).
        fov_mask: Boolean (height, width), False in the border.
        thresholds: At most 254, in any order.
    """
    # The draw stage compares in float32, and a NaN threshold masks every block there.
    values = np.fmax(np.array(thresholds, np.float32), np.float32(-np.inf))
    sorted_values, indices = np.unique(values, return_inverse=True)
    ranks = _count_thresholds(np.ascontiguousarray(log_error), sorted_values)
    ranks *= fov_mask
    return ranks, (indices + 2).tolist()


@compile_kernel
def _count_thresholds(log_error: Floats, thresholds: Floats) -> Ranks:
    ranks = np.full(log_error.shape, len(thresholds) + 1, np.uint8)
    for y in range(len(ranks)):
        error_row = log_error[y]
        rank_row = ranks[y]
        for threshold in thresholds:
            for x in range(len(rank_row)):
                # A NaN estimate is under no threshold, so it keeps the highest rank.
                rank_row[x] -= np.uint8(1) if error_row[x] < threshold else np.uint8(0)
    return ranks
