"""The timeline's bands: one number for each frame, from any source."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from pipeline.config.view_choices import ViewChoices
from stages.media.writers.frame_csv import SCORE_PREFIX


@dataclass(frozen=True, kw_only=True)
class Band:
    """A snapshot of one band. The page plots it, ranks by it and finds its peaks."""

    key: str
    """Unique among a study's bands. Only that of a built-in band is an identifier."""
    label: str
    description: str
    """What the values mean, in a sentence or two, for the legend and the report."""
    get_values: Callable[[], NDArray[np.float32]] = field(repr=False)
    """Returns one value for each frame, which is NaN where it is unknown."""
    kind: Literal["score", "color", "hidden"] = "score"
    """A color is 0xRRGGBB, or -1 for an unreadable frame. A hidden band is data for playback."""
    limits: tuple[float, float] | None = None
    """The values at the bottom and the top of the plot. By default, the band's own extremes."""
    unit: Literal["", "%"] = ""
    """With "%", the values are fractions, and are shown as percentages."""
    is_sampled: bool = False
    """Whether only some frames will ever have a value, so that it can miss a single frame."""
    progress: float = 1
    """The fraction of the work that is done."""
    revision: str = ""
    """Changes whenever the values do."""
    error: str | None = None

    @property
    def column_name(self) -> str:
        """Its name in a CSV file: a built-in band's key, or else its label, as `run` names it."""
        return self.key if self.key.isidentifier() else f"{SCORE_PREFIX}{self.label}"

    def build_description(self) -> dict[str, Any]:
        """Return every field but the values, for JSON."""
        return {name: value for name, value in vars(self).items() if name != "get_values"}


class BandSource(Protocol):
    """Provides bands. To add one, implement this and list it in `Timeline`."""

    def list_bands(self, choices: ViewChoices) -> list[Band]:
        """Return the current bands, quickly. `choices` are the switches of the page that asks."""

    def start(self) -> None:
        """Start any background work."""

    def close(self) -> None:
        """Stop the background work, if it was started."""
