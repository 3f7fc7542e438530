import json
import pkgutil
import shutil

import pytest

from pipeline.chain import factories
from pipeline.chain.builder import build_stages
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan, SourceInfo
from pipeline.chain.planner import apply_overrides, create_plan
from pipeline.config.settings import load_settings
from pipeline.config.stage_registry import ALL_STAGES
from stages.analysis.field_of_view import FieldOfView
from stages.media.writers.tags import Tags
from stages.sr.model import SRModel
from stages.utils.errors import InputError


@pytest.fixture(scope="module")
def models():
    return ModelStore()


def test_every_registered_stage_has_a_factory():
    module_names = {module.name for module in pkgutil.iter_modules(factories.__path__)}
    assert module_names == set(ALL_STAGES)


def test_plan_survives_json_round_trip(models):
    field_of_view = FieldOfView(size=(48, 40), outline=[(2, 2), (45, 2), (24, 38)])
    source = SourceInfo(frame_size=(48, 40), field_of_view=field_of_view, tags=Tags(overlay=True))
    plan = create_plan(load_settings(crop_surround=True), models, source, reuse_repeats=True)
    assert PipelinePlan.model_validate(json.loads(json.dumps(plan.model_dump()))) == plan


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "decode+sr,trust+enhance+draw+encode"),
        ({"sr": False, "strength": 0}, "decode,draw+encode"),
        ({"enhance": False}, "decode+sr,trust+draw+encode"),
        ({"sr": False, "enhance": False, "sharpen": 0.5}, "decode,display+draw+encode"),
        (
            {"shadow_lift": 1, "nbi": True, "workers": "decode+sr+trust+enhance,nbi,draw+encode"},
            "decode+sr+trust+enhance,display+nbi,draw+encode",
        ),
        ({"remote": "localhost:1", "keys": "keys"}, "decode,draw+encode"),
    ],
)
def test_worker_groups_hold_only_required_stages(models, overrides, expected):
    plan = create_plan(load_settings(device="cpu", **overrides), models)
    assert ",".join(map("+".join, plan.worker_groups)) == expected


def test_overrides_update_the_networks_of_a_copy(models):
    plan = create_plan(load_settings(enhance=False), models)
    changed_plan = apply_overrides(plan, models, {"enhance": True}, ["enhance"])
    assert list(changed_plan.fingerprints) == ["sr", "trust", "enhance"]
    assert list(plan.fingerprints) == ["sr", "trust"]
    with pytest.raises(InputError, match="'model' cannot be changed"):
        apply_overrides(plan, models, {"model": "quality"})


def test_weights_replaced_after_planning_are_rejected(tmp_path):
    weights_path = tmp_path / "sr.safetensors"
    shutil.copy(SRModel.get_shipped_path("realtime"), weights_path)
    plan = create_plan(load_settings(model=weights_path), ModelStore())
    weights_path.unlink()
    shutil.copy(SRModel.get_shipped_path("quality"), weights_path)
    with pytest.raises(InputError, match="sr weights changed"):
        build_stages(plan, ModelStore(), ["sr"])
