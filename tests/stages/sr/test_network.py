import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import compute_max_difference, generate_frames

from endostream import Processor
from pipeline.chain.builder import build_stages
from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import create_plan
from pipeline.config.settings import load_settings
from pipeline.config.stage_registry import PROCESSING_STAGES
from stages.core.frame import Frame, Status
from stages.core.image import to_chw_float
from stages.core.stage import run_stages
from stages.draw.renderer import render_frame
from stages.sr.flow import PyramidFlow
from stages.sr.step import select_auto_scale
from stages.utils.errors import InputError


@pytest.mark.parametrize(("x", "y"), [(0, 0), (1, 0), (-3, 2), (5, -6)])
def test_flow_recovers_translation(x, y):
    scene = to_chw_float(generate_frames(1, 160, 128)[0][None])
    previous = scene[..., 10:-10, 10:-10]
    current = scene[..., 10 + y : y - 10, 10 + x : x - 10]
    flow = PyramidFlow(learned=False)(current, previous)[0].flatten(1).median(1).values
    np.testing.assert_allclose(flow * torch.tensor([70, 54]), [x, y], atol=0.25)


def test_scene_cut_resets_recurrent_state():
    first_scene_frames = generate_frames(3)
    (second_scene_frame,) = generate_frames(1, seed=5)
    processor = Processor()
    for frame in first_scene_frames:
        processor.push(frame)
    expected = Processor().push(second_scene_frame).frame
    assert np.array_equal(processor.push(second_scene_frame).frame, expected)


@pytest.mark.parametrize("separate_stages", [False, True])
def test_overflow_yields_a_fully_masked_bicubic_frame_and_resets_the_state(separate_stages):
    first, second, third = generate_frames(3)
    models = ModelStore()
    plan = create_plan(load_settings(overlay=False, backend="eager", device="cpu"), models)
    groups = [[name] for name in PROCESSING_STAGES] if separate_stages else [PROCESSING_STAGES]
    stages = [stage for names in groups for stage in build_stages(plan, models, names)]
    run_stages(stages, Frame(0, 0, third // 3))
    trunk = stages[0].steps[0].network.trunk
    hook = trunk.register_forward_hook(lambda _, __, features: features * torch.inf)
    result = render_frame(run_stages(stages, Frame(1, 0, first)), overlay=False)
    hook.remove()
    bicubic = cv2.resize(first, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    assert compute_max_difference(result.frame, bicubic) <= 1
    assert result.mask.all() and result.status == Status.OUTSIDE
    fresh = run_stages(build_stages(plan, models, PROCESSING_STAGES), Frame(0, 0, second))
    assert torch.equal(run_stages(stages, Frame(2, 0, second)).tensors.image, fresh.tensors.image)


@pytest.mark.parametrize("scale", [4, 2])
def test_spandrel_model_runs_as_sr_stage(shared, scale):
    spandrel = pytest.importorskip("spandrel")
    path = shared / "peers/span-x4.safetensors"
    (image,) = generate_frames(1, 45, 37)
    processor = Processor(model=path, scale=scale, backend="eager", enhance=False, overlay=False)
    result = processor.push(image)
    with torch.no_grad():
        upscaled = spandrel.ModelLoader().load_from_file(path).eval()(to_chw_float(image[None]))
    expected = F.avg_pool2d(upscaled, 4 // scale)[0].movedim(0, -1) * 255
    assert compute_max_difference(result.frame, expected.round()) <= 1
    assert result.status == Status.UNCHECKED


@pytest.mark.parametrize(
    ("size", "scale"),
    [
        ((336, 336), 4),
        ((960, 576), 4),
        ((576, 960), 4),
        ((961, 540), 2),
        ((1920, 1080), 2),
        ((1280, 1200), 1),
        ((4096, 2160), 1),
    ],
)
def test_auto_scale_fits_3840x2304_in_either_orientation(size, scale):
    assert select_auto_scale(*size) == scale


def test_oversized_output_raises_input_error():
    with pytest.raises(InputError, match="smaller --scale"):
        Processor(scale=4).push(np.zeros((2160, 3840, 3), np.uint8))
