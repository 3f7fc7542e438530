"""Reproducible degraded inputs for the super-resolution benchmark."""

from collections.abc import Collection, Iterator

import numpy as np

from stages.data.clips import Clip
from stages.data.degradations import DEGRADATIONS, SHARP_DEGRADATIONS

_GENERATOR_GROUPS = (
    SHARP_DEGRADATIONS,
    *((name,) for name in DEGRADATIONS if name not in SHARP_DEGRADATIONS),
)
"""The degradations of a group share one random generator, as the published figures require."""


class ClipDegrader:
    """Degrades the clips of one dataset, with noise that is the same for any `degradations`."""

    def __init__(self, degradations: Collection[str]) -> None:
        self.degradations = degradations
        self.generators = {
            group: np.random.default_rng(0)
            for group in _GENERATOR_GROUPS
            if any(name in degradations for name in group)
        }

    def degrade_clip(self, clip: Clip) -> Iterator[tuple[str, Clip]]:
        """Yield the name of each selected degradation, and its quarter-size copy of `clip`."""
        for group, rng in self.generators.items():
            for name in group:
                # An unselected degradation runs too, to advance the group's generator.
                inputs = DEGRADATIONS[name](clip, rng)
                if name in self.degradations:
                    yield name, inputs
