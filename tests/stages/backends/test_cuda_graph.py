"""End-to-end runs on a GPU."""

from pathlib import Path

import pytest
from support import generate_frames, load_images, make_video

from endostream import Processor, run
from stages.media.readers.factory import read_frames
from stages.metrics.psnr import psnr

pytestmark = pytest.mark.gpu


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bright_images = generate_frames(12, 180, 144, noise=4)
    images = bright_images + [image // 3 for image in bright_images]
    make_video(Path("a.mkv"), images, "ffv1", "bgr0")
    return images


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"workers": "decode,sr,trust,enhance,draw,encode"},
        {"placement": "processes"},
        {"sr": False},
    ],
    ids=str,
)
def test_overlapping_streams_match_cpu_output(images, settings):
    report = run("a.mkv", "out/", device="cuda", overlay=False, **settings)
    assert (report.backend, report.frames_out) == ("cuda", 24)
    assert report.peak_memory_mb["gpu"] > 0
    assert report.stage_ms["enhance"] > 0
    reference = Processor(device="cpu", backend="eager", overlay=False, **settings)
    for image, actual in zip(images, load_images(Path("out")), strict=True):
        assert psnr(actual, reference.push(image).frame) > 45


def test_video_psnr_against_lossless_is_at_least_40_db_with_available_codecs(images):
    make_video(Path("a.mp4"), images)
    report = run("a.mp4", "out.mp4", device="cuda")
    run("a.mp4", "out/", device="cuda", decoder="software")
    assert {"upload", "download"} <= set(report.stage_ms)
    pairs = zip(read_frames(Path("out.mp4")), load_images(Path("out")), strict=True)
    assert min(psnr(frame.source, lossless) for frame, lossless in pairs) >= 40, report.codecs
