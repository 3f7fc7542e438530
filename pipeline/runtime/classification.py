"""Scoring frames with a user's classifier, without delaying the video output."""

import csv
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from pipeline.chain.builder import build_stages
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import load_classifier
from stages.backends.devices import set_thread_count
from stages.classify.network import Classifier
from stages.core.rendered_frame import RenderedFrame
from stages.media.readers.base import Recording
from stages.media.writers.frame_csv import COLUMNS, SCORE_PREFIX, FrameCsvWriter, encode_csv_header
from stages.utils.csv_writer import format_csv_rows
from stages.utils.files import write_atomic

MAX_NICENESS = 19
MAX_FRAME_AGE_SECONDS = 0.25


def lower_thread_priority() -> None:
    """Limit the calling thread to idle CPU time. Call it only from a dedicated thread."""
    set_thread_count(1)
    if sys.platform == "linux":
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), MAX_NICENESS)


def append_classifier_scores(
    csv_path: Path,
    recording: Recording,
    plan: PipelinePlan,
    models: ModelStore,
    progress: Callable[[int, int], object],
) -> None:
    """Append each frame's scores to its row of `csv_path`, in a second pass over `recording`."""
    classifier = load_classifier(plan, models)
    decode = build_stages(plan, models, ["decode"])[0]
    assert classifier
    _header, *data_rows = csv.reader(csv_path.read_text("utf-8").splitlines())
    rows = {int(row[0]): row[: len(COLUMNS)] for row in data_rows}
    scores: list[float] = []
    for frame_count, frame in enumerate(
        recording.read_frames(min(rows), max(rows), damage=[]), start=1
    ):
        if frame.index not in rows:  # The first pass's decoder dropped it.
            continue
        decode.process(frame)
        is_repeat = scores and rows[frame.index][COLUMNS.index("repeat")] == "1"
        if not is_repeat:
            scores = classifier.compute_scores(frame.source)
        rows[frame.index] += map(str, scores)
        progress(frame_count, len(rows))
    write_atomic(
        csv_path,
        encode_csv_header([*COLUMNS, *_list_score_columns(classifier)])
        + format_csv_rows(rows.values()).encode(),
    )


def create_live_csv_writer(
    path: Path, classifier: Classifier | None, is_recording: Callable[[], bool]
) -> FrameCsvWriter:
    """Return a writer for the thread of a live run's CSV output.

    A frame older than `MAX_FRAME_AGE_SECONDS` gets a row without scores, unless `is_recording()`.
    """
    if classifier is None:
        return FrameCsvWriter(path)
    lower_priority_once = cache(lower_thread_priority)

    def compute_scores(frame: RenderedFrame) -> list[float] | list[str]:
        lower_priority_once()
        if is_recording() or time.perf_counter() - frame.rendered_seconds < MAX_FRAME_AGE_SECONDS:
            return classifier.compute_scores(frame.source)
        return [""] * len(classifier.config.classes)

    return FrameCsvWriter(path, _list_score_columns(classifier), compute_scores)


def _list_score_columns(classifier: Classifier) -> list[str]:
    return [SCORE_PREFIX + name for name in classifier.config.classes]
