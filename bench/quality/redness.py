"""How well `redness` ranks frames labeled as bleeding over those labeled as not."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from bench.quality.bleeding import LABELS
from bench.quality.clips import Table
from stages.data.dataset import list_dataset_items
from stages.media.readers.images import is_image, read_image
from stages.media.redness import compute_redness
from stages.utils.errors import InputError


def measure_redness(directory: Path) -> dict[str, Table]:
    """Return the AUROC, and each label's count and median, for each split of a dataset.

    Raises:
        InputError: No split has both bleeding and non-bleeding images.
    """
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for item in list_dataset_items(directory):
        label = "".join(filter(str.isalpha, item.label))
        if label in LABELS and is_image(item.path):
            scores[item.split or "all"][label].append(compute_redness(read_image(item.path)))
    rows: Table = {}
    for split, scores_by_label in scores.items():
        if len(scores_by_label) == len(LABELS):
            row = {"auroc": compute_auroc(*(scores_by_label[label] for label in LABELS))}
            for label in LABELS:
                row[label] = len(scores_by_label[label])
                row[f"{label}_median"] = float(np.median(scores_by_label[label]))
            rows[split] = row
    if not rows:
        raise InputError(f"{directory} has no split with images labelled bleeding and non-bleeding")
    return {"redness": rows}


def compute_auroc(positives: list[float], negatives: list[float]) -> float:
    """Return the probability that a positive outranks a negative. A tie counts as half."""
    ranked = np.sort(negatives)
    below_counts = np.searchsorted(ranked, positives, "left")
    not_above_counts = np.searchsorted(ranked, positives, "right")
    return float((below_counts + not_above_counts).mean() / (2 * len(negatives)))
