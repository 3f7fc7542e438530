"""The display controls meet their bounds, and leave the border unchanged."""

import cv2
import numpy as np
import pytest
import torch
from support import compute_max_difference, create_checked_frame, generate_frames, run_steps

from stages.core.frame import Frame, Status
from stages.core.subpixel import to_rgb_image
from stages.display.step import Display

SIDE = 192
TISSUE = np.array([1, 0.6, 0.45])


def to_image(levels):
    """Return tissue whose brightest channel has these (height, width) `levels`."""
    return (levels[..., None] * TISSUE).round().clip(0, 255).astype(np.uint8)


def adjust_image(image, shadow_lift=0, sharpen=0, fov_mask=None):
    frame = run_steps([Display(shadow_lift, sharpen, fov_mask)], Frame(0, 0, image))
    return to_rgb_image(frame.tensors.pixels)


def get_hue(image):
    return cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV)[..., 0]


def create_bordered_image(border_level, noise):
    """Return a disk of tissue with a gray lumen, in a border with text, and the disk's mask."""
    fov_mask = cv2.circle(np.zeros((SIDE, SIDE + 60), np.uint8), (150, 96), 92, 1, -1)
    image = np.where(fov_mask[..., None], 50 * TISSUE, border_level)
    image[76:116, 130:170] = 16
    image += np.random.default_rng(0).normal(0, noise, image.shape)
    image = image.round().clip(0, 255).astype(np.uint8)
    for row in range(20, SIDE, 14):
        cv2.putText(image, "ID 0123", (2, row), cv2.FONT_HERSHEY_PLAIN, 0.7, (120, 120, 120))
    return image, fov_mask


def test_shadow_lift_is_monotonic_and_meets_its_bounds():
    levels = np.arange(256)
    image = to_image(np.tile(levels, (16, 1)))
    fov_mask = np.ones(image.shape[:2], np.uint8)
    lifted = adjust_image(image, 1, fov_mask=fov_mask)
    peaks = lifted[0, :, 0].astype(int)
    assert (np.diff(peaks) >= 0).all()
    assert (peaks[:61] >= 1.8 * levels[:61]).all()
    assert (peaks[150:] < 1.05 * levels[150:]).all()
    assert np.array_equal(lifted[:, 180:], image[:, 180:])
    assert np.abs(get_hue(lifted) - get_hue(image))[:, 20:].max() < 3
    half_lifted = adjust_image(image, 0.5, fov_mask=fov_mask)
    assert compute_max_difference(half_lifted, (lifted.astype(int) + image) // 2) <= 1


@pytest.mark.parametrize(("border_level", "noise"), [(0, 0), (2, 2), (16, 0), (26, 2)])
@pytest.mark.parametrize("has_mask", [False, True])
def test_border_and_its_text_are_unchanged_but_a_gray_lumen_is_lifted(
    border_level, noise, has_mask
):
    image, fov_mask = create_bordered_image(border_level, noise)
    actual = adjust_image(image, 1, 1, fov_mask if has_mask else None)
    assert compute_max_difference(actual[fov_mask == 0], image[fov_mask == 0]) <= 1
    assert actual[80:112, 134:166].mean() > 2 * 16


def test_field_of_view_outlasts_a_frame_without_tissue():
    image, _ = create_bordered_image(16, 0)
    step = Display(1, 0)
    hull = step.border_detector.create_empty_hull()
    with torch.inference_mode():
        hull = step(hull, torch.from_numpy(image))["display_hull"]
        actual = to_rgb_image(step(hull, torch.full(image.shape, 16).byte())["pixels"])
    assert actual[96, 150, 0] > 2 * 16
    assert actual[96, 20, 0] == 16


def test_sharpen_deepens_a_vessel_and_keeps_its_hue():
    profile = 150 - 15 * np.exp(-0.5 * ((np.arange(SIDE) - 96) / 1.2) ** 2)
    image = to_image(np.tile(profile, (SIDE, 1)))
    actual = adjust_image(image, sharpen=1)
    assert 150 - int(actual[96, 96, 0]) >= 1.4 * 15
    assert actual[..., 0].max() == 150
    assert np.abs(get_hue(actual) - get_hue(image)).max() < 1.5


@pytest.mark.parametrize("level", [20, 110, 130, 160, 255])
def test_sharpen_does_not_overshoot_at_an_edge(level):
    levels = np.full((SIDE, SIDE), 120.0)
    levels[60:130, 60:130] = level
    image = to_image(cv2.GaussianBlur(levels, (0, 0), 1))
    actual = adjust_image(image, sharpen=1)[..., 0]
    assert (actual.min(), actual.max()) == (min(level, 120), max(level, 120))


@pytest.mark.parametrize("noise", [1, 6])
def test_sharpen_does_not_amplify_white_noise(noise):
    image = to_image(np.random.default_rng(0).normal(150, noise, (SIDE, SIDE)))
    assert adjust_image(image, sharpen=1)[..., 0].std() < 1.03 * image[..., 0].std()


def test_error_estimate_and_mean_gain_follow_the_lift_and_status_is_outside_calibration():
    frame = create_checked_frame(to_image(np.full((32, 32), 20)), np.zeros((16, 16)), scale=2)
    frame.tensors.mean_gain = torch.tensor(1.5)
    run_steps([Display(1, 0)], frame)
    assert frame.tensors.log_error.numpy() == pytest.approx(2 * np.log(2.2), abs=1e-3)
    assert frame.tensors.mean_gain.item() == pytest.approx(1.5 * 2.2, abs=0.01)
    assert frame.trust.status == Status.OUTSIDE


@pytest.mark.parametrize(
    ("size", "scale", "controls"),
    [((96, 80), 4, (1, 1)), ((46, 38), 2, (0, 0.5)), ((47, 39), 1, (0.7, 0)), ((2, 2), 2, (1, 1))],
)
def test_kernels_match_the_tensor_form(monkeypatch, size, scale, controls):
    image = cv2.resize(generate_frames(1, 96, 80, noise=2)[0], size)

    def compute_tensors():
        frame = create_checked_frame(
            image, np.zeros(image[::scale, ::scale].shape[:2]), scale=scale
        )
        return run_steps([Display(*controls)], frame).tensors.to_dict()

    actual = compute_tensors()
    monkeypatch.setattr("stages.display.step.can_use_kernels", lambda _: False)
    monkeypatch.setattr("stages.display.filters.is_eager_on_cpu", lambda _: False)
    for key, expected in compute_tensors().items():
        np.testing.assert_allclose(actual[key], expected, atol=1e-4, err_msg=key)
