"""Fitting the narrow bands, by simulated annealing on CIEDE2000."""

from collections.abc import Callable, Iterable

import numpy as np

from stages.analysis.field_of_view import FieldOfView
from stages.core.image import RgbImage
from stages.data.clips import read_first_frames
from stages.data.dataset import DatasetItem, split_by_group
from stages.metrics.color_difference import compute_ciede2000, srgb_to_lab
from stages.nbi.profile import BAND_CENTERS, Bands, Camera
from stages.utils.errors import InputError
from stages.utils.optional import import_optional

# Endoscopes map 415 nm to green and blue, and 540 nm to red. The longer bands only add a tint.
MAX_GAINS = np.array([[0, 4, 4], [3, 1, 0], [0.5, 0.1, 0.1], [0.1, 0.1, 0.1], [0.1, 0.1, 0.1]])
WIDTH_BOUNDS = (3, 30)
POWER_BOUNDS = (0.4, 0.8)
QUANTILES = np.linspace(0.05, 0.95, 19)
MAX_SHADOW_VALUE = 30  # Of a pixel's brightest channel.
MIN_HIGHLIGHT_VALUE = 240  # Of a pixel's darkest channel.
SAMPLE_COUNT = 3000
MAX_EVALUATIONS = 12_000
LIGHTNESS_FACTOR = 0.85


def compute_tissue_mask(image: RgbImage) -> np.ndarray:
    """Return a boolean mask of the field of view, without shadows and specular highlights."""
    is_well_exposed = (image.max(2) > MAX_SHADOW_VALUE) & (image.min(2) < MIN_HIGHLIGHT_VALUE)
    return is_well_exposed & FieldOfView.from_images([image]).create_mask().view(bool)


def sample_tissue_colors(items: Iterable[DatasetItem], samples_per_item: int) -> np.ndarray:
    """Return (samples, 3) uint8 RGB tissue colors from the first frame of each item."""
    rng = np.random.default_rng(0)
    samples = []
    for item in items:
        (image,) = read_first_frames(item, 1)
        colors = image[compute_tissue_mask(image)]
        if len(colors):
            samples.append(rng.choice(colors, samples_per_item))
    if not samples:
        raise InputError("the footage shows no lit tissue")
    return np.concatenate(samples)


def split_narrow_band_items(
    items: list[DatasetItem],
) -> tuple[list[DatasetItem], list[DatasetItem]]:
    """Split real narrow-band data by procedure into `(fitting items, test items)`."""
    return split_by_group(items, 3)


def compute_chroma_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean distance between the a* and b* quantiles of two sets of CIELAB colors."""
    first_quantiles = np.quantile(first[:, 1:], QUANTILES, axis=0)
    second_quantiles = np.quantile(second[:, 1:], QUANTILES, axis=0)
    return float(np.linalg.norm(first_quantiles - second_quantiles, axis=1).mean())


def fit_to_chart(camera: Camera, white: np.ndarray, narrow: np.ndarray) -> tuple[Bands, float]:
    """Return bands that reproduce a chart under narrow-band light, and their mean CIEDE2000.

    Args:
        white: The patches under white light, as (24, 3) RGB from 0 to 1.
        narrow: The same patches under real narrow-band light.
    """
    target = srgb_to_lab(narrow)
    return _anneal_bands(
        camera, white, lambda rendered: compute_ciede2000(srgb_to_lab(rendered), target).mean()
    )


def fit_to_tissue(camera: Camera, white: np.ndarray, narrow: np.ndarray) -> tuple[Bands, float]:
    """Return bands that match color distributions and keep highlights white, and their loss.

    Args:
        white: Tissue colors under white light, as (samples, 3) uint8 RGB.
        narrow: Colors of unrelated tissue under real narrow-band light.
    """
    white = np.random.default_rng(0).choice(white, SAMPLE_COUNT) / 255
    target = np.quantile(srgb_to_lab(narrow), QUANTILES, axis=0)
    # Lightness depends on the endoscope's exposure, so it is not taken from `narrow`.
    lightness = np.median(srgb_to_lab(white)[:, 0]) * LIGHTNESS_FACTOR

    def compute_loss(rendered: np.ndarray) -> float:
        colors = srgb_to_lab(rendered)
        quantiles = np.quantile(colors[1:], QUANTILES, axis=0)
        target[:, 0] = quantiles[:, 0] + lightness - quantiles[len(QUANTILES) // 2, 0]
        highlight_error = compute_ciede2000(colors[0], np.array([100, 0, 0]))
        return compute_ciede2000(quantiles, target).mean() + highlight_error / 5

    return _anneal_bands(camera, np.vstack([np.ones(3), white]), compute_loss)


def _anneal_bands(
    camera: Camera, rgb: np.ndarray, compute_loss: Callable[[np.ndarray], float]
) -> tuple[Bands, float]:
    components = camera.compute_components(rgb)
    is_free = MAX_GAINS > 0

    def unpack_bands(parameters: np.ndarray) -> Bands:
        gains = np.zeros(MAX_GAINS.shape)
        power, widths, gains[is_free] = np.split(parameters, [1, 1 + len(BAND_CENTERS)])
        return Bands(widths, gains, power)

    gain_bounds = [(0, max_gain) for max_gain in MAX_GAINS[is_free]]
    bounds = [POWER_BOUNDS, *len(BAND_CENTERS) * [WIDTH_BOUNDS], *gain_bounds]
    result = import_optional("scipy.optimize", "train").dual_annealing(
        lambda parameters: compute_loss(unpack_bands(parameters).render_bands(camera, components)),
        bounds,
        maxfun=MAX_EVALUATIONS,
        rng=0,
        minimizer_kwargs={
            "method": "Powell",
            "bounds": bounds,
            "options": {"maxfev": MAX_EVALUATIONS // 4},
        },
    )
    return unpack_bands(result.x), float(result.fun)
