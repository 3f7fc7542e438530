"""The factory of the display stage."""

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from stages.core.step import Step
from stages.display.step import Display


def build_parts(plan: PipelinePlan, models: ModelStore) -> list[Step]:
    """Return the step that applies `shadow_lift` and `sharpen`."""
    return [create_step(plan, plan.settings.shadow_lift, plan.settings.sharpen)]


def create_step(plan: PipelinePlan, shadow_lift: float, sharpen: float) -> Display:
    """Return the step for the input of `plan`, with these values instead of its settings'."""
    # Unrelated images need not share a field of view.
    fov_mask = None if plan.settings.stills else plan.create_fov_mask()
    return Display(shadow_lift, sharpen, fov_mask)
