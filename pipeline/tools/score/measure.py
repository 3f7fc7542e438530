"""Per-frame image quality scores of one recording."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

import numpy as np

from stages.core.frame import Frame
from stages.core.image import RgbImage
from stages.media.colorspace import get_image_size
from stages.media.readers.base import FrameRange, Recording
from stages.metrics.brisque import Brisque
from stages.metrics.luma import ssim
from stages.metrics.mscn import UnscorableImageError
from stages.metrics.niqe import Niqe
from stages.metrics.piqe import piqe
from stages.metrics.psnr import psnr
from stages.utils.errors import InputError

NO_REFERENCE_METRICS = ("endoqm", "niqe", "piqe", "brisque")
FULL_REFERENCE_METRICS = {"psnr": psnr, "ssim": ssim}


@dataclass
class RecordingScores:
    """The scores of one recording.

    Attributes:
        values: For each metric, one score per frame. NaN marks a missing score, and is never
            printed.
        no_score_reasons: For each metric, why a score is missing, by frame index.
        frames: The index and the timestamp in seconds of each frame that was read.
        damage: The frame ranges that could not be decoded.
    """

    name: str
    values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    no_score_reasons: dict[str, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    frames: list[tuple[int, float]] = field(default_factory=list)
    damage: list[FrameRange] = field(default_factory=list)

    def count_missing_scores(self) -> dict[str, Counter[str]]:
        """Count the frames without a score, by metric and then by reason."""
        return {
            metric: Counter(reasons.values()) for metric, reasons in self.no_score_reasons.items()
        }


class Scorer:
    """Computes a set of metrics for each frame of a recording."""

    def __init__(
        self, metrics: Sequence[str], reference: Recording | None, endoqm_model: Path | None
    ) -> None:
        """Load the metrics' models. An empty `metrics` selects all that are available."""
        available = (*NO_REFERENCE_METRICS, *(FULL_REFERENCE_METRICS if reference else ()))
        self.metrics = list(dict.fromkeys(name.lower() for name in metrics or available))
        for name in self.metrics:
            if name in FULL_REFERENCE_METRICS and not reference:
                raise InputError(f"the metric {name} needs --reference")
            if name not in available:
                raise InputError(f"the metric {name} is not in {available}")
        self.reference = reference
        self._no_reference_metrics: dict[str, Callable[[RgbImage], float]] = {
            "endoqm": Niqe.load(endoqm_model) if endoqm_model else Niqe.load_shipped("endoqm"),
            "niqe": Niqe.load_shipped("niqe"),
            "piqe": piqe,
            "brisque": Brisque(),
        }

    def score_recording(
        self, recording: Recording, on_frame: Callable[[], object]
    ) -> RecordingScores:
        """Score every frame of `recording`, and call `on_frame` after each."""
        scores = RecordingScores(str(recording.path))
        for frame, reference_frame in self._read_frame_pairs(recording, scores.damage):
            scores.frames.append((frame.index, frame.pts_seconds))
            for name in self.metrics:
                try:
                    if name in FULL_REFERENCE_METRICS:
                        value = FULL_REFERENCE_METRICS[name](frame.source, reference_frame.source)
                    else:
                        value = self._no_reference_metrics[name](frame.source)
                except UnscorableImageError as error:
                    value = np.nan
                    scores.no_score_reasons[name][frame.index] = str(error)
                scores.values[name].append(value)
            on_frame()
        return scores

    def _read_frame_pairs(
        self, recording: Recording, damage: list[FrameRange]
    ) -> Iterator[tuple[Frame, Frame]]:
        """Yield each frame with its reference frame, or with itself if there is no reference.

        Without a reference, corrupt frames are skipped and appended to `damage`. With one they
        raise an error, because every reference frame needs a counterpart.
        """
        if not self.reference:
            yield from ((frame, frame) for frame in recording.read_frames(damage=damage))
            return
        path = recording.path
        reference_path = self.reference.path
        for frame, reference_frame in zip_longest(
            recording.read_frames(), self.reference.read_frames()
        ):
            if frame is None:
                raise InputError(
                    f"{path} ends at {reference_frame.index} frames; {reference_path} goes on"
                )
            if reference_frame is None:
                raise InputError(f"{reference_path} ends at {frame.index} frames; {path} goes on")
            if frame.source.shape != reference_frame.source.shape:
                raise InputError(
                    f"frame {frame.index} of {path} is {_format_size(frame)}, "
                    f"but its reference is {_format_size(reference_frame)}"
                )
            yield frame, reference_frame


def _format_size(frame: Frame) -> str:
    width, height = get_image_size(frame.source)
    return f"{width}x{height}"
