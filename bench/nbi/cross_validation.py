"""The SAVE paper's study: one classifier on white light, and one on the simulated view."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.quality.clips import Table
from stages.backends.devices import find_device
from stages.data.labels import list_labeled_images
from stages.nbi.profile import Profile
from stages.training.tasks.classifier import ClassifierRecipe, ClassifierTask
from stages.training.trainer import Trainer
from stages.utils.config import read_toml
from stages.utils.errors import InputError
from stages.utils.optional import import_optional

RESAMPLE_COUNT = 500
IMAGING_MODES = ("white light", "SAVE")


class CrossValidation:
    """Cross-validates classifiers by procedure, ignoring the splits in `data`."""

    def __init__(self, data: Path, folds: int, profile: Profile, device: torch.device) -> None:
        self.data = data
        self.profile = profile
        self.device = device
        self.items = list_labeled_images(data)
        self.classes, self.labels = np.unique(
            [item.label for item in self.items], return_inverse=True
        )
        names, groups = np.unique([item.group for item in self.items], return_inverse=True)
        for class_index, name in enumerate(self.classes.tolist()):
            if (count := len(set(groups[self.labels == class_index]))) < folds:
                raise InputError(
                    f"{folds} folds need as many procedures of {name!r}, which has {count}"
                )
        self.metrics = import_optional("sklearn.metrics", "train")
        splitter = import_optional("sklearn.model_selection", "train").StratifiedGroupKFold
        self.folds = [
            test
            for _, test in splitter(folds, shuffle=True, random_state=0).split(
                groups, self.labels, groups
            )
        ]
        group_counts = np.random.default_rng(0).multinomial(
            len(names), np.ones(len(names)) / len(names), RESAMPLE_COUNT
        )
        self.weights = group_counts[:, groups]
        """Each image's weight in each bootstrap resample of the procedures: (resamples, images)."""

    def evaluate_recipe(
        self, name: str, recipe: ClassifierRecipe, on_fold: Callable[[], object]
    ) -> dict[str, Table]:
        tables: dict[str, Table] = {}
        statistics = {}
        for imaging_mode, profile in zip(IMAGING_MODES, (None, self.profile), strict=True):
            scores = self._predict_held_out(recipe, profile, on_fold)
            weightings = [np.ones(len(scores)), *self.weights]
            statistics[imaging_mode] = [
                self._compute_statistics(scores, weights) for weights in weightings
            ]
            counts = self.metrics.confusion_matrix(self.labels, scores.argmax(1)).tolist()
            tables[f"{name}, {imaging_mode}: true class by found"] = {
                str(true_class): dict(zip(map(str, self.classes), row, strict=True))
                for true_class, row in zip(self.classes, counts, strict=True)
            }
        statistics["gain"] = [
            {key: narrow[key] - white[key] for key in white}
            for white, narrow in zip(*statistics.values(), strict=True)
        ]
        rows: Table = {key: {} for key in statistics["gain"][0]}
        for column, (point_estimate, *resampled) in statistics.items():
            for key, row in rows.items():
                low, high = np.quantile(
                    [sample[key] for sample in resampled], [0.025, 0.975]
                ).tolist()
                row |= {
                    column: point_estimate[key],
                    f"{column[:5]} low": low,
                    f"{column[:5]} high": high,
                }
        return {f"{name}, %": rows} | tables

    def _predict_held_out(
        self, recipe: ClassifierRecipe, profile: Profile | None, on_fold: Callable[[], object]
    ) -> np.ndarray:
        scores = np.zeros((len(self.items), len(self.classes)))
        cache = dict[Path, Tensor]()
        for fold in self.folds:
            held_out_indices = set(fold.tolist())
            items = [
                replace(item, split="val" if index in held_out_indices else "train")
                for index, item in enumerate(self.items)
            ]
            trainer = Trainer(
                task := ClassifierTask(recipe, self.data, self.device, items, profile, cache)
            )
            task.load_data(np.random.default_rng(recipe.seed))
            for step in range(1, recipe.steps + 1):
                trainer.step(step)
            scores[fold] = task.predict_probabilities(task.held_out).cpu().numpy()
            on_fold()
        return scores

    def _compute_statistics(self, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
        predictions = scores.argmax(1)
        class_indices = np.arange(len(self.classes))
        class_metrics = self.metrics.precision_recall_fscore_support(
            self.labels,
            predictions,
            labels=class_indices,
            average=None,
            sample_weight=weights,
            zero_division=0,
        )
        precisions = [
            self.metrics.average_precision_score(
                self.labels == index, scores[:, index], sample_weight=weights
            )
            for index in class_indices
            if weights[self.labels == index].any()
        ]
        statistics = {
            "accuracy": np.average(predictions == self.labels, weights=weights),
            "mAP": np.mean(precisions),
        }
        for class_index, name in enumerate(self.classes):
            statistics |= {
                f"{name} {kind}": class_metrics[index][class_index]
                for index, kind in enumerate(("precision", "recall", "F1"))
            }
        return {name: 100 * float(value) for name, value in statistics.items()}


def compare_classifiers(
    data: Path,
    recipe_names: list[str],
    fold_count: int,
    profile_path: str | None,
    device_name: str,
    progress: Callable[[int, int], object],
) -> dict[str, Table]:
    """Cross-validate each recipe, and return its tables.

    `progress` receives the numbers of completed and of total folds.
    """
    recipes = {
        name: ClassifierRecipe.parse(read_toml(name, "train", "classifier-"), name)
        for name in recipe_names
    }
    profile = Profile.load(profile_path)
    cross_validation = CrossValidation(data, fold_count, profile, find_device(device_name))
    fold_numbers = itertools.count(1)
    total_folds = fold_count * len(IMAGING_MODES) * len(recipes)
    tables: dict[str, Table] = {}
    for name, recipe in recipes.items():
        tables |= cross_validation.evaluate_recipe(
            name, recipe, lambda: progress(next(fold_numbers), total_folds)
        )
    return tables
