"""The viewer's branch: the stages after trust, run for one page's choices outside the pipeline."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pipeline.chain.factories import display, enhance
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import find_enhancement_error, load_risk_control
from pipeline.config.view_choices import PictureChoices
from stages.core.frame import Frame, FrameTensors, OutsideReason, Status, TrustState
from stages.core.image import RgbImage, as_tensor
from stages.core.step import StepOutputs, Tensors, run_steps
from stages.core.view import MaskLevel, Ranks, View, ViewInfo, rank_blocks
from stages.display.border import BorderDetector
from stages.display.step import warm_up_kernels
from stages.draw.renderer import draw_fallback, resolve_status
from stages.draw.step import Draw
from stages.nbi.step import NarrowBand, load_dense_lut
from stages.plugin import PluginStage
from stages.trust.calibration import Assessment
from stages.utils.errors import InputError

# A page offers these values, and the run's own.
ALPHAS = (0.02, 0.05, 0.1, 0.2)
FAILURE_LEVELS_DB = (20, 22, 24, 26, 28, 30)


def retain_frame(frame: Frame, previous: Frame | None) -> Frame:
    """Return a copy of `frame` for `ViewBranch`, which shares only the tensors that it needs.

    Args:
        frame: It has passed at least the enhance stage of a plan with a `view_key`.
        previous: The result for the preceding frame, whose tensors a repeat gets.
    """
    if frame.repeat and previous:
        return replace(frame, scale=previous.scale, tensors=previous.tensors, trust=previous.trust)
    tensors = replace(frame.tensors, source_bytes=None, features=None, block_mask=None)
    if tensors.image is None:
        tensors = replace(tensors, pixels=None, log_error=None)
    return replace(frame, tensors=tensors)


class ViewBranch:
    """Computes views of the results of `retain_frame`. It is not thread-safe.

    A frame carries the state that its pixels depend on, so views may be computed in any order and
    for any choices without resetting any state.
    """

    def __init__(self, plan: PipelinePlan, models: ModelStore) -> None:
        self.plan = plan
        self.device = plan.backend.device
        self.enhancement_error = find_enhancement_error(plan, models)
        self._enhance = None
        if not self.enhancement_error:
            self._enhance = enhance.create_step(plan, models).to(self.device)
        self._risk_control = load_risk_control(plan, models)
        self._run_picture = PictureChoices.from_settings(plan.settings)
        self._hull = BorderDetector().create_empty_hull()

    def warm_up(self) -> None:
        """Load what any choice needs, so that its first use does not stall a live picture."""
        if self.device.type == "cpu":
            warm_up_kernels()
        with suppress(InputError):  # A page that selects NBI gets the error.
            load_dense_lut(self.plan.settings.nbi_profile)

    @torch.inference_mode()
    def render_view(self, frame: Frame, picture: PictureChoices) -> View:
        """Return the view of `frame` for `picture`.

        Raises:
            InputError: The NBI profile is invalid, or the plug-in stage's result is.
        """
        is_run_result = picture == self._run_picture and frame.tensors.image is not None
        branched = frame if is_run_result else self._run_stages(frame, picture)
        ranks, levels = self._rank_blocks(branched, picture)
        mean_gain = branched.tensors.mean_gain
        info = ViewInfo(
            levels=levels,
            gain=1.0 if mean_gain is None else mean_gain.item(),
            nbi_applied=picture.nbi and not frame.trust.fallback,
            fallback=frame.trust.fallback,
            enhancement_error=self.enhancement_error,
        )
        return View(info, self._draw_image(branched), ranks)

    @torch.inference_mode()
    def compute_masked_fractions(
        self, frame: Frame, picture: PictureChoices
    ) -> dict[tuple[float, float], float]:
        """Return the masked fraction of the field of view for each (alpha, failure level)."""
        ranks, levels = self._rank_blocks(self._run_stages(frame, picture), picture)
        if ranks is None:
            return {}
        counts = np.bincount(ranks.ravel())
        fov_count = max(1, int(counts[1:].sum()))
        return {
            (level.alpha, level.failure_db): int(counts[level.min_rank :].sum()) / fov_count
            for level in levels
        }

    @cached_property
    def _plugin(self) -> PluginStage | None:
        """A second instance, so that a plug-in's state in the run sees only the run's frames."""
        path = self.plan.settings.stage
        return PluginStage(Path(path), self.device) if path else None

    @cached_property
    def _narrow_band(self) -> NarrowBand:
        return NarrowBand(load_dense_lut(self.plan.settings.nbi_profile)).to(self.device)

    def _is_enhanced(self, picture: PictureChoices) -> bool:
        return picture.enhance and not self.enhancement_error

    def _run_stages(self, frame: Frame, picture: PictureChoices) -> Frame:
        """Return a new frame with the `pixels`, `log_error` and `mean_gain` for `picture`."""
        if frame.trust.fallback:
            return frame
        retained = frame.tensors
        source_bytes = as_tensor(frame.source) if retained.branch_pixels is None else None
        inputs = {
            "source_bytes": source_bytes,
            "pixels": retained.branch_pixels,
            "log_error": retained.branch_log_error,
        }
        tensors = self._merge_tensors({}, inputs)
        if self._enhance and picture.enhance:
            assert retained.branch_exposure is not None
            state = retained.branch_exposure.to(self.device)
            tensors = self._merge_tensors(tensors, self._enhance.apply_state(state, **tensors))
        if picture.shadow_lift or picture.sharpen:
            tensors = self._adjust_display(frame, picture, tensors)
        if picture.nbi:
            tensors = run_steps([(self._narrow_band, self._narrow_band)], tensors, lambda: None)
        branched = replace(
            frame,
            repeat=False,
            tensors=FrameTensors(fov_mask=retained.fov_mask, **tensors),
            trust=replace(frame.trust),
        )
        if self._plugin:
            self._plugin.process(branched)
        return branched

    def _merge_tensors(self, tensors: Tensors, outputs: StepOutputs) -> Tensors:
        items = (tensors | outputs).items()
        return {key: tensor.to(self.device) for key, tensor in items if tensor is not None}

    def _adjust_display(self, frame: Frame, picture: PictureChoices, tensors: Tensors) -> Tensors:
        step = display.create_step(self.plan, picture.shadow_lift, picture.sharpen).to(self.device)
        retained = frame.tensors
        if retained.branch_hull is None:
            is_first = frame.reset or not self.plan.source.is_live
            retained.branch_hull = (
                step.border_detector.create_empty_hull() if is_first else self._hull
            )
        tensors = self._merge_tensors(tensors, {"display_hull": retained.branch_hull})
        tensors = run_steps([(step, step)], tensors, lambda: None)
        self._hull = tensors.pop("display_hull")
        return tensors

    def _draw_image(self, frame: Frame) -> RgbImage:
        image: Tensor | None = frame.tensors.image
        if frame.trust.fallback:
            image = draw_fallback(frame, overlay=False).image
        elif image is None or image.ndim != 3 or self.plan.settings.overlay:
            image = Draw(overlay=False)(frame.tensors.pixels).get("image")
        return frame.source if image is None else image.cpu().numpy()

    def _rank_blocks(
        self, frame: Frame, picture: PictureChoices
    ) -> tuple[Ranks | None, tuple[MaskLevel, ...]]:
        thresholds = self._select_thresholds(frame, picture)
        if not thresholds:
            return None, ()
        tensors = frame.tensors
        assert tensors.fov_mask is not None
        if tensors.log_error is None:  # A fallback is entirely masked.
            log_error = np.full(frame.source.shape[:2], np.nan, np.float32)
        else:
            log_error = tensors.log_error[0, 0].float().cpu().numpy()
        values = [threshold for threshold, _ in thresholds.values()]
        ranks, min_ranks = rank_blocks(log_error, tensors.fov_mask.cpu().numpy(), values)
        levels = []
        for ((alpha, failure_db), (_, reason)), min_rank in zip(
            thresholds.items(), min_ranks, strict=True
        ):
            status, reason = self._resolve_status(frame, picture, reason)
            levels.append(
                MaskLevel(
                    alpha=alpha,
                    failure_db=failure_db,
                    min_rank=min_rank,
                    status=status,
                    reason=reason,
                )
            )
        return ranks, tuple(levels)

    def _select_thresholds(
        self, frame: Frame, picture: PictureChoices
    ) -> dict[tuple[float, float], tuple[float, OutsideReason | None]]:
        """Return what `RiskControl.select_threshold` does for each (alpha, failure level)."""
        run_control = self._risk_control
        covariates = frame.trust.covariates
        if run_control is None or covariates is None:
            return {}
        assessment = Assessment(covariates, frame.trust.assessed_reason, ood_score=0)
        is_enhanced = self._is_enhanced(picture)
        is_full_strength = not is_enhanced or self.plan.settings.strength == 1
        thresholds = {}
        for failure_db in sorted({*FAILURE_LEVELS_DB, run_control.failure_db}):
            for alpha in sorted({*ALPHAS, run_control.alpha}):
                control = replace(
                    run_control,
                    alpha=alpha,
                    failure_db=failure_db,
                    enhanced=is_enhanced,
                    full_strength=is_full_strength,
                )
                try:
                    thresholds[alpha, failure_db] = control.select_threshold(
                        frame.scale, assessment
                    )
                except InputError:  # The calibration lacks the level, or enough samples.
                    continue
        return thresholds

    def _resolve_status(
        self, frame: Frame, picture: PictureChoices, reason: OutsideReason | None
    ) -> tuple[Status, OutsideReason | None]:
        """Return the status of a frame whose threshold came with `reason`."""
        trust = TrustState(status=Status.CALIBRATED, fallback=frame.trust.fallback)
        if reason:
            trust.mark_outside(reason)
        if picture.shadow_lift or picture.sharpen:
            trust.mark_outside(OutsideReason.DISPLAY_CONTROL)
        if self.plan.settings.stage:
            trust.mark_outside(OutsideReason.CUSTOM_STAGE)
        return resolve_status(trust, frame.notice, has_mask=True)
