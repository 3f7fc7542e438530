import av
import numpy as np
import pytest
from combing import DECOY_NAMES, generate_decoy, generate_fields, generate_freeze, weave_fields

from stages.media.readers.interlace.combing import REQUIRED_VOTES, VOTE_LIFETIME_FRAMES
from stages.media.readers.interlace.decombing import ImageDeinterlacer
from stages.media.readers.interlace.luma import get_luma
from stages.metrics.psnr import psnr


def filter_images(images, is_forced=False):
    return list(map(ImageDeinterlacer(is_forced).filter_image, images))


@pytest.mark.parametrize("name", DECOY_NAMES)
def test_progressive_images_are_returned_as_they_are(caplog, name):
    images = generate_decoy(name)
    assert list(map(id, filter_images(images))) == list(map(id, images))
    assert not caplog.messages


@pytest.mark.parametrize("seed", range(8))
def test_first_field_is_kept_at_any_size_under_static_text(seed):
    rng = np.random.default_rng(seed)
    width, height = map(int, rng.integers(90, 300, 2))
    first_row = seed % 2
    fields = generate_fields(16, width, height, speed=int(rng.integers(2, 6)))
    for image in fields:
        image[:, :20] = 0
        image[10:50:2, 4:16] = 255
    images = weave_fields(fields, ("tff", "bff")[first_row])
    actual = filter_images(images)[-1]
    assert np.array_equal(actual[first_row::2], images[-1][first_row::2])
    assert np.array_equal(actual[:, :20], images[-1][:, :20])
    assert psnr(actual, fields[-2]) > psnr(images[-1], fields[-2]) + 10


@pytest.mark.parametrize("is_forced", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_duplicate_gets_the_pixels_of_its_predecessor(seed, is_forced):
    fields = generate_fields(24)
    images = [*weave_fields(fields, "bff"), *fields[:4], *generate_decoy("stripes over motion", 4)]
    indices = np.repeat(range(len(images)), np.random.default_rng(seed).integers(1, 4, len(images)))
    expected = filter_images(images, is_forced)
    actual = filter_images([images[index] for index in indices], is_forced)
    assert np.array_equal(actual, [expected[index] for index in indices])
    assert psnr(expected[11], fields[22]) > 40


@pytest.mark.parametrize("is_forced", [False, True])
@pytest.mark.parametrize("noise_sigma", [0, 1, 3])
def test_field_order_does_not_expire_in_a_freeze(noise_sigma, is_forced):
    images = weave_fields(generate_fields(20), "bff")
    freeze = generate_freeze(images[7], 2 * VOTE_LIFETIME_FRAMES, noise_sigma)
    expected = filter_images(images, is_forced)
    actual = filter_images(images[:8] + freeze + images[8:], is_forced)
    errors = np.array(actual[8:-2], float) - expected[7]
    assert errors.std(axis=(1, 2, 3)).max() <= 1.2 * noise_sigma
    assert psnr(actual[-2], expected[-2]) > 40


def test_field_order_expires_and_is_cleared_by_a_reset():
    images = weave_fields(generate_fields(2 * (REQUIRED_VOTES + 1)), "tff")
    stripes = generate_decoy("stripes", 1)
    progressive = generate_decoy("motion", VOTE_LIFETIME_FRAMES)
    assert filter_images(images + stripes)[-1] is not stripes[0]
    assert filter_images(images + progressive + stripes)[-1] is stripes[0]
    deinterlacer = ImageDeinterlacer()
    assert list(map(deinterlacer.filter_image, images))[-1] is not images[-1]
    assert deinterlacer.filter_image(stripes[0], reset=True) is stripes[0]


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (4, 4), (16, 17), (17, 129), (300, 5)])
def test_small_images_keep_their_top_field_when_forced(shape):
    images = list(np.random.default_rng(0).integers(0, 256, (3, *shape, 3), np.uint8))
    actual = np.array(filter_images(images, is_forced=True))
    assert np.array_equal(actual[:, ::2], np.array(images)[:, ::2])


@pytest.mark.parametrize(
    "name",
    ["yuvj420p", "nv12", "yuyv422", "uyvy422", "yuv420p10le", "p010le", "bgra", "argb", "gray16be"],
)
def test_luma_is_read_from_any_pixel_format(name):
    expected = generate_fields(1, 50, 20)[0][..., 0].copy()
    frame = av.VideoFrame.from_ndarray(np.dstack([expected] * 3)).reformat(format=name)
    luma, bit_depth = get_luma(frame)
    actual = luma / 2 ** (bit_depth - 8)
    limited_range = 16 + expected * (219 / 255)
    assert min(abs(actual - expected).max(), abs(actual - limited_range).max()) < 2
