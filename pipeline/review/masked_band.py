"""The band of the masked area, which needs the networks and so is only sampled."""

import numpy as np
from numpy.typing import NDArray

from pipeline.config.view_choices import ViewChoices
from pipeline.review.bands import Band
from pipeline.review.prefetcher import FramePrefetcher


class MaskedBand:
    """Reads the points that the prefetcher computes when it is idle."""

    def __init__(self, prefetcher: FramePrefetcher) -> None:
        self._prefetcher = prefetcher
        prefetcher.set_timeline_enabled(False)

    def list_bands(self, choices: ViewChoices) -> list[Band]:
        prefetcher = self._prefetcher
        if not prefetcher.plan.calibration_path:
            return []
        indices = prefetcher.timeline_indices
        fractions = prefetcher.get_masked_fractions(choices)

        def get_values() -> NDArray[np.float32]:
            values = np.full(prefetcher.count, np.nan, np.float32)
            values[indices[: len(fractions)]] = np.array(fractions, np.float32)
            return values

        is_sampled = len(indices) < prefetcher.count
        description = "The part of the picture whose reconstruction is likely to be wrong."
        if is_sampled:
            description += f" It is sampled at {len(indices):,} frames, so it can miss one."
        band = Band(
            key="masked_area",
            label="Masked",
            description=description,
            get_values=get_values,
            unit="%",
            is_sampled=is_sampled,
            progress=len(fractions) / len(indices),
            revision=f"{len(fractions)} {choices.alpha} {choices.failure_db} {choices.enhance}",
        )
        return [band]

    def start(self) -> None:
        self._prefetcher.set_timeline_enabled(bool(self._prefetcher.plan.calibration_path))

    def close(self) -> None:
        pass
