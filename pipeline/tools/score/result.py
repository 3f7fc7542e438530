"""The result of scoring and comparing recordings."""

from dataclasses import dataclass

from pipeline.tools.score.compare import Comparison
from pipeline.tools.score.measure import RecordingScores
from stages.media.readers.base import FramesLostError, format_lost_frames


@dataclass(frozen=True)
class ScoreResult:
    """The scores of each input, and the statistical tests between the inputs.

    Attributes:
        comparisons: The statistics of each metric that had enough samples to compare.
        by_procedure: Whether a sample is the mean of a procedure rather than a single frame.
    """

    scores: list[RecordingScores]
    comparisons: dict[str, Comparison]
    by_procedure: bool

    @property
    def sample_unit(self) -> str:
        return "procedure" if self.by_procedure else "frame"

    def raise_if_damaged(self) -> None:
        """Raise `FramesLostError` if any input had frames that could not be decoded."""
        messages = [
            format_lost_frames(scores.name, scores.damage)
            for scores in self.scores
            if scores.damage
        ]
        if messages:
            raise FramesLostError("; ".join(messages))
