"""Building the stages of a plan."""

from collections.abc import Sequence
from importlib import import_module
from itertools import groupby
from typing import Any

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import load_networks
from stages.backends.step_runner import StepRunner
from stages.core.stage import Stage
from stages.core.step import Step
from stages.utils.errors import InputError

FACTORY_PACKAGE = "pipeline.chain.factories"


def build_stages(plan: PipelinePlan, models: ModelStore, names: Sequence[str]) -> list[Stage]:
    """Return new stages for those `names` that `plan` enables. Consecutive steps become one stage.

    For `encode` it returns only the GPU download. The caller appends the stage with the writers.
    """
    _check_fingerprints(plan, models, names)
    enabled_names = plan.built_stage_names
    parts: list[Stage | Step] = []
    for name in names:
        if name in enabled_names:
            parts += import_module(f"{FACTORY_PACKAGE}.{name}").build_parts(plan, models)
    stages: list[Stage] = []
    for is_step, consecutive_parts in groupby(parts, lambda part: isinstance(part, Step)):
        group: list[Any] = list(consecutive_parts)
        stages += [StepRunner(group, plan.backend)] if is_step else group
    return stages


def _check_fingerprints(plan: PipelinePlan, models: ModelStore, names: Sequence[str]) -> None:
    """Reject weights that the plan's calibration was not matched with.

    A worker process reads the files again, and they may have been replaced in the meantime.
    """
    for network in load_networks(plan, models, names):
        if models.get_fingerprint(network) != plan.fingerprints[network.kind]:
            raise InputError(f"the {network.kind} weights changed after the run had checked them")
