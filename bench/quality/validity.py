"""`bench quality --validity`: the miss rate of frames labeled `calibrated`, by degradation."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from bench.quality.clips import VIDEO_FRAMES, BenchmarkItem, Table
from bench.quality.mask_runner import MaskRunner, detect_scored_region, resolve_benchmark_plan
from bench.quality.masks import MaskEvaluator, summarize_misses
from pipeline.chain.model_store import ModelStore
from pipeline.config.settings import Settings
from stages.data import degradations
from stages.data.clips import Clip, read_first_frames, resize_clip, trim_clip
from stages.data.families import FAMILIES, Family
from stages.media.readers.images import is_image
from stages.utils.errors import InputError

COLUMNS = (
    *("groups", "miss_percent", "miss_error"),
    *("area_percent", "failing_percent", "calibrated_percent"),
)
OOD_SCORE_EDGES = (-np.inf, 0.5, 0.75, 1, 1.25, 1.5, np.inf)


def _create_track(degrade: Callable[[Clip, Any], Clip], setting: float) -> Family:
    return Family(lambda clip, rng: degrade(degradations.downscale_clip(clip), setting))


def _blur_by_box(clip: Clip, side: int) -> Clip:
    return np.stack([cv2.blur(frame, (side, side)) for frame in clip])


def _compress_vp9(clip: Clip, crf: int) -> Clip:
    options = {"crf": str(crf), "b": "0", "cpu-used": "5"}
    return degradations.encode_and_decode(clip, "vp9", options, "libvpx-vp9")


def _compress_vp8(clip: Clip, quantizer: int) -> Clip:
    options = dict.fromkeys(("qmin", "qmax", "crf"), str(quantizer)) | {"b": "1M", "cpu-used": "5"}
    return degradations.encode_and_decode(clip, "vp8", options, "libvpx")


def _add_strong_noise(clip: Clip, rng: Generator) -> Clip:
    return degradations.add_noise(degradations.downscale_clip(clip), 35, rng)


TRACKS = {
    **{name: FAMILIES[name] for name in (*degradations.DEGRADATIONS, "dark", "uneven")},
    **{f"blur-{s:g}": _create_track(degradations.blur_clip, s) for s in (0.4, 0.6, 1)},
    **{f"jpeg-{q}": _create_track(degradations.compress_jpeg, q) for q in (95, 75, 50)},
    **{f"h264-{crf}": _create_track(degradations.compress_h264, crf) for crf in (18, 32)},
    "mpeg2-6": _create_track(degradations.compress_mpeg2, 6),
    "hevc-28": _create_track(degradations.compress_hevc, 28),
    "motion-3": _create_track(degradations.blur_by_motion, 3),
    # No network or calibration has seen these three.
    "box-3": _create_track(_blur_by_box, 3),
    "vp8-30": _create_track(_compress_vp8, 30),
    "vp9-40": _create_track(_compress_vp9, 40),
    # These three are stronger than any that the calibration holds.
    "blur-3": _create_track(degradations.blur_clip, 3),
    "noise-35": Family(_add_strong_noise),
    "jpeg-8": _create_track(degradations.compress_jpeg, 8),
}


class ValidityEvaluator:
    """Scores the mask of the whole pipeline, enhancement included, on each of `track_names`."""

    def __init__(self, settings: Settings, models: ModelStore, track_names: Sequence[str]) -> None:
        if unknown_names := [name for name in track_names if name not in TRACKS]:
            raise InputError(f"track = {unknown_names[0]!r}: should be one of {', '.join(TRACKS)}")
        self.track_names = track_names or list(TRACKS)
        plan = resolve_benchmark_plan(settings, models)
        self.scale = int(plan.settings.scale)
        self.runner = MaskRunner(plan, models)
        self.evaluators: dict[str, MaskEvaluator] = {}

    def score_items(self, items: Iterable[BenchmarkItem]) -> dict[str, Table]:
        """Return a table for the stills and the videos of each directory, and one by OOD score."""
        for item in items:
            self._score_item(item)
        tables = {}
        for title, evaluator in self.evaluators.items():
            rows = evaluator.summarize_by_degradation()
            tables[title] = {
                name: {column: rows[name][column] for column in COLUMNS if column in rows[name]}
                for name in self.track_names
                if name in rows
            }
        return tables | {"all frames, by OOD score": self._summarize_by_ood_score()}

    def _score_item(self, item: BenchmarkItem) -> None:
        # Directories are numbered, because a name could identify a patient.
        title = f"directory {item.directory_number}, {'stills' if is_image(item.path) else 'video'}"
        evaluator = self.evaluators.setdefault(
            title, MaskEvaluator(self.runner.risk_control, self.scale)
        )
        scene = trim_clip(read_first_frames(item, VIDEO_FRAMES))
        is_scored = detect_scored_region(scene)
        height, width = (side * self.scale // 4 for side in scene.shape[1:3])
        for name in self.track_names:
            # The inputs do not depend on which other files and tracks are scored.
            rng = np.random.default_rng([int(item.key, 16), zlib.crc32(name.encode())])
            inputs, ground_truth = TRACKS[name].synthesize_pair(scene, rng)
            for sample in self.runner.run_clip(inputs, resize_clip(ground_truth, width, height)):
                evaluator.add_frame(item.group, name, sample, is_scored)

    def _summarize_by_ood_score(self) -> Table:
        """Return the miss rate in each range of the score, for frames of any status."""
        frames = [frame for evaluator in self.evaluators.values() for frame in evaluator.frames]
        table = {}
        for low, high in pairwise(OOD_SCORE_EDGES):
            if selected := [frame for frame in frames if low < frame.assessment.ood_score <= high]:
                row = summarize_misses(selected, self.runner.risk_control.failure_db)
                table[f"{low:g} to {high:g}"] = {"frames": len(selected)} | row
        return table
