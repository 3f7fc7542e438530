"""The regions that the `outline` and `tint` styles draw."""

import cv2
import numpy as np
import pytest
import torch
from support import create_checked_frame, run_steps

from stages.core.subpixel import SCALES
from stages.draw.options import OverlayOptions
from stages.draw.step import Draw
from stages.media.readers.factory import read_frames
from stages.media.writers.video import write_video

TISSUE = (200, 110, 90)


def draw_mask(block_mask, scale=4, fov_mask=None, color=TISSUE, **options):
    """Return the draw stage's tensors for a uniform image, or for the image `color`."""
    height, width = block_mask.shape
    image = np.full((height * scale, width * scale, 3), color, np.uint8)
    frame = create_checked_frame(image, block_mask, scale=scale)
    frame.tensors.fov_mask = None if fov_mask is None else torch.from_numpy(fov_mask)
    return run_steps([Draw(True, options=OverlayOptions(**options))], frame).tensors


def compute_change(block_mask, scale=4, fov_mask=None, **options):
    """Return each pixel's summed absolute change, in 8-bit levels."""
    image = draw_mask(block_mask, scale, fov_mask, **options).image.numpy()
    return cv2.absdiff(image, np.full_like(image, TISSUE)).sum(2, dtype=int)


def create_disk(shape, radius):
    y, x = np.indices(shape) + 0.5
    return np.hypot(y - shape[0] / 2, x - shape[1] / 2) < radius


def upscale_mask(mask, scale):
    return mask.repeat(scale, 0).repeat(scale, 1)


@pytest.mark.parametrize("seed", range(12))
def test_drawn_region_contains_every_block_and_excludes_the_border(seed):
    rng = np.random.default_rng(seed)
    scale = SCALES[seed % 3]
    shape = rng.integers(450, 800, 2) if seed % 6 == 2 else rng.integers(1, 90, 2)
    fov_mask = create_disk(shape, 0.55 * min(shape)) & (rng.random(shape) > 0.002)
    block_mask = rng.random(shape) < 10 ** rng.uniform(-2, 0)
    options = {"style": rng.choice(["outline", "tint"]), "opacity": rng.uniform(0.1, 1)}
    tensors = draw_mask(block_mask, scale, fov_mask, **options)
    is_changed = (tensors.image.numpy() != TISSUE).any(2)
    assert np.array_equal(tensors.block_mask, block_mask & fov_mask)
    assert is_changed[upscale_mask(block_mask & fov_mask, scale)].all()
    assert not is_changed[upscale_mask(~fov_mask, scale)].any()


def test_contour_is_smooth_and_about_one_block_outside_the_mask():
    is_changed = compute_change(create_disk((80, 80), 25)) > 0
    (contour,), _ = cv2.findContours(
        is_changed.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE
    )
    radii = np.hypot(*(contour[:, 0] - 159.5).T)
    assert radii.mean() == pytest.approx(4 * 26, abs=1.5)
    # A staircase would have the perimeter of the bounding square, which is 27% longer.
    assert cv2.arcLength(contour, True) < 1.08 * 2 * np.pi * radii.mean()


def test_neighboring_blocks_merge_into_one_region():
    block_mask = np.zeros((60, 60), bool)
    block_mask[20:40:3, 20:40:3] = True
    change = compute_change(block_mask)
    assert np.unique(change[90:140, 90:140]).tolist() == [change[100, 100]] != [0]


@pytest.mark.parametrize(("side", "scale"), [(210, 4), (420, 2), (840, 1), (420, 4)])
def test_line_width_follows_the_output_size(side, scale):
    block_mask = np.zeros((side, side), bool)
    block_mask[:, side // 2 :] = True
    row = compute_change(block_mask, scale)[side * scale // 2, : side * scale * 3 // 4]
    line_width = (row - row[-1]).clip(0).sum() / (row.max() - row[-1])
    # The distance field is approximate, and the antialiased outer edge is not counted in full.
    assert 0.55 < line_width / (side * scale / 420) < 1.2


@pytest.mark.parametrize("style", ["outline", "tint"])
@pytest.mark.parametrize("blur_sigma", [0.3, 1, 4])
def test_visible_change_grows_with_the_masked_area(style, blur_sigma):
    noise = cv2.GaussianBlur(np.random.default_rng(0).random((72, 90)), None, blur_sigma)
    changes = [
        compute_change(noise <= np.quantile(noise, fraction), style=style).mean()
        for fraction in (0.01, 0.05, 0.18, 0.3, 0.5, 0.75, 0.95, 1)
    ]
    assert np.all(np.diff(changes) > 0)


def test_fill_is_flat_and_retains_vessel_contrast():
    image = np.full((160, 160, 3), TISSUE, np.uint8)
    image[:, 80] -= 40
    drawn = draw_mask(np.ones((40, 40)), color=image).image.numpy()[20:-20, 20:-20].astype(int)
    assert (drawn[:, :60] == drawn[0, 0]).all()
    assert (drawn[:, 59] - drawn[:, 60]).min() >= 0.65 * 40


def test_style_and_opacity_determine_the_fill():
    block_mask = create_disk((40, 40), 10)
    outline, tint, faint_outline = (
        compute_change(block_mask, **options)[80, 80]
        for options in ({}, {"style": "tint"}, {"opacity": 0.35})
    )
    assert tint > 1.6 * outline
    assert faint_outline == pytest.approx(outline / 2, abs=2)
    for style in ("inset", "label"):
        assert not compute_change(block_mask, style=style).any()


@pytest.mark.parametrize("color", [TISSUE, (230, 160, 60), (30, 10, 10), (255, 255, 255)])
def test_line_is_blue_after_video_encoding(tmp_path, color):
    image = draw_mask(create_disk((60, 60), 20), color=color).image.numpy()
    write_video(tmp_path / "a.mp4", [image])
    decoded = next(read_frames(tmp_path / "a.mp4")).source.astype(int)
    change = np.abs(image.astype(int) - color).sum(2)
    red, green, blue = np.median(decoded[change > 0.9 * change.max()], axis=0)
    assert blue > max(red, green) + 30
