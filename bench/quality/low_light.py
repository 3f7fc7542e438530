"""The enhancer's scores: image quality, blood, flicker and the mask."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import mean

import numpy as np

from bench.quality.bleeding import BleedingEvaluator
from bench.quality.clips import VIDEO_FRAMES, Table, render_clip
from bench.quality.dark_masks import DarkMaskEvaluator
from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import create_plan
from pipeline.chain.resolver import resolve_plan
from pipeline.config.settings import Settings
from stages.core.image import RgbImage
from stages.data.clips import Clip, read_first_frames, trim_clip
from stages.data.dataset import DatasetItem
from stages.data.low_light import DARKENINGS, apply_darkening
from stages.metrics.lpips import Lpips
from stages.metrics.luma import ssim
from stages.metrics.psnr import psnr
from stages.utils.errors import InputError

log = logging.getLogger("endostream")


class LowLightEvaluator:
    """Darkens each source, enhances it at its own size, and compares it with the original."""

    def __init__(
        self, settings: Settings, models: ModelStore, directories: list[Path], lpips: Path | None
    ) -> None:
        overrides = {
            "enhance": True,
            "overlay": False,
            "crop": None,
            "stills": False,
            "nbi": False,
            "side_by_side": False,
        }
        # The calibration may select another enhancer, which every table must then describe.
        settings = create_plan(
            settings.model_copy(update=overrides), models, masking=False
        ).settings
        self.models = models
        enhancer_settings = settings.model_copy(update={"sr": False, "scale": "auto"})
        self.plan = resolve_plan(enhancer_settings, models)
        self.lpips = Lpips(lpips, self.plan.backend.device) if lpips else None
        self.bleeding = BleedingEvaluator(directories)
        self.masks: DarkMaskEvaluator | None = None
        mask_settings = settings.model_copy(update={"scale": "auto"})
        try:
            self.masks = DarkMaskEvaluator(resolve_plan(mask_settings, models), models)
        except InputError as error:
            log.warning("The mask is not scored: %s.", error)
        self.image_scores: dict[str, list[dict[str, float]]] = defaultdict(list)
        self.flicker: Table = defaultdict(dict)

    def score_items(self, sources: Iterable[DatasetItem]) -> dict[str, Table]:
        rng = np.random.default_rng(0)
        mask_rng = np.random.default_rng(1)
        for source in sources:
            lit = read_first_frames(source, VIDEO_FRAMES)
            video = f"video {len(self.flicker) + 1}"
            for darkening_name, darkening in DARKENINGS.items():
                dark = apply_darkening(lit, darkening, rng)
                enhanced = np.stack(render_clip(self.plan, self.models, dark))
                row = ", ".join(filter(None, [source.set, darkening_name]))
                self.image_scores[row].append(
                    self._score_image(dark[0], enhanced[0], lit[0], darkening_name)
                )
                self.bleeding.add_image(source, darkening_name, dark[0], enhanced[0], lit[0])
                if len(lit) > 1 and (lit_flicker := _measure_flicker(lit)):
                    self.flicker[video][darkening_name] = _measure_flicker(enhanced) / lit_flicker
            if self.masks:
                self.masks.add_clip(source, trim_clip(lit), mask_rng)

        image_scores = {
            row: {name: mean(score[name] for score in scores) for name in scores[0]}
            | {"worst_db": min(score["db"] for score in scores)}
            for row, scores in self.image_scores.items()
        }
        tables = {"low light": image_scores, "flicker, over the truth's": self.flicker}
        tables |= self.bleeding.build_tables() | (self.masks.build_tables() if self.masks else {})
        return {title: table for title, table in tables.items() if table}

    def _score_image(
        self, dark: RgbImage, enhanced: RgbImage, lit: RgbImage, darkening_name: str
    ) -> dict[str, float]:
        scores = {
            "input_db": psnr(dark, lit),
            "db": psnr(enhanced, lit),
            "ssim": ssim(enhanced, lit),
        }
        if self.lpips and darkening_name in ("plain", "noisy"):
            scores["lpips"] = self.lpips(enhanced, lit)
        return scores


def _measure_flicker(clip: Clip) -> float:
    """Return the mean absolute change in mean brightness between consecutive frames."""
    return float(np.abs(np.diff(clip.mean((1, 2, 3)))).mean())
