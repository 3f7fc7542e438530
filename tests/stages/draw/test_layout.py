"""The labels and the inset: their corners, and what they cover."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from support import create_checked_frame, load_images, run_steps, save_images

from endostream import Processor, run
from pipeline.config.settings import load_settings
from stages.core.frame import OutsideReason, SignalWarning, Status
from stages.draw.layout import CORNERS, select_layout
from stages.draw.options import OverlayOptions
from stages.draw.renderer import Renderer
from stages.draw.step import Draw
from stages.media.colorspace import ColorConverter, as_video_frame
from stages.media.writers.label import draw_label, get_corner_view
from stages.metrics.psnr import psnr
from stages.utils.errors import InputError

TISSUE = (200, 110, 90)
SHAPE = (240, 320)
NO_NETWORKS = {"sr": False, "enhance": False}


def create_image(text_corners=(), has_border=True):
    image = np.full((*SHAPE, 3), 0 if has_border else TISSUE, np.uint8)
    cv2.circle(image, (160, 120), 115, TISSUE, -1)
    for corner in text_corners:
        origin = (4 if corner.endswith("left") else 260, 10 if corner.startswith("top") else 237)
        cv2.putText(image, "ID 123456", origin, cv2.FONT_HERSHEY_SIMPLEX, 0.35, (255, 255, 255))
    return image


def list_changed_corners(actual, image):
    is_changed = (actual != image).any(2)
    return [corner for corner in CORNERS if get_corner_view(is_changed, corner, (12, 40)).any()]


def render_image(image, block_mask, options, yuv=False, **frame_fields):
    frame = create_checked_frame(image, block_mask, status=Status.OUTSIDE)
    frame.trust.reason = OutsideReason.CONTENT
    for name, value in frame_fields.items():
        setattr(frame, name, value)
    return Renderer(True, options=options)(run_steps([Draw(True, yuv, options)], frame)).result


@pytest.mark.parametrize("has_border", [True, False])
@pytest.mark.parametrize("free_corner", CORNERS)
def test_auto_selects_the_corner_without_text(free_corner, has_border):
    image = create_image(set(CORNERS) - {free_corner}, has_border)
    assert select_layout([image], OverlayOptions()).status_label == free_corner


def test_auto_prefers_the_border_to_tissue_and_otherwise_the_bottom_left():
    image = create_image(has_border=False)
    assert select_layout([image], OverlayOptions()).status_label == "bottom-left"
    image[:, 200:] = 0
    assert select_layout([image], OverlayOptions()).status_label == "bottom-right"


def test_label_stays_in_its_corner_when_the_content_changes():
    processor = Processor(**NO_NETWORKS)
    for image in (create_image(["bottom-left"]), create_image(["bottom-right"]), create_image()):
        assert list_changed_corners(processor.push(image).frame, image) == ["bottom-right"]


@pytest.mark.usefixtures("in_scratch")
def test_corner_of_a_recording_does_not_depend_on_the_first_processed_frame():
    images = [*3 * [create_image(["bottom-left"])], create_image()]
    save_images(Path("in"), images)
    run("in", "last/", first=3, **NO_NETWORKS)
    assert list_changed_corners(load_images(Path("last"))[0], images[3]) == ["bottom-right"]
    run("in", "blanked/", first=3, blank=[0, 220, 80, 20], **NO_NETWORKS)
    assert list_changed_corners(load_images(Path("blanked"))[0], images[3]) == ["bottom-left"]


@pytest.mark.parametrize("corner", CORNERS)
def test_label_position_overrides_the_text_search(corner):
    image = create_image([corner])
    result = Processor(label_position=corner.upper(), **NO_NETWORKS).push(image)
    assert list_changed_corners(result.frame, image) == [corner]


@pytest.mark.parametrize("corner", CORNERS)
def test_labels_do_not_cover_the_inset(corner):
    image = np.full((200, 160, 3), TISSUE, np.uint8)
    options = OverlayOptions("inset", label_position=corner)
    fields = {"nbi_applied": True, "notice": SignalWarning.FROZEN}
    actual = render_image(image, np.ones((200, 160)), options, **fields).frame
    layout = select_layout([image], options)
    assert len({layout.status_label, layout.simulated_label, layout.inset}) == 3
    interior = get_corner_view(actual, layout.inset, (50, 40))[1:-1, 1:-1]
    assert (interior == interior[0, 0]).all()
    assert interior[0, 0, 2] > interior[0, 0, 0] + 100


def test_inset_shows_every_block_and_leaves_the_tissue_unchanged():
    image = create_image(has_border=False)
    for offset in range(4):
        block_mask = np.zeros(SHAPE)
        block_mask[120 + offset, 80 + offset] = 1
        actual = render_image(image, block_mask, OverlayOptions("inset")).frame
        assert np.array_equal(actual[:180], image[:180])
        inset = actual[180:, 240:].astype(int)
        assert np.argwhere(inset[..., 2] > inset[..., 0] + 100).tolist() == [[30, 20]]


def test_yuv_inset_and_labels_match_rgb():
    image = create_image()
    block_mask = np.zeros(SHAPE)
    block_mask[80:160, 80:160] = 1
    options = OverlayOptions("inset", label_position="top-right")
    rgb, yuv = (render_image(image, block_mask, options, yuv).frame for yuv in (False, True))
    actual = ColorConverter().to_rgb(as_video_frame(yuv))
    for corner in ("top-right", "bottom-left"):
        views = [get_corner_view(output, corner, (60, 80)) for output in (actual, rgb, image)]
        assert psnr(views[0], views[1]) > 30 > psnr(views[0], views[2])


def test_masked_fraction_is_that_of_the_exact_blocks_in_the_field_of_view():
    block_mask = np.zeros(SHAPE, bool)
    block_mask[::2, ::2] = True
    frame = create_checked_frame(create_image(), block_mask)
    frame.tensors.fov_mask = torch.zeros(SHAPE, dtype=torch.bool)
    frame.tensors.fov_mask[:100] = True
    assert Renderer(True)(run_steps([Draw(True)], frame)).result.masked == 0.25


@pytest.mark.parametrize("size", [(180, 144), (144, 400), (336, 336), (720, 576)])
def test_longest_label_is_wrapped_without_losing_words(size):
    text = "DAMAGED - outside calibration (unfamiliar content): 100% masked (hidden)"
    images = [np.zeros((*size[::-1], 3), np.uint8) for _ in range(2)]
    draw_label(images[0], text)
    draw_label(images[1], text[:-1] + "]")
    assert not np.array_equal(*images)
    assert not images[0][:, -2:].any() and not images[0][: size[1] * 2 // 3].any()


@pytest.mark.parametrize(
    "setting", [{"overlay_style": "hatch"}, {"overlay_opacity": 0}, {"label_position": "center"}]
)
def test_invalid_setting_is_rejected(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        load_settings(**setting)
