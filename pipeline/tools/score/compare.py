"""Comparison of recordings' scores: confidence intervals, and the tests of the UnCapsTSR paper."""

import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

from pipeline.tools.plots import open_figure
from pipeline.tools.score.measure import RecordingScores
from stages.data.manifest import read_index
from stages.media.readers.images import list_images, parse_video_name
from stages.utils.errors import InputError
from stages.utils.optional import import_optional

CONFIDENCE_LEVEL = 0.95

Samples = dict[str, np.ndarray]
"""The independent values of one metric, by recording name."""
Comparison = dict[str, dict[str, float]]
"""Statistics, by row name and then by statistic name."""


def find_procedure_names(directory: Path, use_index: bool) -> list[str] | None:
    """Return the procedure of each image in `directory`, or None if they are unknown.

    With `use_index`, the nearest index.csv in or above `directory` takes precedence. Otherwise
    the procedures come from file names of the form `<video>_<frame>`.

    Raises:
        InputError: `use_index` is set and the procedure of an image is unknown.
    """
    images = list_images(directory)
    if use_index and (index_path := _find_index_file(directory)):
        group_by_path = {row.path.resolve(): row.group for row in read_index(index_path)}
        if missing_images := [image for image in images if image.resolve() not in group_by_path]:
            raise InputError(f"{index_path} gives no group for {missing_images[0]}")
        return [group_by_path[image.resolve()] for image in images]
    names = list(map(parse_video_name, images))
    if all(names) and len(set(names)) > 1:
        return names
    if use_index:
        raise InputError(
            f"{directory} has no index.csv in or above it, nor names like <video>_1.jpg"
        )
    return None


def _find_index_file(directory: Path) -> Path | None:
    candidates = (parent / "index.csv" for parent in (directory, *directory.resolve().parents))
    return next(filter(Path.is_file, candidates), None)


def collect_samples(scores: RecordingScores, metric: str, groups: list[str] | None) -> np.ndarray:
    """Return the mean of `metric` for each group, or each frame's score if `groups` is None.

    Missing scores are omitted, and so are groups without any score.
    """
    values = scores.values[metric]
    if groups and len(groups) != len(values):
        raise InputError(f"{scores.name} has {len(values)} frames, but --groups has {len(groups)}")
    values_by_group: dict[object, list[float]] = defaultdict(list)
    for group, value in zip(groups or range(len(values)), values, strict=True):
        group_values = values_by_group[group]
        if not np.isnan(value):
            group_values.append(value)
    return np.array(
        [np.mean(group_values) for group_values in values_by_group.values() if group_values]
    )


def compare_samples(samples: Samples) -> Comparison:
    """Return a row of statistics for each recording, and an `ANOVA` row over all of them.

    The z and Kolmogorov-Smirnov tests are against the first recording. Statistics that are not
    finite are omitted.
    """
    stats = import_optional("scipy.stats", "bench")
    baseline = next(iter(samples.values()))
    rows = {}
    with warnings.catch_warnings(action="ignore"):  # Constant samples warn, and give NaN.
        for name, values in samples.items():
            low, high = stats.ttest_1samp(values, 0).confidence_interval(CONFIDENCE_LEVEL)
            rows[name] = {"n": len(values), "mean": values.mean(), "low": low, "high": high}
            if values is not baseline:
                z_score = stats.ttest_ind(values, baseline, equal_var=False).statistic
                ks_distance, ks_p_value = stats.ks_2samp(values, baseline)
                rows[name] |= {
                    "z": z_score,
                    "z_p": 2 * stats.norm.sf(abs(z_score)),
                    "ks": ks_distance,
                    "ks_p": ks_p_value,
                }
        rows["ANOVA"] = dict(zip(("f", "f_p"), stats.f_oneway(*samples.values()), strict=True))
    return {
        name: {key: float(value) for key, value in row.items() if np.isfinite(value)}
        for name, row in rows.items()
    }


def write_box_plot(samples_by_metric: dict[str, Samples], path: Path) -> None:
    """Write a figure with one panel for each metric and one box for each recording."""
    names = list(next(iter(samples_by_metric.values())))
    size_inches = (3 + 2.2 * len(samples_by_metric), 1 + 0.5 * len(names))
    with open_figure(path, size_inches) as figure:
        panels = figure.subplots(1, len(samples_by_metric), sharey=True, squeeze=False)[0]
        for axes, (metric, samples) in zip(panels, samples_by_metric.items(), strict=True):
            axes.boxplot(list(samples.values()), orientation="horizontal")
            axes.set_title(metric)
        panels[0].set_yticks(range(1, len(names) + 1), names)
        panels[0].invert_yaxis()
