"""The factory of the decode stage."""

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from stages.analysis.duplicates import DuplicateDetector
from stages.backends.transfer import Upload
from stages.core.stage import Stage
from stages.preprocess.stage import PreprocessStage


def build_parts(plan: PipelinePlan, models: ModelStore) -> list[Stage]:
    """Return the stage that blanks, crops and detects cuts, followed by any GPU upload."""
    decode = create_preprocess_stage(plan)
    if plan.reuse_repeats:
        decode.repeats = DuplicateDetector(plan.settings.skip_repeats)
    if plan.has_transfer_stages:
        return [decode, Upload(plan.backend.device)]
    return [decode]


def create_preprocess_stage(plan: PipelinePlan) -> PreprocessStage:
    """Return a stage that checks the plan's regions, whichever frame it gets first."""
    settings = plan.settings
    field_of_view = plan.source.field_of_view
    stage = PreprocessStage(plan.crop, settings.blank, settings.stills, live=plan.source.is_live)
    if settings.crop_surround:
        stage.field = field_of_view
    # The field of view has the size of frame 0, which a run with `first` does not read.
    if field_of_view and (settings.crop_surround or (settings.blank and not settings.first)):
        stage.required_size = field_of_view.size
    return stage
