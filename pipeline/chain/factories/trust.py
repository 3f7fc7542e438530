"""The factory of the trust stage."""

import numpy as np

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import load_risk_control
from stages.core.image import RgbImage
from stages.core.step import Step
from stages.trust.risk_control import AssessmentRecorder
from stages.trust.step import EstimateError


def build_parts(plan: PipelinePlan, models: ModelStore) -> list[Step]:
    """Return the step that estimates the error and selects its threshold."""
    network = models.load_error_network(plan.require_error_network(), plan.backend)
    fov_mask = _create_known_fov_mask(plan)
    step = EstimateError(network, load_risk_control(plan, models), known_fov_mask=fov_mask)
    if plan.view_key and step.monitor:
        step.monitor = AssessmentRecorder(step.monitor)
    return [step]


def _create_known_fov_mask(plan: PipelinePlan) -> RgbImage | None:
    """Return a recording's field of view, which is all ones if the recording has no border."""
    field_of_view = plan.source.field_of_view
    if not field_of_view or plan.settings.stills:  # Unrelated stills need not share a border.
        return None
    fov_mask = plan.create_fov_mask()
    _, _, width, height = plan.crop or (0, 0, *field_of_view.size)
    return np.ones((height, width), np.uint8) if fov_mask is None else fov_mask
