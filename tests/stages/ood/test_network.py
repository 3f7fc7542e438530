"""The shipped OOD network, through the statuses that it gives."""

from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data
from support import generate_frames

from endostream import OutsideReason, Processor
from stages.analysis.field_tracker import detect_fov_mask
from stages.data.degradations import compress_jpeg
from stages.data.synthetic import apply_capsule_fov
from stages.media.readers.factory import read_frames
from stages.ood.network import OodNetwork

COLOR_BARS = [(1, 1, 1), (1, 1, 0), (0, 1, 1), (0, 1, 0), (1, 0, 1), (1, 0, 0), (0, 0, 1)]
(TISSUE,) = generate_frames(1, 160, 128, noise=3)


def shrink_image(image):
    return cv2.resize(image, (160, 128), interpolation=cv2.INTER_AREA)


@cache
def get_processor():
    return Processor()


IMAGE_FACTORIES = {
    "tissue": (lambda: TISSUE, None),
    "a capsule's field": (lambda: apply_capsule_fov(TISSUE[:, :128]), None),
    "far more noise": (lambda: generate_frames(1, 160, 128, noise=40)[0], OutsideReason.NOISE),
    "heavy JPEG": (lambda: compress_jpeg(TISSUE[None], 6)[0], OutsideReason.COMPRESSION),
    "blur": (lambda: cv2.GaussianBlur(TISSUE, (0, 0), 4), OutsideReason.BLUR),
    "black": (lambda: np.zeros_like(TISSUE), OutsideReason.DARKNESS),
}
UNRELATED_IMAGE_FACTORIES = {
    "color bars": lambda: np.tile(np.uint8(COLOR_BARS).repeat(24, 0) * 191, (128, 1, 1)),
    "a person": data.astronaut,
    "a person in dim light": lambda: data.astronaut() // 2,
    "a rocket": data.rocket,
    "a brown cat": data.chelsea,
    "a cup of coffee": data.coffee,
    "a stained section": data.immunohistochemistry,
}


@pytest.mark.parametrize("name", IMAGE_FACTORIES)
def test_frame_gets_a_mask_and_the_reason_for_its_status(name):
    create_image, expected_reason = IMAGE_FACTORIES[name]
    result = get_processor().push(create_image(), reset=True)
    assert result.reason == expected_reason
    assert result.status == ("outside calibration" if expected_reason else "calibrated")
    assert result.mask is not None


@pytest.mark.parametrize("name", UNRELATED_IMAGE_FACTORIES)
def test_image_of_something_else_is_outside_calibration(name):
    result = get_processor().push(shrink_image(UNRELATED_IMAGE_FACTORIES[name]()), reset=True)
    assert result.reason == OutsideReason.CONTENT


@pytest.mark.parametrize("name", ["capsule/polyp-a", "dark"])
def test_native_capsule_and_laparoscopy_frames_are_calibrated(shared, name):
    processor = Processor(scale=1, enhance=False)
    frames = read_frames(shared / "data" / name)
    statuses = [processor.push(frame.source).status for frame in frames]
    assert statuses.count("calibrated") >= 0.8 * len(statuses) > 0


@settings(max_examples=15)
@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 256]))
def test_descriptor_is_finite_for_any_image(width, height, value_count):
    image = np.random.default_rng(0).integers(value_count, size=(height, width, 3), dtype=np.uint8)
    descriptor = OodNetwork.load("realtime").describe_image(image, detect_fov_mask(image))
    assert np.isfinite(descriptor).all()
