"""Enhancement is on by default, so the shipped enhancer must not degrade any frame."""

import cv2
import numpy as np
import pytest
from support import compute_max_difference, generate_frames

from endostream import InputError, Processor
from stages.data.dataset import list_dataset_items
from stages.data.degradations import add_noise
from stages.data.low_light import DARKENINGS, apply_darkening
from stages.data.synthetic import underexpose_image
from stages.enhance.network import QRNet
from stages.media.readers.images import read_image
from stages.metrics.psnr import psnr

EVERY_SCALE = pytest.mark.parametrize(
    "settings", [{"sr": False}, {"scale": 1}, {"scale": 2}, {"scale": 4}], ids=str
)


def process_frames(frames, **settings):
    processor = Processor(overlay=False, **{"sr": "scale" in settings} | settings)
    return np.stack([processor.push(frame).frame for frame in frames])


@EVERY_SCALE
def test_lit_frames_are_unchanged_and_dark_frames_are_brightened(settings):
    lit = generate_frames(2, 160, 128)
    expected = process_frames(lit, enhance=False, **settings)
    assert compute_max_difference(process_frames(lit, **settings), expected) == 0
    dark = list(map(underexpose_image, lit))
    before, after = (
        process_frames(dark, enhance=enabled, **settings)[-1] for enabled in (False, True)
    )
    assert psnr(after, expected[-1]) > psnr(before, expected[-1]) + 8


