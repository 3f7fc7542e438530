"""The effect of enhancement on blood's color, contrast and segmentation."""

from collections import defaultdict
from pathlib import Path
from statistics import mean

import cv2
import numpy as np
from numpy.typing import NDArray

from bench.quality.clips import Table
from bench.quality.lesions import compute_ring_mask, load_lesion_mask
from bench.quality.segmenter import Segmenter
from stages.core.image import RgbImage
from stages.data.dataset import DatasetItem, list_dataset_items
from stages.media.readers.images import is_image, read_image

LABELS = ("bleeding", "nonbleeding")  # compared without non-alphabetic characters


class BleedingEvaluator:
    """Scores images that have one of `LABELS`. The segmenter is trained on the train split."""

    def __init__(self, directories: list[Path]) -> None:
        items = (source for directory in directories for source in list_dataset_items(directory))
        labeled = [
            (read_image(item.path), item)
            for item in items
            if item.split == "train" and _has_blood_annotation(item)
        ]
        examples = [(image, load_lesion_mask(source, image)) for image, source in labeled]
        self.segmenter = Segmenter(examples) if any(mask.any() for _, mask in examples) else None
        self.colors: dict[str, list[dict[str, float]]] = defaultdict(list)
        self.counts: dict[tuple[str, str], NDArray[np.int64]] = defaultdict(
            lambda: np.zeros(2, int)
        )

    def add_image(
        self, source: DatasetItem, darkening: str, dark: RgbImage, enhanced: RgbImage, lit: RgbImage
    ) -> None:
        if not _has_blood_annotation(source):
            return
        blood = load_lesion_mask(source, lit)
        if change := measure_color_change(enhanced, lit, blood):
            self.colors[darkening].append(change)
        if self.segmenter is None:
            return
        for name, image in {"input": dark, "enhanced": enhanced}.items():
            prediction = self.segmenter(image)
            self.counts[darkening, name] += [(prediction & blood).sum(), (prediction ^ blood).sum()]

    def build_tables(self) -> dict[str, Table]:
        colors = {
            darkening: {name: mean(row[name] for row in rows) for name in rows[0]}
            for darkening, rows in self.colors.items()
        }
        scores: Table = defaultdict(dict)
        for (darkening, name), (true_positives, errors) in self.counts.items():
            scores[darkening][f"{name}_f1"] = float(
                2 * true_positives / max(1, 2 * true_positives + errors)
            )
            scores[darkening][f"{name}_iou"] = float(
                true_positives / max(1, true_positives + errors)
            )
        for row in scores.values():
            if (f1_loss := scores["lit"]["input_f1"] - row["input_f1"]) > 0:
                row["recovered_percent"] = 100 * (row["enhanced_f1"] - row["input_f1"]) / f1_loss
        return {"blood": colors, "bleeding segmenter": scores}


def measure_color_change(
    enhanced: RgbImage, lit: RgbImage, blood: NDArray[np.bool_]
) -> dict[str, float]:
    """Return the change in the blood's mean hue, and in its CIELAB distance from nearby tissue.

    The result is empty if no tissue surrounds the mask `blood`.
    """
    ring = compute_ring_mask(blood, lit)
    if not ring.any():
        return {}
    means = np.array(
        [[image[part].mean(0) / 255 for image in (enhanced, lit)] for part in (blood, ring)], "f4"
    )
    blood_lab, ring_lab = cv2.cvtColor(means, cv2.COLOR_RGB2Lab)
    hues = {
        "hsv_hue_degrees": cv2.cvtColor(means, cv2.COLOR_RGB2HSV)[0, :, 0],
        "lab_hue_degrees": np.degrees(np.arctan2(blood_lab[:, 2], blood_lab[:, 1])),
    }
    enhanced_contrast, lit_contrast = np.linalg.norm(blood_lab - ring_lab, axis=1) + 1e-3
    hue_shifts = {name: abs(float(a - b + 180) % 360 - 180) for name, (a, b) in hues.items()}
    return hue_shifts | {"contrast_percent": 100 * float(enhanced_contrast / lit_contrast)}


def _has_blood_annotation(source: DatasetItem) -> bool:
    """Return whether `source` is a bleeding image with a mask, or a non-bleeding image."""
    label = "".join(filter(str.isalpha, source.label))
    has_mask = label == LABELS[0] and source.mask is not None
    return is_image(source.path) and (has_mask or label == LABELS[1])
