"""What the narrow-band view does to colour and contrast, beside white light and a plain tint."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean

import cv2
import numpy as np

from bench.quality.lesions import compute_ring_mask, load_lesion_mask
from stages.core.image import RgbImage
from stages.data.dataset import list_dataset_items, list_split_items
from stages.media.readers.images import is_image, read_image
from stages.metrics.color_difference import compute_ciede2000, srgb_to_lab
from stages.nbi.profile import Profile
from stages.nbi.step import load_dense_lut, simulate_narrow_band
from stages.training.nbi.bands import (
    compute_chroma_distance,
    compute_tissue_mask,
    sample_tissue_colors,
    split_narrow_band_items,
)
from stages.utils.errors import InputError

SAMPLE_COUNT = 500
FINE_SIGMA = 2
GREEN_TINT = np.diag([0.55, 1, 0.75])


def measure_appearance(
    data: list[Path], narrow: Path | None, profile: str | None
) -> dict[str, dict[str, dict[str, float]]]:
    """Return tables of each view's contrast and color, and of the lookup table's error.

    Uses the test split of `data`, and the procedures in `narrow` that a fit holds out.
    """
    sources = [source for directory in data for source in list_split_items(directory, "test")]
    views: dict[str, Callable[[RgbImage], RgbImage]] = {
        "white light": lambda image: image,
        "green tint": lambda image: np.asarray(cv2.transform(image, GREEN_TINT), np.uint8),
        "simulated NBI": partial(simulate_narrow_band, load_dense_lut(profile)),
    }
    scores: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in views}
    for source in (source for source in sources if is_image(source.path)):
        image = read_image(source.path)
        lesion = load_lesion_mask(source, image)
        tissue = compute_tissue_mask(image)
        for name, view in views.items():
            for key, value in _measure_contrasts(
                srgb_to_lab(view(image)), lesion, compute_ring_mask(lesion, image), tissue
            ).items():
                scores[name][key].append(value)
    rows = {
        name: {key: mean(values) for key, values in row.items()} for name, row in scores.items()
    }

    colors = sample_tissue_colors(sources, SAMPLE_COUNT)
    if narrow:
        if not (held_out := split_narrow_band_items(list_dataset_items(narrow))[1]):
            raise InputError(f"{narrow} holds one procedure, so a fit leaves none out to test on")
        real = srgb_to_lab(sample_tissue_colors(held_out, SAMPLE_COUNT))
        for name, view in views.items():
            rows[name]["chroma_distance"] = compute_chroma_distance(
                srgb_to_lab(view(colors[None])[0]), real
            )
    lut_colors = views["simulated NBI"](colors[None])[0]
    exact_colors = Profile.load(profile).render(colors / 255)
    errors = np.quantile(
        compute_ciede2000(srgb_to_lab(lut_colors), srgb_to_lab(exact_colors)), [0.5, 0.99, 1]
    ).tolist()
    table = dict(zip(("p50", "p99", "max"), errors, strict=True))
    return {"view": rows, "CIEDE2000": {"table against the full computation": table}}


def _measure_contrasts(
    colors: np.ndarray, lesion: np.ndarray, ring: np.ndarray, tissue: np.ndarray
) -> dict[str, float]:
    lightness = np.ascontiguousarray(colors[..., 0])
    scores = dict[str, float]()
    if tissue.any():
        fine = np.abs(lightness - cv2.GaussianBlur(lightness, (0, 0), FINE_SIGMA))[tissue].mean()
        scores |= {"fine_lightness": fine, "fine_percent": 100 * fine / lightness[tissue].mean()}
    if ring.any():
        lesion_color = colors[lesion].mean(0)
        ring_color = colors[ring].mean(0)
        scores["lesion_ciede2000"] = float(compute_ciede2000(lesion_color, ring_color))
        scores["lesion_lightness_percent"] = (
            200 * abs(lesion_color[0] - ring_color[0]) / (lesion_color[0] + ring_color[0])
        )
    return {name: float(value) for name, value in scores.items()}
