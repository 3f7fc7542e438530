"""Fidelity requirements for the shipped SR weights."""

import cv2
import numpy as np
import pytest
from figures import assert_matches_figures
from skimage.color import deltaE_ciede2000, rgb2lab
from support import generate_frames

from endostream import Processor
from stages.data.clips import read_first_frames, resize_clip, trim_clip
from stages.data.dataset import list_split_items
from stages.data.degradations import DEGRADATIONS, add_noise, downscale_clip
from stages.media.readers.factory import read_frames
from stages.metrics.psnr import psnr

STRONG_RED = (150, 30, 30)
FAINT_RED = (190, 70, 60)
FAINT_RED_GAIN = (1, 0.8, 0.8)
MODELS = ["realtime", "native", "quality"]
MIN_RECURRENT_GAIN_DB = {"realtime": 0.5, "native": 0.25, "quality": 0.5}
SPOT_DEGRADATIONS = {
    "noise of sigma 2": lambda clip, rng: add_noise(downscale_clip(clip), 2, rng),
    "compressed": DEGRADATIONS["compressed"],
    "camera": DEGRADATIONS["camera"],
}


def create_upscaler(model):
    processor = Processor(model=model, enhance=False, overlay=False)
    return lambda image: processor.push(image).frame


@pytest.fixture(params=MODELS)
def upscale_frame(request):
    return create_upscaler(request.param)


@pytest.mark.parametrize("sigma", [0, 15])
@pytest.mark.parametrize("frame_count", [200, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("model", MODELS)
def test_static_scene_psnr_is_stable(model, sigma, frame_count):
    (ground_truth,) = generate_frames(1, 128, 96)
    rng = np.random.default_rng(0)
    lr = downscale_clip(ground_truth[None])[0]
    frames = [add_noise(lr, sigma, rng) for _ in range(frame_count)]
    for frame in frames[::2]:  # A duplicate frame would bypass the network.
        frame[0, 0, 0] ^= 1
    outputs = list(map(create_upscaler(model), frames))
    (expected,) = resize_clip(ground_truth[None], *outputs[0].shape[1::-1])
    scores = [psnr(output, expected) for output in outputs]
    assert np.mean(scores[-20:]) > np.mean(scores[20:40]) - 0.5
    min_gain_db = MIN_RECURRENT_GAIN_DB[model] if sigma else -0.1
    assert np.mean(scores[20:40]) > scores[0] + min_gain_db


def create_spot_mask():
    """Return 20 spots, each two input pixels wide, so that noise averages out."""
    spot_mask = np.zeros((320, 384), bool)
    for row, column in np.ndindex(4, 5):
        spot_mask[40 + 64 * row :][:8, 40 + 64 * column : 48 + 64 * column] = True
    return spot_mask


def measure_spot_contrast(upscale_frame, clip):
    """Return the contrast in the spots' frame and in the last, as percentages of bicubic's."""
    sr_frames = list(map(upscale_frame, clip))
    size = sr_frames[0].shape[1::-1]
    step = 384 // size[0]
    spot_mask = create_spot_mask()[::step, ::step]
    bicubic_frames = [cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC) for frame in clip]

    def measure_change(frames, index):
        return (frames[index][spot_mask].astype(float) - frames[-3][spot_mask]).mean(0)

    reference = measure_change(bicubic_frames, -2)
    changes = np.stack([measure_change(sr_frames, index) for index in (-2, -1)])
    return 100 * changes @ reference / (reference @ reference)


# At sigma 15 the faint spot is too close to the noise, and is attenuated.
@pytest.mark.parametrize(
    ("color", "sigma"),
    [
        (STRONG_RED, 0),
        (STRONG_RED, 3),
        (STRONG_RED, 15),
        (FAINT_RED, 0),
        (FAINT_RED, 3),
        (FAINT_RED, 8),
    ],
)
def test_transient_red_spot_is_preserved_without_ghosting(upscale_frame, sigma, color):
    ground_truth = np.stack(generate_frames(1, 384, 320) * 12)
    ground_truth[-2, create_spot_mask()] = color
    clip = add_noise(downscale_clip(ground_truth), sigma, np.random.default_rng(0))
    kept_percent, left_percent = measure_spot_contrast(upscale_frame, clip)
    assert kept_percent >= 80
    assert abs(left_percent) < 10


@pytest.mark.parametrize(
    "model", ["realtime", "native", pytest.param("quality", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("degradation", SPOT_DEGRADATIONS)
def test_faint_spot_on_real_tissue_matches_published_figures(shared, model, degradation):
    percentages = []
    for item in list_split_items(shared / "data/stills/colon", "val")[::6]:
        ground_truth = read_first_frames(item, 1)[:, 96:416, 128:512].repeat(8, axis=0)
        spot_mask = create_spot_mask()
        ground_truth[-2, spot_mask] = ground_truth[-2, spot_mask] * FAINT_RED_GAIN
        clip = SPOT_DEGRADATIONS[degradation](ground_truth, np.random.default_rng(0))
        percentages.append(measure_spot_contrast(create_upscaler(model), clip))
    measured = dict(zip(("kept_percent", "left_percent"), np.mean(percentages, 0), strict=True))
    assert_matches_figures("transient_spot", {f"{model}, {degradation}": measured})


@pytest.mark.parametrize("model", MODELS)
def test_clean_input_at_1x_is_no_worse_than_it_went_in(shared, model):
    processor = Processor(model=model, scale=1, stills=True, enhance=False, overlay=False)
    gains_db = []
    for item in list_split_items(shared / "data/stills/colon", "val")[::3]:
        image = trim_clip(read_first_frames(item, 1))
        (source,) = downscale_clip(image)
        (expected,) = resize_clip(image, *source.shape[1::-1])
        gains_db.append(psnr(processor.push(source).frame, expected) - psnr(source, expected))
    assert np.mean(gains_db) >= 0


@pytest.mark.parametrize(
    "name", ["capsule/polyp-a", "capsule/pillcam-colon.wmv", "video/train/cholec-256-00.mp4"]
)
def test_local_color_is_preserved(upscale_frame, shared, name):
    def to_blurred_lab(image):
        return rgb2lab(cv2.blur(image.astype(np.float32), (5, 5)) / 255)

    for frame, _ in zip(read_frames(shared / "data" / name), range(3), strict=False):
        size = frame.source.shape[1::-1]
        downscaled = cv2.resize(upscale_frame(frame.source), size, interpolation=cv2.INTER_AREA)
        assert deltaE_ciede2000(to_blurred_lab(downscaled), to_blurred_lab(frame.source)).mean() < 1
