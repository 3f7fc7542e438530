"""The factory of the encode stage."""

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from stages.backends.transfer import Download
from stages.core.stage import Stage


def build_parts(plan: PipelinePlan, models: ModelStore) -> list[Stage]:
    """Return any GPU download. The runner creates the writers, since it owns the outputs."""
    return [Download(plan.backend.device)] if plan.has_transfer_stages else []