@pytest.mark.parametrize("level", [0, 6, 16])
@pytest.mark.parametrize("scale", [{}, {"scale": 2}], ids=str)
def test_border_stays_black_and_overlay_text_does_not_bloom(level, scale):
    dark = underexpose_image(generate_frames(1, 320, 256)[0])
    dark[:, :80] = level
    cv2.putText(dark, "ID 7", (6, 120), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    before, after = (
        process_frames([dark], enhance=enabled, **scale)[0] for enabled in (False, True)
    )
    edge = len(before) * 80 // 256
    assert after[:, edge:].mean() > 1.3 * before[:, edge:].mean()
    before, after = (image[:, : edge - 4].max(2).astype(int) for image in (before, after))
    outside_text = cv2.dilate(np.uint8(before > 60), np.ones((5, 5), np.uint8)) == 0
    assert np.quantile((after - before)[outside_text], 0.99) <= 2
    assert (after > 240).sum() <= 1.1 * (before > 200).sum()


def test_specular_highlight_in_a_dark_frame_does_not_grow():
    y, x = np.mgrid[:192, :256]
    highlight = np.exp(-((x - 150) ** 2 + (y - 80) ** 2) / 72)[..., None]
    dark = (generate_frames(1, 256, 192)[0] * 0.3 + 400 * highlight).clip(0, 255).astype(np.uint8)
    (output,) = process_frames([dark])
    assert output.mean() > 1.5 * dark.mean()
    assert (output.min(2) > 245).sum() <= 1.3 * (dark.min(2) > 245).sum()


def test_noise_in_a_dark_lumen_is_not_amplified():
    y, x = np.mgrid[:256, :256]
    distance = np.hypot(x - 110, y - 140)
    lit = (generate_frames(1, 256, 256)[0] * ((distance - 40) / 50).clip(0, 1)[..., None]).astype(
        np.uint8
    )
    (output,) = process_frames(
        [apply_darkening(lit, DARKENINGS["noisy"], np.random.default_rng(0))]
    )
    assert output[distance > 100].mean() > 0.75 * lit[distance > 100].mean()
    assert output[distance < 36].mean() < 15
    assert output[distance < 36].std() < 8


def test_denoising_preserves_a_small_red_spot():
    lit = generate_frames(1, 192, 192)[0]
    spotted = lit.copy()
    spotted[90:93, 100:103] = lit[90:93, 100:103] * (0.9, 0.4, 0.4)
    output_without_spot, output = (
        process_frames([add_noise(underexpose_image(image), 2, np.random.default_rng(0))])[0]
        for image in (lit, spotted)
    )
    output_contrast, input_contrast = (
        a[90:93, 100:103, 1].mean() - b[90:93, 100:103, 1].mean()
        for a, b in ((output_without_spot, output), (lit, spotted))
    )
    assert output_contrast > 0.7 * input_contrast


def test_brightness_is_stable_and_tracks_a_step_in_illumination():
    lit = np.stack(generate_frames(44, 160, 128, noise=2))
    darker = apply_darkening(
        lit, DARKENINGS["plain"]._replace(gamma=(2, 2), gain=(0.4, 0.4)), np.random.default_rng(0)
    )
    inputs = [*map(underexpose_image, lit[:30]), *darker[30:37], *lit[37:]]
    means = process_frames(inputs).mean((1, 2, 3))
    expected_means = lit.mean((1, 2, 3))
    assert np.abs(np.diff(means[:30])).mean() <= 1.2 * np.abs(np.diff(expected_means[:30])).mean()
    assert means[32] == pytest.approx(process_frames([inputs[32]]).mean(), rel=0.03)
    assert means[39] == expected_means[39]


def test_illumination_ramp_is_tracked_without_overshoot():
    (lit,) = generate_frames(1, 160, 128)
    rising = [(lit * gain).astype(np.uint8) for gain in np.geomspace(0.25, 1, 25)]
    stateless_means = process_frames(rising, stills=True).mean((1, 2, 3))
    for order in (1, -1):
        means = process_frames(rising[::order]).mean((1, 2, 3))
        assert means.min() > 0.85 * stateless_means.min()
        assert means.max() < 1.15 * stateless_means.max()


def test_scene_cut_resets_the_correction():
    first = underexpose_image(generate_frames(1, 160, 128)[0])
    second = underexpose_image(generate_frames(1, 160, 128, seed=4)[0])
    assert (
        compute_max_difference(
            process_frames([first, first, second])[2], process_frames([second])[0]
        )
        == 0
    )


def test_brightness_increases_monotonically_with_strength():
    dark = [underexpose_image(generate_frames(1, 96, 80)[0])]
    outputs = [process_frames(dark, strength=strength) for strength in (0, 0.01, 0.3, 0.6, 1)]
    assert compute_max_difference(outputs[0], dark) == 0
    assert compute_max_difference(outputs[1], dark) <= 2
    assert (np.diff([output.mean() for output in outputs]) > 0).all()
    assert compute_max_difference(outputs[-1], process_frames(dark)) == 0
    with pytest.raises(InputError, match="strength"):
        Processor(strength=50)


def test_dark_side_is_lifted_and_lit_side_keeps_its_level():
    (lit,) = generate_frames(1, 192, 160)
    gains = np.interp(np.arange(192), (80, 160), (1, 0.3))[:, None]
    uneven = (lit * gains).round().astype(np.uint8)
    for settings in ({"sr": False}, {"scale": 1}):
        (output,) = process_frames([uneven], **settings)
        assert output[:, 150:].mean() > 1.8 * uneven[:, 150:].mean()
        assert output[:, :60].mean() == pytest.approx(uneven[:, :60].mean(), rel=0.08)


@pytest.mark.parametrize("is_dark", [False, True])
def test_output_brightness_is_continuous_and_monotonic_in_exposure(is_dark):
    (scene,) = generate_frames(1, 96, 80)
    if is_dark:
        scene = underexpose_image(scene) / 0.85
    gains = np.geomspace(0.1, 1, 30)
    inputs = [(scene * gain).round().astype(np.uint8) for gain in gains]
    means = process_frames(inputs, stills=True).mean((1, 2, 3))
    assert (means > 0.95 * np.maximum.accumulate(means)).all()
    assert (means[1:] / means[:-1]).max() < 1.05 * gains[1] / gains[0]


@pytest.mark.parametrize("gain", [1, 0.4])
def test_frames_in_narrow_band_colors_are_unchanged(gain):
    green = generate_frames(1, 96, 80)[0][..., 1:2]
    frames = [(green * gain * np.array([red, 1, 0.87])).astype(np.uint8) for red in (0.7, 0.9, 1.1)]
    assert compute_max_difference(process_frames(frames, stills=True), frames) == 0


def test_real_narrow_band_stills_keep_their_level(shared):
    items = list_dataset_items(shared / "data/stills/nbi")
    training_keys = QRNet.load("realtime").provenance["footage"]
    assert len([item for item in items if item.key not in training_keys]) >= len(items) / 3
    processor = Processor(sr=False, overlay=False, stills=True)
    for item in items:
        image = read_image(item.path)
        assert processor.push(image).frame.mean() == pytest.approx(image.mean(), rel=0.05)


def test_real_dark_frames_are_brightened_and_their_corners_stay_black(shared):
    for name in ("00.jpg", "03.jpg"):
        dark = read_image(shared / "data/dark" / name)
        (output,) = process_frames([dark])
        assert output.mean() > 1.3 * dark.mean()
        assert output[:8, :8].max() <= dark[:8, :8].max() + 2
