"""The factory of the sr stage."""

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from stages.core.step import Step
from stages.sr.step import SuperResolve


def build_parts(plan: PipelinePlan, models: ModelStore) -> list[Step]:
    """Return the super-resolution step."""
    network = models.load_sr(plan.sr_model_name, plan.backend)
    scale = None if plan.settings.scale == "auto" else plan.settings.scale
    return [SuperResolve(network, scale, may_switch=not plan.backend.embeds_weights)]
