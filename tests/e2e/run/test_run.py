"""Whole runs on files: what comes out, and what is refused."""

import os
import wave
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from support import (
    create_untrained_network,
    decode_video,
    generate_frames,
    load_images,
    make_video,
    read_timestamps,
    save_images,
)

from endostream import EndostreamError, InputError, Processor, run
from stages.media.readers.factory import read_frames
from stages.metrics.psnr import psnr
from stages.sr.network import SRNetwork
from stages.trust.calibration import get_shipped_calibration_path

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
pytestmark = pytest.mark.usefixtures("in_scratch")


def test_output_preserves_frame_timestamps():
    pts_ms = [8000, 8033, 8040, 8540, 8573, 10000]
    run(make_video(Path("a.mkv"), generate_frames(6), times_ms=pts_ms), "out.mp4")
    assert read_timestamps("out.mp4") == pytest.approx((np.array(pts_ms) - 8000) / 1000, abs=0.001)
    assert {(frame.width, frame.height) for frame in decode_video("out.mp4")} == {(192, 160)}


def test_default_video_is_within_40_db_of_the_lossless_output():
    source = make_video(Path("a.mp4"), generate_frames(6, 180, 144, noise=8))
    run(source, "out.mp4")
    run(source, "out/")
    run(source, "plain/", overlay=False)
    images = (load_images(Path(name)) for name in ("out", "plain"))
    for frame, exact, plain in zip(read_frames(Path("out.mp4")), *images, strict=True):
        assert psnr(frame.source @ LUMA_WEIGHTS, exact @ LUMA_WEIGHTS) >= 40
        # Chroma subsampling blurs the color of the overlay's lines over two more pixels.
        is_drawn = (exact != plain).any(2).view(np.uint8)
        is_tissue = cv2.dilate(is_drawn, np.ones((5, 5), np.uint8)) == 0
        assert is_tissue.mean() > 0.2
        assert psnr(frame.source[is_tissue], exact[is_tissue]) >= 40


def test_images_of_any_size_share_no_state():
    frames = generate_frames(2) + generate_frames(1, 31, 17)
    run(save_images(Path("in"), frames), "out/", stills=True, scale=2)
    for image, actual in zip(frames, load_images(Path("out")), strict=True):
        assert np.array_equal(actual, Processor(scale=2).push(image).frame)


def test_a_crop_is_processed_alone():
    (image,) = generate_frames(1)
    run(save_images(Path("in"), [image]) / "0.png", "out.png", crop=(5, 3, 21, 30))
    assert np.array_equal(load_images(Path())[0], Processor().push(image[3:33, 5:26]).frame)


def test_frames_are_unchanged_with_networks_disabled():
    frames = generate_frames(3)
    report = run(save_images(Path("in"), frames), "out/", sr=False, enhance=False, overlay=False)
    assert np.array_equal(load_images(Path("out")), frames)
    assert report.status == {"unchecked": 3}


def test_a_model_without_its_own_error_network_is_unchecked(clip, caplog):
    create_untrained_network(SRNetwork, "realtime").save(Path("mine"))
    assert run(clip, model="mine").status == {"unchecked": 12}
    assert "train trust" in caplog.text
    with pytest.raises(InputError, match="trained for another SR model"):
        run(clip, model="mine", trust_model="realtime")
    with pytest.raises(InputError, match="--trust-model"):
        run(clip, model="mine", calibration=get_shipped_calibration_path("realtime"))


def test_output_omits_input_metadata_and_audio(caplog):
    def prepare(stream):
        stream.metadata["title"] = stream.container.metadata["title"] = "CANARY"
        audio = stream.container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), "fltp", "mono")
        silence.rate = 8000
        silence.pts = 0
        stream.container.mux(audio.encode(silence) + audio.encode())

    source = make_video(Path("a.mkv"), generate_frames(3), prepare=prepare)
    assert b"CANARY" in source.read_bytes()
    run(source, "out.mkv", report="report.json")
    assert b"CANARY" not in Path("out.mkv").read_bytes() + Path("report.json").read_bytes()
    with av.open("out.mkv") as file:
        assert not file.streams.audio
    assert "sound is left out" in caplog.text


