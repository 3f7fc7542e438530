"""The factory of the draw stage."""

from pathlib import Path

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.remote.client import RemoteStage
from stages.core.stage import Stage
from stages.core.step import Step
from stages.draw.step import Draw
from stages.plugin import PluginStage


def build_parts(plan: PipelinePlan, models: ModelStore) -> list[Stage | Step]:
    """Return any plug-in stage and the draw step, or the client of a remote worker."""
    settings = plan.settings
    if settings.remote:
        may_drop_frames = plan.source.is_live and not settings.keep_all
        field_of_view = plan.source.field_of_view
        return [
            RemoteStage(
                settings, plan.yuv, may_drop_frames, field_of_view, plan.crop, plan.view_key
            )
        ]
    draw = Draw(settings.overlay, plan.yuv, settings.overlay_options, bool(plan.view_key))
    if settings.stage:
        return [PluginStage(Path(settings.stage), plan.backend.device), draw]
    return [draw]
