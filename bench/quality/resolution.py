"""Super-resolution's scores, beside bicubic's and any peers'."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.quality.clips import (
    VIDEO_FRAMES,
    BenchmarkItem,
    Table,
    render_clip,
    resize_bicubic,
)
from bench.quality.degrader import ClipDegrader
from bench.quality.figures import CropGrid
from bench.quality.mask_runner import MaskRunner, detect_scored_region, resolve_benchmark_plan
from bench.quality.masks import MaskEvaluator
from bench.quality.scores import METRICS, score_images
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import create_plan
from pipeline.config.settings import Settings
from stages.core.image import RgbImage
from stages.data.clips import Clip, read_first_frames, resize_clip, trim_clip
from stages.data.degradations import DEGRADATIONS
from stages.media.readers.images import is_image
from stages.utils.errors import InputError

PIPELINE_ROW = "endostream"
STATELESS_ROW = "state cleared"


@dataclass(frozen=True)
class _ClipScores:
    """The mean scores of one degraded clip: for each row name, an array in `METRICS` order."""

    source: BenchmarkItem
    degradation: str
    rows: dict[str, np.ndarray]


class ResolutionEvaluator:
    """Scores super-resolution with enhancement off, from an empty state for each source."""

    def __init__(
        self,
        settings: Settings,
        models: ModelStore,
        peers: list[Path],
        degradations: Sequence[str] = tuple(DEGRADATIONS),
    ) -> None:
        if unknown := [
            degradation for degradation in degradations if degradation not in DEGRADATIONS
        ]:
            raise InputError(f"track = {unknown[0]!r}: should be one of {', '.join(DEGRADATIONS)}")
        self.degradations = degradations
        row_names = ["bicubic", PIPELINE_ROW, STATELESS_ROW, *(peer.stem for peer in peers)]
        if len(set(row_names)) < len(row_names):
            raise InputError("each --peer needs a file name of its own, which names its row")
        self.models = models
        self.plan = resolve_benchmark_plan(settings.model_copy(update={"enhance": False}), models)
        self.scale = int(self.plan.settings.scale)
        self.mask_runner = MaskRunner(self.plan, models) if self.plan.calibration_path else None
        self.baseline_plans = {STATELESS_ROW: self._create_variant(stills=True)} | {
            peer.stem: self._create_variant(model=str(peer), trust_model=None, backend="eager")
            for peer in peers
        }
        self.clip_scores: list[_ClipScores] = []
        self.masks: dict[str, MaskEvaluator] = {}
        self.crops = CropGrid()

    def score_items(self, sources: Iterable[BenchmarkItem]) -> dict[str, Table]:
        """Return the tables of all stills, of all video, and of each of several video directories.

        The stills and the first video directory share their random generators, as the published
        figures require. Each later video directory gets the noise of a separate run.
        """
        shared_degrader = ClipDegrader(self.degradations)
        video_degraders: dict[int, ClipDegrader] = {}
        for source in sources:
            clip = trim_clip(read_first_frames(source, VIDEO_FRAMES))
            height, width = (side * self.scale // 4 for side in clip.shape[1:3])
            ground_truth = resize_clip(clip, width, height)
            degrader = shared_degrader
            if not is_image(source.path):
                if video_degraders:
                    degrader = ClipDegrader(self.degradations)
                degrader = video_degraders.setdefault(source.directory_number, degrader)
            is_scored = detect_scored_region(clip)
            for degradation, inputs in degrader.degrade_clip(clip):
                self._score_clip(source, degradation, inputs, ground_truth, is_scored)
        return self._build_tables()

    def _create_variant(self, **overrides: object) -> PipelinePlan:
        settings = self.plan.settings.model_copy(update=overrides)
        return create_plan(settings, self.models, masking=False)

    def _score_clip(
        self,
        source: BenchmarkItem,
        degradation: str,
        inputs: Clip,
        ground_truth: Clip,
        is_scored: NDArray[np.bool_],
    ) -> None:
        kind = _get_kind(source)
        size = ground_truth.shape[2:0:-1]
        outputs_by_name: dict[str, list[RgbImage]] = {
            "bicubic": [resize_bicubic(image, size) for image in inputs],
            PIPELINE_ROW: [],
        }
        last_mask = None
        if self.mask_runner:
            evaluator = self.masks.setdefault(
                kind, MaskEvaluator(self.mask_runner.risk_control, self.scale)
            )
            for sample in self.mask_runner.run_clip(inputs, ground_truth):
                outputs_by_name[PIPELINE_ROW].append(sample.result.frame)
                evaluator.add_frame(source.group, degradation, sample, is_scored)
            last_mask = sample.result.mask
        else:
            outputs_by_name[PIPELINE_ROW] = render_clip(self.plan, self.models, inputs)
        for name, plan in self.baseline_plans.items():
            if name != STATELESS_ROW or kind == "video":
                outputs_by_name[name] = render_clip(plan, self.models, inputs)
        outputs_by_frame = zip(*outputs_by_name.values(), strict=True)
        frame_scores = [
            score_images(images, target, METRICS)
            for images, target in zip(outputs_by_frame, ground_truth, strict=True)
        ]
        rows = dict(zip(outputs_by_name, np.mean(frame_scores, axis=0), strict=True))
        self.clip_scores.append(_ClipScores(source, degradation, rows))
        last = {
            name: images[-1] for name, images in outputs_by_name.items() if name != STATELESS_ROW
        }
        self.crops.add_row(f"{kind}, {degradation}", last, last_mask, ground_truth[-1])

    def _build_tables(self) -> dict[str, Table]:
        clips_by_kind = defaultdict(list)
        videos_by_directory = defaultdict(list)
        for clip in self.clip_scores:
            kind = _get_kind(clip.source)
            clips_by_kind[kind].append(clip)
            if kind == "video":
                videos_by_directory[clip.source.directory_number].append(clip)

        tables: dict[str, Table] = {}
        for kind, clips in clips_by_kind.items():
            tables |= _build_metric_tables(kind, clips)
            if kind == "video" and STATELESS_ROW in self.baseline_plans:
                tables["video, dB gained from the state"] = _build_state_gain_table(clips)
        for kind, evaluator in self.masks.items():
            tables |= _build_mask_tables(kind, evaluator)
        if len(videos_by_directory) == 1:
            return tables
        for number, clips in videos_by_directory.items():
            # Directories are numbered, because a name could identify a patient.
            title = f"video directory {number}"
            tables |= _build_metric_tables(title, clips)
            if "video" in self.masks:
                groups = {clip.source.group for clip in clips}
                tables |= _build_mask_tables(title, self.masks["video"].select_groups(groups))
        return tables


def _get_kind(source: BenchmarkItem) -> str:
    return "stills" if is_image(source.path) else "video"


def _build_metric_tables(title: str, clips: list[_ClipScores]) -> dict[str, Table]:
    """Return a table of means over `clips` for each metric, with a column per degradation."""
    scores_by_cell = defaultdict(list)
    for clip in clips:
        for name, scores in clip.rows.items():
            scores_by_cell[name, clip.degradation].append(scores)
    tables: dict[str, Table] = defaultdict(lambda: defaultdict(dict))
    for (name, degradation), cell_scores in scores_by_cell.items():
        for metric, value in zip(METRICS, np.mean(cell_scores, axis=0).tolist(), strict=True):
            tables[f"{title}, {metric}"][name][degradation] = value
    return tables


def _build_state_gain_table(clips: list[_ClipScores]) -> Table:
    """Return each video's gain in RGB PSNR over a run that clears the state at every frame."""
    gains_by_source: dict[BenchmarkItem, dict[str, float]] = defaultdict(dict)
    for clip in clips:
        gains = clip.rows[PIPELINE_ROW] - clip.rows[STATELESS_ROW]
        gains_by_source[clip.source][clip.degradation] = float(gains[list(METRICS).index("RGB dB")])
    # Rows are numbered, because a file name could identify a patient.
    return {f"video {number}": row for number, row in enumerate(gains_by_source.values(), start=1)}


def _build_mask_tables(title: str, evaluator: MaskEvaluator) -> dict[str, Table]:
    return {
        f"{title}, mask": evaluator.summarize_by_degradation(),
        f"{title}, promises": evaluator.summarize_by_risk_target(),
    }
