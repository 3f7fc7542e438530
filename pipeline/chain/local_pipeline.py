"""Running every stage in the caller's thread."""

from collections.abc import Mapping

from pipeline.chain.builder import build_stages
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.config.stage_registry import ALL_STAGES
from stages.core.frame import Frame
from stages.core.rendered_frame import RenderedFrame
from stages.core.stage import Stage, run_stages


class LocalPipeline:
    """Processes the frames of one video in order, and holds their recurrent state."""

    def __init__(
        self, plan: PipelinePlan, models: ModelStore, observers: Mapping[str, Stage] | None = None
    ) -> None:
        """Build the stages. Each of `observers`, in order, runs before the stage of its key."""
        self.stages: list[Stage] = []
        start = 0
        for name, observer in (observers or {}).items():
            stop = ALL_STAGES.index(name)
            self.stages += [*build_stages(plan, models, ALL_STAGES[start:stop]), observer]
            start = stop
        self.stages += build_stages(plan, models, ALL_STAGES[start:])
        self.renderer = plan.create_renderer()

    def process(self, frame: Frame) -> RenderedFrame:
        """Process `frame` in place and render it. A repeated frame gets the previous `Result`."""
        return self.renderer(run_stages(self.stages, frame))
