"""A page's view of a frame equals the result of a run that has the page's settings."""

import numpy as np
import pytest
import torch
from support import compute_max_difference, generate_frames

from pipeline.chain.builder import build_stages
from pipeline.chain.local_pipeline import LocalPipeline
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import SourceInfo
from pipeline.chain.planner import create_plan
from pipeline.chain.view_branch import ViewBranch, retain_frame
from pipeline.config.settings import load_settings
from pipeline.config.stage_registry import ALL_STAGES
from pipeline.config.view_choices import ViewChoices
from pipeline.messaging import protocol
from pipeline.web.snapshots import render_choices
from stages.core.frame import Frame, SignalWarning
from stages.core.stage import run_stages
from stages.data.synthetic import apply_capsule_fov, underexpose_image
from stages.trust.network import ErrorNetwork

IMAGES = [apply_capsule_fov(underexpose_image(image)) for image in generate_frames(3, noise=6)]
MODELS = ModelStore()


def create_live_plan(**settings):
    settings = load_settings(**{"device": "cpu"} | settings)
    return create_plan(settings, MODELS, SourceInfo(is_live=True), reuse_repeats=True)


def compute_results(plan, images, **frame_fields):
    pipeline = LocalPipeline(plan, MODELS)
    frames = [Frame(index, 0, image, **frame_fields) for index, image in enumerate(images)]
    return [pipeline.process(frame).result for frame in frames]


def retain_frames(plan, images, **frame_fields):
    """Run `plan`, and return its frames as a viewer in another process would retain them."""
    stages = build_stages(plan, MODELS, ALL_STAGES)
    retained = [None]
    for index, image in enumerate(images):
        frame = run_stages(stages, Frame(index, 0, image, **frame_fields))
        header, parts = protocol.serialize_frame(frame)
        header = protocol.unpack_header(protocol.pack_header(header))
        received = protocol.deserialize_frame(header, [part.data for part in parts])
        retained.append(retain_frame(received, retained[-1]))
    return retained[1:]


def check_views(run_settings, page_settings, images=IMAGES, **frame_fields):
    """Compare the page's results with a run's, while another page uses the same branch."""
    plan = create_live_plan(**run_settings).with_view_branch().with_yuv_output(True)
    page_plan = create_live_plan(**run_settings | page_settings)
    choices = ViewChoices.from_settings(page_plan.settings)
    other_picture = choices.picture.model_copy(
        update={"enhance": not choices.enhance, "shadow_lift": 0, "sharpen": 0}
    )
    branch = ViewBranch(plan, MODELS)
    expected_results = compute_results(page_plan, images, **frame_fields)
    frames = retain_frames(plan, images, **frame_fields)
    for frame, expected in zip(frames, expected_results, strict=True):
        branch.render_view(frame, other_picture)
        view = branch.render_view(frame, choices.picture)
        actual = render_choices(frame, view, choices, plan.create_renderer()).result
        assert np.array_equal(actual.mask, expected.mask)
        for name in ("status", "reason", "masked", "simulated"):
            assert getattr(actual, name) == getattr(expected, name)
        assert actual.gain == pytest.approx(expected.gain)
        tolerance = 1 if choices.overlay else 0
        assert compute_max_difference(actual.frame, expected.frame) <= tolerance
    return expected_results


@pytest.mark.parametrize(
    ("run_settings", "page_settings"),
    [
        ({}, {}),
        ({}, {"enhance": False, "alpha": 0.05, "failure_db": 30, "overlay_style": "tint"}),
        ({"enhance": False}, {"enhance": True, "failure_db": 26, "overlay": False}),
        ({"sharpen": 1, "overlay": False}, {"sharpen": 0, "overlay": True, "alpha": 0.2}),
        ({"alpha": 0.15}, {"shadow_lift": 0.5, "sharpen": 0.5, "overlay_style": "inset"}),
        ({"strength": 0.5}, {"enhance": False}),
        ({"strength": 0.5, "enhance": False}, {"enhance": True}),
        ({"rule": "pooled"}, {"nbi": True, "failure_db": 28}),
        ({"model": "realtime-0.1"}, {"enhance": False, "alpha": 0.2, "failure_db": 26}),
        ({"sr": False, "enhance": False}, {"enhance": True}),
        ({"sr": False}, {"enhance": False}),
        pytest.param({"device": "cuda"}, {"alpha": 0.2}, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_view_equals_the_result_of_a_run_with_its_settings(run_settings, page_settings):
    check_views(run_settings, page_settings)


def test_repeat_has_the_view_of_the_previous_frame():
    results = check_views({}, {"enhance": False}, [IMAGES[0], IMAGES[0], IMAGES[1]])
    assert results[1] is results[0]


def test_damaged_input_is_outside_calibration_in_every_view():
    (result,) = check_views({}, {"alpha": 0.2}, IMAGES[:1], notice=SignalWarning.DAMAGED)
    assert result.reason == "damaged input"


def test_network_failure_is_entirely_masked_in_every_view(monkeypatch):
    forward = ErrorNetwork.forward
    monkeypatch.setattr(ErrorNetwork, "forward", lambda *inputs: forward(*inputs) * torch.nan)
    (result,) = check_views({}, {"enhance": False, "failure_db": 20}, IMAGES[:1])
    assert (result.reason, result.masked) == ("network failure", 1)


def test_view_has_its_own_instance_of_a_plugin_stage(tmp_path):
    path = tmp_path / "stage.py"
    path.write_text("def stage(image):\n    return 1 - image")
    (result,) = check_views({"stage": path}, {"enhance": False}, IMAGES[:1])
    assert result.status == "outside calibration"


@pytest.mark.parametrize("enhance", [False, True])
def test_branch_changes_no_output(enhance):
    plan = create_live_plan(enhance=enhance)
    expected_results = compute_results(plan, IMAGES)
    actual_results = compute_results(plan.with_view_branch(), IMAGES)
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert np.array_equal(actual.frame, expected.frame)
        assert np.array_equal(actual.blocks, expected.blocks)


def test_run_without_a_viewer_keeps_no_tensor_for_one():
    stages = build_stages(create_live_plan(), MODELS, ALL_STAGES)
    frame = run_stages(stages, Frame(0, 0, IMAGES[0]))
    assert set(frame.tensors.to_dict()) == {"image", "block_mask", "fov_mask", "mean_gain"}


def test_enhancement_is_unavailable_with_an_enhancer_that_the_calibration_lacks(tmp_path):
    path = tmp_path / "enhancer.safetensors"
    MODELS.load_enhancer("realtime-0.1").save(path)
    plan = create_live_plan(enhance=False, enhance_model=path).with_view_branch()
    picture = ViewChoices.from_settings(plan.settings).picture
    (frame,) = retain_frames(plan, IMAGES[:1])
    branch = ViewBranch(plan, MODELS)
    view = branch.render_view(frame, picture.model_copy(update={"enhance": True}))
    assert "made with other weights" in view.info.enhancement_error
    assert view.info == branch.render_view(frame, picture).info
