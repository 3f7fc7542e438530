"""The first pass: each frame's color, redness and change, without any network."""

import os
from collections.abc import Sequence
from enum import IntEnum
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from pipeline.config.view_choices import ViewChoices
from pipeline.review.bands import Band
from pipeline.review.frame_pass import FrameAnalyzer, FramePass, FrameState, PassSpec
from pipeline.review.pass_cache import PassCache
from pipeline.review.study import Study
from stages.analysis.change import ChangeDetector
from stages.core.frame import Frame
from stages.core.image import RgbImage
from stages.media.redness import compute_redness

CACHE_NAME = "first pass 1"
"""Raise the number whenever a column's definition changes."""
MAX_THREAD_COUNT = 4
COLOR_SAMPLE_SIDE = 32
UNREADABLE_COLOR = -1
COLOR_DESCRIPTION = "The mean colour of the tissue. Frames that cannot be read are grey."
REDNESS_DESCRIPTION = (
    "(R - G) / (R + G + 64) in the reddest 1% of the source, less half its median. It is a colour "
    "measure and no diagnosis: healthy tissue can be red, and a lesion need not be."
)
CHANGE_DESCRIPTION = "The mean difference from the previous frame, in levels from 0 to 255."


class Column(IntEnum):
    COLOR = 0
    REDNESS = 1
    CHANGE = 2
    SIMILAR = 3
    SECONDS = 4


class FirstPass(FramePass):
    """The source of the bands that every study has."""

    def __init__(self, study: Study, cache: PassCache | None = None) -> None:
        core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        spec = PassSpec(
            name=CACHE_NAME,
            column_count=len(Column),
            create_analyzer=partial(_create_analyzer, study.plan.create_fov_mask()),
            thread_count=min(MAX_THREAD_COUNT, core_count or os.cpu_count() or 1),
            difference_columns=[Column.CHANGE],
            is_approximate=True,
        )
        super().__init__(study, spec, cache)

    def list_bands(self, choices: ViewChoices) -> list[Band]:
        create_band = partial(
            Band, progress=self.progress, revision=str(self.revision), error=self.error
        )
        return [
            create_band(
                key="color",
                label="Colour",
                description=COLOR_DESCRIPTION,
                kind="color",
                get_values=self._get_colors,
            ),
            create_band(
                key="redness",
                label="Redness",
                description=REDNESS_DESCRIPTION,
                get_values=lambda: self.values[:, Column.REDNESS],
            ),
            create_band(
                key="change",
                label="Change",
                description=CHANGE_DESCRIPTION,
                get_values=lambda: self.values[:, Column.CHANGE],
            ),
            create_band(
                key="similar",
                label="Similar",
                description="1 for a frame that playback may skip.",
                kind="hidden",
                get_values=lambda: self.values[:, Column.SIMILAR],
            ),
            create_band(
                key="seconds",
                label="Timestamp",
                description="The frame's timestamp, in seconds.",
                kind="hidden",
                get_values=lambda: self.values[:, Column.SECONDS],
            ),
        ]

    def _get_colors(self) -> NDArray[np.float32]:
        is_unreadable = self.states == FrameState.UNREADABLE
        return np.where(is_unreadable, np.float32(UNREADABLE_COLOR), self.values[:, Column.COLOR])


def _create_analyzer(fov_mask: RgbImage | None) -> FrameAnalyzer:
    detector = ChangeDetector()
    sampled_mask = None if fov_mask is None else _sample_pixels(fov_mask)

    def analyze_frame(frame: Frame) -> Sequence[float]:
        image = frame.source
        has_mask = fov_mask is not None and fov_mask.shape == image.shape[:2]
        means = cv2.mean(_sample_pixels(image), sampled_mask if has_mask else None)
        color = int.from_bytes(bytes(round(mean) for mean in means[:3]))
        difference, is_similar = detector.measure_change(image)
        change = np.nan if difference is None else difference
        return color, compute_redness(image), change, float(is_similar), frame.pts_seconds

    return analyze_frame


def _sample_pixels(image: RgbImage) -> RgbImage:
    size = (COLOR_SAMPLE_SIDE, COLOR_SAMPLE_SIDE)
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)
