"""The factory of the enhance stage."""

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import find_enhancement_error
from stages.core.alias import AliasTensors
from stages.core.step import Step
from stages.enhance.step import Enhance, TrackExposure


def build_parts(plan: PipelinePlan, models: ModelStore) -> list[Step]:
    """Return the low-light enhancement step, and for a viewer the steps that start its branch."""
    if not plan.view_key:
        return [create_step(plan, models)]
    return build_branch_parts(plan, models, applies_enhancement=plan.settings.enhancing)


def build_branch_parts(
    plan: PipelinePlan, models: ModelStore, applies_enhancement: bool
) -> list[Step]:
    """Return the steps that keep the unenhanced frame and the enhancer's state for it."""
    steps: list[Step] = [AliasTensors(pixels="branch_pixels", log_error="branch_log_error")]
    if not find_enhancement_error(plan, models):
        steps.append(create_step(plan, models, Enhance if applies_enhancement else TrackExposure))
        steps.append(AliasTensors(enhance_state="branch_exposure"))
    return steps


def create_step(
    plan: PipelinePlan, models: ModelStore, step_type: type[Enhance] = Enhance
) -> Enhance:
    """Return a step of `step_type` with the enhancer of `plan`."""
    backend = plan.backend
    return step_type(
        models.load_enhancer(plan.settings.enhance_model, backend),
        backend.may_skip,
        plan.settings.strength,
        plan.create_fov_mask(),
        preserves_input=bool(plan.view_key),
    )