def test_the_input_is_never_overwritten(clip):
    Path("soft.mp4").symlink_to(clip)
    os.link(clip, "hard.mp4")
    directory = save_images(Path("in"), generate_frames(1), ["000000.png"])
    image = directory / "000000.png"
    before = clip.read_bytes(), image.read_bytes()
    attempts = [(clip, {"output": name}) for name in ("clip.mp4", "soft.mp4", "hard.mp4")]
    attempts += [
        (clip, {"report": clip}),
        (directory, {"report": image}),
        (directory, {"masks": directory}),
    ]
    attempts += [(directory, {"output": "in/../in/"}), (image, {"output": "in/"})]
    for source, outputs in attempts:
        with pytest.raises(InputError, match="would overwrite the input"):
            run(source, overwrite=True, **outputs)
    assert (clip.read_bytes(), image.read_bytes()) == before


def test_overwrite_is_required_and_removes_stale_frames(clip):
    run(clip, Path("out"), report="out/report.json")
    Path("out/20240102.png").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        run(clip, "out/")
    run(save_images(Path("in"), generate_frames(2)), "out/", overwrite=True)
    assert sorted(p.name for p in Path("out").iterdir()) == [
        "000000.png",
        "000001.png",
        "20240102.png",
        "report.json",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mp4", None, "does not exist"),
        ("a.mp4", b"", "is empty"),
        ("a.mp4", b"not a video" * 99, "is not a video"),
        ("a.txt", b"Some notes.\n" * 999, "is not a video"),
        ("a.png", b"not an image", "is not an image"),
        ("a.mp4", b"\0\0\0\x14ftypisom\0\0\0\0isom", "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_preserves_existing_output(name, content, message):
    if content is not None:
        Path(name).write_bytes(content)
    Path("out.mp4").write_text("old")
    with pytest.raises(InputError, match=message):
        run(name, "out.mp4", overwrite=True)
    assert Path("out.mp4").read_text() == "old"


def test_audio_only_file_and_empty_directory_are_rejected():
    with wave.open("a.wav", "w") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(1600))
    with pytest.raises(InputError, match="no video stream"):
        run("a.wav")
    with pytest.raises(InputError, match="holds no images"):
        run(".")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output": "nowhere/a.mp4"}, "there is no folder"),
        ({"output": "clip.mp4/frames/"}, "is not a folder"),
        ({"output": "a.gif"}, "end it in /"),
        ({"output": "a.png"}, "can hold one frame"),
        ({"output": "a/", "masks": "a"}, "two outputs"),
        ({"masks": "m", "sr": False}, "no mask without super-resolution"),
        ({"output": "a.mp4", "crop": "40,0,20,20"}, "reaches outside frame 0"),
        ({"alpha": 0.001}, "needs 999 calibration procedures"),
        ({"failure_db": 22.5}, "no failure level of 22.5"),
        ({"config": "paper"}, "endostream train"),
        ({"device": "cuda:63"}, "GPUs"),
        ({"device": "gpu"}, "auto, cpu, cuda"),
        ({"calibration": "clip.mp4"}, "not an endostream calibration"),
    ],
    ids=str,
)
def test_invalid_arguments_are_rejected_before_writing(clip, arguments, message):
    with pytest.raises(InputError, match=message):
        run(clip, **arguments)
    assert list(Path().iterdir()) == [Path("clip.mp4")]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")
def test_full_disk_is_reported(clip):
    Path("out.mp4").symlink_to("/dev/full")
    with pytest.raises(EndostreamError, match=r"cannot write out\.mp4: No space left"):
        run(clip, "out.mp4", overwrite=True)


def test_a_report_is_written_through_a_link(clip):
    Path("link.json").symlink_to("real.json")
    run(clip, report="link.json")
    assert Path("link.json").is_symlink() and "frames_out" in Path("real.json").read_text()
