"""The mask's scores on dark and unevenly lit input."""

from dataclasses import replace

import numpy as np

from bench.quality.clips import Table
from bench.quality.mask_runner import MaskRunner, MaskSample, detect_scored_region
from bench.quality.masks import MaskEvaluator
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from stages.data.clips import Clip, resize_clip
from stages.data.dataset import DatasetItem
from stages.data.degradations import DEGRADATIONS, SHARP_DEGRADATIONS
from stages.data.low_light import DARKENINGS, apply_darkening
from stages.media.readers.images import is_image

DARKENING_NAMES = {"dark": "plain", "uneven": "uneven"}


class DarkMaskEvaluator:
    """Scores the mask on darkened input, with and without compensation for the enhancer.

    Without compensation, the estimate omits the gain, and gets the threshold of `--no-enhance`.
    """

    def __init__(self, plan: PipelinePlan, models: ModelStore) -> None:
        plan.require_error_network()
        self.scale = models.load_sr(plan.sr_model_name).max_scale
        settings = plan.settings.model_copy(update={"scale": self.scale})
        self.runner = MaskRunner(plan.model_copy(update={"settings": settings}), models)
        self.unenhanced_control = replace(self.runner.risk_control, enhanced=False)
        self.evaluators: dict[str, MaskEvaluator] = {}

    def add_clip(self, source: DatasetItem, lit: Clip, rng: np.random.Generator) -> None:
        """Score `lit` after each darkening of `DARKENING_NAMES`, on each sharp track."""
        kind = "stills" if is_image(source.path) else "video"
        is_scored = detect_scored_region(lit)
        height, width = (side * self.scale // 4 for side in lit.shape[1:3])
        for lighting, darkening_name in DARKENING_NAMES.items():
            scaled, unscaled = (
                self.evaluators.setdefault(
                    f"{lighting} {kind}, mask {name} the gain",
                    MaskEvaluator(self.runner.risk_control, self.scale),
                )
                for name in ("with", "without")
            )
            for degradation in SHARP_DEGRADATIONS:
                dark = apply_darkening(lit, DARKENINGS[darkening_name], rng)
                inputs = DEGRADATIONS[degradation](dark, rng)
                for sample in self.runner.run_clip(inputs, resize_clip(dark, width, height)):
                    scaled.add_frame(source.group, degradation, sample, is_scored)
                    unscaled.add_frame(
                        source.group, degradation, self._remove_compensation(sample), is_scored
                    )

    def _remove_compensation(self, sample: MaskSample) -> MaskSample:
        threshold, _ = self.unenhanced_control.select_threshold(self.scale, sample.assessment)
        result = replace(sample.result, blocks=sample.unenhanced_estimate >= threshold)
        return replace(sample, result=result, estimate=sample.unenhanced_estimate)

    def build_tables(self) -> dict[str, Table]:
        columns = ("groups", "miss_percent", "miss_error", "area_percent", "auroc")
        return {
            title: {
                degradation: {name: row[name] for name in columns if name in row}
                for degradation, row in evaluator.summarize_by_degradation().items()
            }
            for title, evaluator in self.evaluators.items()
        }
