import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import generate_frames, load_images, make_video

from endostream import Processor, run
from stages.analysis.field_tracker import FieldTracker, detect_fov_mask
from stages.data.degradations import add_noise
from stages.data.synthetic import apply_capsule_fov

(TISSUE,) = generate_frames(1, 160, 128)
DISTANCES = np.hypot(*(np.indices(TISSUE.shape[:2]) - np.array([64, 80])[:, None, None]))


def apply_circular_border(image, radius):
    return np.where((radius >= DISTANCES)[..., None], image, 0)


@pytest.mark.parametrize(("gain", "noise_sigma"), [(1, 0), (1, 15), (0.1, 0)])
def test_mask_excludes_the_border_its_rim_and_its_text(gain, noise_sigma):
    image = apply_circular_border((TISSUE * gain).astype(np.uint8), 55)
    cv2.putText(image, "12:34", (2, 10), cv2.FONT_HERSHEY_PLAIN, 0.6, (255, 255, 255))
    mask = detect_fov_mask(add_noise(image, noise_sigma, np.random.default_rng(0)))
    assert mask[DISTANCES < 51].all()
    assert not mask[DISTANCES > 56].any()


def test_frame_without_a_border_is_entirely_in_the_field_of_view():
    assert detect_fov_mask(TISSUE).all()
    assert detect_fov_mask(TISSUE // 6).all()


def test_field_grows_at_once_when_tissue_appears_in_the_border():
    tracker = FieldTracker()
    assert not tracker.update_mask(apply_circular_border(TISSUE, 40), False)[DISTANCES > 42].any()
    restored = FieldTracker()
    restored.load_state_dict(tracker.state_dict())
    for radius in (40, 58, 40):
        image = apply_circular_border(TISSUE, radius)
        mask = tracker.update_mask(image, False)
        assert np.array_equal(restored.update_mask(image, False), mask)
    assert mask[DISTANCES < 54].all()
    assert not tracker.update_mask(image, True)[DISTANCES > 42].any()


def test_dark_tissue_inside_the_recordings_field_is_not_border():
    tracker = FieldTracker((DISTANCES <= 58).astype(np.uint8))
    mask = tracker.update_mask(apply_circular_border(TISSUE, 30), True)
    assert mask[DISTANCES < 54].all()
    assert not mask[DISTANCES > 59].any()


def test_recording_without_a_border_never_gets_one(tmp_path):
    clip = [apply_circular_border(TISSUE, 40), TISSUE]
    make_video(tmp_path / "clip.mkv", clip, "ffv1", "bgr0")
    run(tmp_path / "clip.mkv", masks=tmp_path / "masks", scale=1, failure_db=34, alpha=0.02)
    first_mask, _ = load_images(tmp_path / "masks")
    assert first_mask[DISTANCES > 39].any()


def test_run_never_masks_the_border_or_its_rim():
    result = Processor(failure_db=34, alpha=0.02).push(apply_circular_border(TISSUE, 55))
    assert not result.blocks[DISTANCES > 54].any()
    assert result.masked == pytest.approx(result.blocks[DISTANCES < 53].mean(), abs=0.05)
    assert result.masked > 0.2


@given(st.integers(1, 600), st.integers(1, 600), st.integers(0, 40))
def test_mask_has_the_frames_shape_and_is_never_empty(width, height, border_width):
    image = np.pad(np.full((height, width, 3), 150, np.uint8), [2 * [border_width]] * 2 + [(0, 0)])
    mask = detect_fov_mask(image)
    assert mask.shape == image.shape[:2]
    assert mask.any()


def test_rim_of_a_field_that_reaches_the_frames_edge_is_excluded():
    (tissue,) = generate_frames(1, 336, 336)
    mask = detect_fov_mask(apply_capsule_fov(tissue))
    assert np.flatnonzero(mask.any(0))[[0, -1]].tolist() == [4, 331]
