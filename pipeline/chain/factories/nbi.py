"""The factory of the nbi stage."""

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from stages.core.step import Step
from stages.nbi.step import NarrowBand, load_dense_lut


def build_parts(plan: PipelinePlan, models: ModelStore) -> list[Step]:
    """Return the step that simulates narrow-band imaging."""
    return [NarrowBand(load_dense_lut(plan.settings.nbi_profile))]
