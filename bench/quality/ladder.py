"""Whether a score gets worse down the UnCapsTSR paper's ladder of degradations."""

from collections.abc import Iterable
from itertools import pairwise

import cv2
import numpy as np

from bench.quality.clips import Table
from stages.core.image import RgbImage
from stages.data.clips import read_first_frames
from stages.data.dataset import DatasetItem
from stages.data.degradations import add_noise, downscale_clip
from stages.metrics.mscn import UnscorableImageError
from stages.metrics.niqe import Niqe

DEGRADATION_LEVELS = ("original", "blurred", "reduced", "noisy")
BLUR_SIDE = 5
NOISE_SIGMA = 10


def score_ladder(sources: Iterable[DatasetItem]) -> dict[str, Table]:
    """Return how often each degradation worsens each metric.

    An unscorable image does not count as worse.
    """
    metrics = {name: Niqe.load_shipped(name) for name in ("endoqm", "niqe")}
    rng = np.random.default_rng(0)
    scores_by_metric: dict[str, list[list[float]]] = {name: [] for name in metrics}
    for source in sources:
        (original,) = read_first_frames(source, 1)
        blurred = np.asarray(cv2.GaussianBlur(original, (BLUR_SIDE, BLUR_SIDE), 0), np.uint8)
        reduced = downscale_clip(blurred[None])
        images = (original, blurred, reduced[0], add_noise(reduced, NOISE_SIGMA, rng)[0])
        for name, metric in metrics.items():
            scores_by_metric[name].append([_score_or_nan(metric, image) for image in images])
    rows: Table = {}
    for name, scores in scores_by_metric.items():
        columns = dict(zip(DEGRADATION_LEVELS, np.transpose(scores), strict=True))
        worse = {
            f"{level}_worse_percent": columns[level] > columns[previous]
            for previous, level in pairwise(DEGRADATION_LEVELS)
        }
        worse["all_worse_percent"] = np.all(list(worse.values()), axis=0)
        rows[name] = {
            level: float(np.nanmean(values))
            for level, values in columns.items()
            if not np.isnan(values).all()
        }
        rows[name] |= {key: 100 * float(is_worse.mean()) for key, is_worse in worse.items()}
    return {"ladder": rows}


def _score_or_nan(metric: Niqe, image: RgbImage) -> float:
    try:
        return metric(image)
    except UnscorableImageError:
        return np.nan
