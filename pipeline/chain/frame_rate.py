"""A quick estimate of the frame rate that a plan reaches on this machine."""

import time

import numpy as np

from pipeline.chain.builder import build_stages
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.config.stage_registry import FILTER_STAGES, NETWORK_STAGES
from stages.core.frame import Frame
from stages.core.image import RgbImage
from stages.core.stage import run_stages

MAX_TRUNK_POSITIONS = 60_000  # A larger frame is timed on a band of rows.
TIMED_FRAME_COUNT = 2
# The ratio of a whole frame's time, with decoding and encoding, to that of the timed stages.
OVERHEAD_FACTOR = 1.15


def estimate_frame_rate(plan: PipelinePlan, models: ModelStore, image: RgbImage) -> float:
    """Return the frames per second of `plan`, which has sr, on frames like `image`."""
    # A plug-in stage must see only the run's frames, and never a region that is to be blanked.
    plan = plan.model_copy(update={"settings": plan.settings.model_copy(update={"stage": None})})
    stages = build_stages(plan, models, (*NETWORK_STAGES, *FILTER_STAGES, "draw"))
    height, width, _ = image.shape
    max_pixels = MAX_TRUNK_POSITIONS * models.load_sr(plan.sr_model_name).stride ** 2
    row_count = min(height, max(1, max_pixels // width))
    top = (height - row_count) // 2
    band = np.ascontiguousarray(image[top : top + row_count])
    durations = []
    for index in range(1 + TIMED_FRAME_COUNT):
        start = time.perf_counter()
        run_stages(stages, Frame(index, 0, band))
        durations.append(time.perf_counter() - start)
    # The first frame includes warm-up, and lacks the recurrent state's cost.
    return row_count / height / (OVERHEAD_FACTOR * min(durations[1:]))
