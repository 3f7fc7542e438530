"""The runner derives its behavior from the keys that steps declare."""

import numpy as np
import pytest
import torch
from support import EAGER, create_untrained_networks, generate_frames

from stages.backends.step_runner import StepRunner
from stages.core.frame import TENSOR_KEYS, Frame
from stages.core.stage import run_stages
from stages.core.step import Step
from stages.display.step import Display
from stages.draw.step import Draw
from stages.enhance.step import Enhance
from stages.nbi.step import NarrowBand
from stages.sr.step import SuperResolve
from stages.trust.step import EstimateError


class AccumulateReciprocal(Step):
    """A stateful step whose key is unrelated to its name. A black frame makes it overflow."""

    name = "accumulate"
    inputs = ("source_bytes", "total")
    outputs = ("total",)
    state_keys = ("total",)

    def create_initial_state(self, frame):
        return {"total": torch.zeros(())}

    def forward(self, source_bytes, total):
        return {"total": total + 1 / source_bytes.float().mean()}


def process_gray_frame(runner, value):
    return run_stages([runner], Frame(0, 0, np.full((4, 6, 3), value, np.uint8)))


def create_builtin_steps(size):
    sr, trust, enhance = map(EAGER.configure_network, create_untrained_networks(size))
    return {
        "sr": SuperResolve(sr, 2),
        "trust": EstimateError(trust, None),
        "enhance": Enhance(enhance, False, 1, np.ones((12, 16), np.uint8)),
        "display": Display(1, 1),
        "nbi": NarrowBand(torch.zeros(1, dtype=torch.int32).expand(1 << 24)),
        "draw": Draw(overlay=True),
    }


def test_non_finite_state_of_a_new_step_causes_fallback_and_reset():
    runner = StepRunner([AccumulateReciprocal()], EAGER)
    frames = [process_gray_frame(runner, value) for value in (2, 2, 0, 4)]
    assert [frame.trust.fallback for frame in frames] == [False, False, True, False]
    assert [frame.reset for frame in frames] == [True, False, False, True]
    assert runner.state["total"] == 0.25


def test_state_of_a_new_step_is_restored_and_other_keys_are_ignored():
    stage = StepRunner([AccumulateReciprocal()], EAGER)
    process_gray_frame(stage, 2)
    resumed = StepRunner([AccumulateReciprocal()], EAGER)
    resumed.load_state_dict(stage.state_dict() | {"accumulate_other": torch.ones(())})
    assert not process_gray_frame(resumed, 4).reset
    assert resumed.state == {"total": 0.75}


def test_checkpoint_keys_of_builtin_steps_are_stable():
    steps = create_builtin_steps("realtime")
    stage = StepRunner([steps["sr"], steps["trust"], steps["enhance"]], EAGER)
    run_stages([stage], Frame(0, 0, generate_frames(1, 16, 12)[0]))
    state_keys = {"sr_state", "trust_state", "enhance_state", "enhance_field"}
    host_keys = {"field peak_levels", "field peak_thumbnail"}
    shape_keys = {"sr shape", "trust shape", "enhance shape"}
    assert set(stage.state_dict()) == state_keys | host_keys | shape_keys
    resumed = StepRunner(stage.steps, EAGER)
    resumed.load_state_dict(stage.state_dict())
    assert set(resumed.state) == state_keys


@pytest.mark.parametrize("size", ["realtime", "paper"])
@pytest.mark.parametrize(
    "step_names",
    [
        ["sr", "trust", "enhance", "display", "nbi", "draw"],
        ["enhance", "draw"],
        ["nbi"],
    ],
    ids=str,
)
@torch.inference_mode()
def test_builtin_steps_return_only_declared_keys(size, step_names):
    steps = create_builtin_steps(size)
    frame = Frame(0, 0, generate_frames(1, 16, 12)[0], scale=2 if "sr" in step_names else 1)
    tensors = {"source_bytes": torch.from_numpy(frame.source), "threshold": torch.tensor(-8.0)}
    tensors["fov_mask"] = torch.ones(12, 16, dtype=torch.bool)
    for step in (steps[name] for name in step_names):
        state = step.create_initial_state(frame)
        assert set(state) <= set(step.state_keys) <= set(step.inputs)
        tensors |= state
        outputs = step(**{key: tensors[key] for key in step.inputs if tensors.get(key) is not None})
        freed_keys = {key for key, tensor in outputs.items() if tensor is None}
        assert set(outputs) - freed_keys <= set(step.outputs)
        assert freed_keys <= {*TENSOR_KEYS, "threshold"}
        tensors |= outputs
