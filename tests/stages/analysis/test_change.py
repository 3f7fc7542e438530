import cv2
import numpy as np
import pytest
from support import generate_frames

from stages.analysis.change import MAX_SIMILAR_DIFFERENCE, ChangeDetector
from stages.media.readers.factory import read_frames

# Red, pale, dark, and a change of hue at constant luma.
LESION_OFFSETS = [(0, -24, -24), (24, 24, 24), (-24, -24, -24), (24, -12, 0)]


def list_similar_flags(images):
    detector = ChangeDetector()
    return [detector.measure_change(image).is_similar for image in images]


def add_noise(image, rng):
    return np.clip(image + rng.normal(0, 2, image.shape), 0, 255).astype(np.uint8)


def draw_lesion(image, center, offset):
    """Return `image` with a disc, 7 pixels wide, whose color differs by `offset`."""
    disc = cv2.circle(np.zeros(image.shape[:2], np.uint8), center, 3, 1, -1)
    return np.clip(image + disc[..., None] * np.array(offset), 0, 255).astype(np.uint8)


def assert_only_lesions_are_shown(image, centers):
    rng = np.random.default_rng(0)
    first, second = (add_noise(image, rng) for _ in range(2))
    for center in centers:
        for offset in LESION_OFFSETS:
            images = [first, second, draw_lesion(second, center, offset), first, second]
            assert list_similar_flags(images) == [False, True, False, False, True], (center, offset)


def test_one_frame_lesion_is_never_similar_at_any_alignment_or_edge():
    image = np.clip(generate_frames(1, 50, 45)[0], 30, 220)
    centers = [(20 + x, 20 + y) for x in range(4) for y in range(4)]
    assert_only_lesions_are_shown(image, [*centers, (3, 3), (46, 41)])


@pytest.mark.parametrize("name", ["polyp-a", "pillcam-colon.wmv"])
def test_one_frame_lesion_in_a_real_frame_is_never_similar(shared, name):
    image = next(read_frames(shared / "data/capsule" / name)).source
    has_headroom = (image.min(2) > 30) & (image.max(2) < 225)
    rows, columns = np.nonzero(cv2.erode(has_headroom.view(np.uint8), np.ones((7, 7))))
    picks = np.random.default_rng(0).choice(len(rows), 12)
    assert_only_lesions_are_shown(image, [(int(columns[i]), int(rows[i])) for i in picks])


def test_slow_drift_is_shown_before_it_exceeds_the_limit():
    images = [np.full((8, 8, 3), 50 + index, np.uint8) for index in range(40)]
    shown_indices = np.flatnonzero(np.logical_not(list_similar_flags(images)))
    assert shown_indices.tolist() == list(range(0, 40, MAX_SIMILAR_DIFFERENCE + 1))


def test_lesion_that_opposes_the_drift_is_shown():
    reference = np.full((32, 32, 3), 100, np.uint8)
    drifted = reference + MAX_SIMILAR_DIFFERENCE
    for x in range(12, 16):
        lesion = draw_lesion(drifted, (x, x), (-24, -24, -24))
        assert list_similar_flags([reference, drifted, lesion]) == [False, True, False]


def test_change_is_the_mean_difference_from_the_previous_frame_of_the_same_size():
    detector = ChangeDetector()
    images = [
        np.full((side, 8, 3), level, np.uint8) for side, level in ((8, 0), (8, 3), (8, 8), (4, 8))
    ]
    actual = list(map(detector.measure_change, images))
    assert actual == [(None, False), (3, True), (5, True), (None, False)]
