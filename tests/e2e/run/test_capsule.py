"""Repeats, the field of view, blanking, ranges and audio."""

import csv
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    decode_video,
    generate_frames,
    load_images,
    make_video,
    read_timestamps,
    save_images,
)

from endostream import InputError, Processor, run
from stages.analysis.duplicates import DuplicateDetector
from stages.analysis.field_of_view import FieldOfView
from stages.data.synthetic import apply_capsule_fov, underexpose_image
from stages.media.readers.factory import read_frames

CAPSULE_IMAGES = [
    apply_capsule_fov(generate_frames(1, 160, 160, seed=seed)[0]) for seed in range(4)
]
pytestmark = pytest.mark.usefixtures("in_scratch")


def read_csv_rows(name="t.csv"):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def add_lesion(image, x=70, y=90, radius=3, change=(0, -10, -10)):
    lesion_mask = cv2.circle(np.zeros(image.shape[:2], np.uint8), (x, y), radius, 1, -1)
    return (image + lesion_mask[..., None] * np.array(change)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("placement", ["threads", "processes"])
def test_identical_frames_reuse_the_result(placement):
    first, second = generate_frames(2, noise=6)
    almost = second.copy()
    almost[5, 5, 0] ^= 1
    save_images(Path("in"), [first, *20 * [second], almost])
    report = run("in", ["out/", "o.mp4"], masks="m", csv="t.csv", placement=placement)
    assert report.repeats == 19 and [row["repeat"] for row in read_csv_rows()][-2:] == ["1", "0"]
    output_images = load_images(Path("out"))
    masks = load_images(Path("m"))
    processor = Processor()
    assert len(masks) == len(decode_video("o.mp4")) == 22 and np.array_equal(masks[1], masks[20])
    buffer = np.empty_like(first)
    for image, expected in zip([first, *20 * [second], almost], output_images, strict=True):
        buffer[:] = image
        result = processor.push(buffer)
        assert np.array_equal(result.frame, expected)
        result.frame[:] = 0


def test_skip_repeats_skips_lossy_duplicates_but_not_lesions():
    frames = [image for image in CAPSULE_IMAGES for _ in range(5)]
    frames[7] = add_lesion(frames[7])
    make_video(Path("a.mpg"), frames, "mpeg2video", options={"qmin": "2", "qmax": "2"})
    assert run("a.mpg", scale=1).repeats < 12
    report = run("a.mpg", "out/", csv="t.csv", skip_repeats=True, scale=1, overlay=False)
    assert report.repeats >= 13 and [read_csv_rows()[n]["repeat"] for n in (7, 8)] == ["0", "0"]
    green = [image[89:92, 69:72, 1].mean() for image in load_images(Path("out"))]
    assert green[7] < min(green[6], green[9]) - 4


@given(
    st.integers(40, 120),
    st.integers(40, 120),
    st.sampled_from([(0, -8, -8), (9, 0, 0), (-6, -6, -6)]),
)
def test_faint_lesion_in_noise_is_not_a_repeat(x, y, change):
    plain = CAPSULE_IMAGES[0].clip(20, 235)
    noisy = (plain + np.random.default_rng(x).normal(0, 1, plain.shape)).round().astype(np.uint8)
    detector = DuplicateDetector(lossy=True)
    frames = plain, noisy, add_lesion(noisy, x, y, 3, change)
    assert [detector.is_repeat(frame, False) for frame in frames] == [False, True, False]


def add_border(image, text=True):
    canvas = np.full((190, 260, 3), 8, np.uint8)
    canvas[20:180, 90:250] = np.maximum(image, 8)
    return cv2.putText(canvas, "Eve", (4, 30), 0, 0.9, (255, 255, 255), 2) if text else canvas


def test_fov_detection_tolerates_text_and_dark_first_frame():
    save_images(
        Path("in"), [add_border(image) for image in (CAPSULE_IMAGES[0] // 20, *CAPSULE_IMAGES)]
    )
    run("in", "out/", crop_surround=True, scale=1)
    assert all(np.allclose(image.shape[:2], 160, atol=3) for image in load_images(Path("out")))
    # Tissue that fades into darkness is all field.
    fade = np.clip(np.linspace(-0.4, 1, 160), 0, 1)[None, :, None] ** 2
    assert (
        FieldOfView.from_images([(generate_frames(1, 160, 160)[0] * fade).astype(np.uint8)])
        .create_mask()
        .all()
    )


def test_cropping_the_surround_loses_no_tissue():
    save_images(Path("two"), [np.pad(np.hstack(CAPSULE_IMAGES[:2]), ((20, 20), (0, 0), (0, 0)))])
    run("two", "out/", crop_surround=True, sr=False)
    assert np.allclose(load_images(Path("out"))[0].shape[:2], (160, 320), atol=3)
    save_images(
        Path("mixed"), [*30 * [add_border(CAPSULE_IMAGES[0])], *generate_frames(1, 260, 190)]
    )
    with pytest.raises(InputError, match="frame 30 shows tissue outside"):
        run("mixed", crop_surround=True, sr=False)


def test_border_does_not_affect_exposure_or_masked_area():
    for name, text in (("plain", False), ("text", True)):
        save_images(Path(name), [add_border(underexpose_image(CAPSULE_IMAGES[1]), text)])
        run(
            name,
            f"{name}-out/",
            masks=f"{name}-m",
            csv=f"{name}.csv",
            scale=1,
            overlay=False,
            failure_db=34,
            alpha=0.02,
        )
    plain, text = (load_images(Path(f"{n}-out"))[0][60:140, 130:210] for n in ("plain", "text"))
    assert plain.mean() > 1.3 * underexpose_image(CAPSULE_IMAGES[1])[40:120, 40:120].mean()
    assert abs(plain.mean() - text.mean()) < 4
    fov_mask = add_border(CAPSULE_IMAGES[1], False).max(2) > 8
    area = (load_images(Path("text-m"))[0][fov_mask] > 0).mean()
    assert area > 0.02 and float(read_csv_rows("text.csv")[0]["masked_area"]) == pytest.approx(
        area, rel=0.15
    )


def test_blanked_regions_reach_no_output():
    save_images(Path("named"), [add_border(CAPSULE_IMAGES[0])])
    save_images(Path("nameless"), [add_border(CAPSULE_IMAGES[0], text=False)])
    for name in ("named", "nameless"):
        run(name, f"{name}-out/", blank=["0,0,80,40", (0, 100, 5, 5)], side_by_side=True, scale=2)
    assert np.array_equal(*(load_images(Path(f"{n}-out")) for n in ("named", "nameless")))
    save_images(Path("sizes"), [add_border(CAPSULE_IMAGES[0]), CAPSULE_IMAGES[0]])
    with pytest.raises(InputError, match="frame 1 is 160x160, but the region"):
        run("sizes", blank="0,0,80,40")
    with pytest.raises(InputError, match="blank 250,0,80,40 reaches outside"):
        run("named", blank=[250, 0, 80, 40])


def test_frame_range_keeps_source_indices_and_lossless_pixels():
    make_video(Path("a.mp4"), generate_frames(30, 48, 40), options={"g": "5"})
    run(
        "a.mp4",
        ["out/", "o.mkv"],
        csv="t.csv",
        first=12,
        last=17,
        lossless=True,
        scale=1,
        crop="0,0,33,21",
    )
    assert [file.name for file in sorted(Path("out").iterdir())] == [
        f"{n:06d}.png" for n in range(12, 18)
    ]
    assert [(row["frame"], row["seconds"]) for row in read_csv_rows()][::5] == [
        ("12", "0.48"),
        ("17", "0.68"),
    ]
    assert np.array_equal([f.source for f in read_frames(Path("o.mkv"))], load_images(Path("out")))
    assert decode_video("o.mkv")[0].time == 0


def test_resolution_change_does_not_stretch_frames():
    parts = [
        make_video(Path("a.ts"), generate_frames(3, *size)).read_bytes()
        for size in ((64, 48), (32, 48))
    ]
    Path("a.ts").write_bytes(b"".join(parts))
    run("a.ts", ["out/", "o.mp4"], scale=1, overlay=False)
    assert [image.shape[1] for image in load_images(Path("out"))] == [64] * 3 + [32] * 3
    last = decode_video("o.mp4")[-1].to_ndarray(format="rgb24")
    assert last[:, :12].max() < 12 and last[:, 20:44, 0].min() > 50


@pytest.mark.parametrize(
    ("source", "codec"), [("mkv", "pcm_s16le"), ("mp4", "aac"), ("ts", "mp2"), ("avi", "pcm_s16le")]
)
@pytest.mark.parametrize(("output", "first"), [("mp4", 0), ("mkv", 20), ("ts", 20)])
def test_retained_audio_stays_synchronized(source, codec, output, first):
    def prepare(stream):
        track = stream.container.add_stream(codec, 32000, layout="mono")
        samples = np.zeros((1, 96000), "f4")
        samples[0, 64000:66000] = np.sin(np.arange(2000) / 4) / 2
        audio = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
        audio.rate = 32000
        audio.pts = 0
        stream.container.mux(track.encode(audio) + track.encode())

    make_video(
        Path(f"a.{source}"),
        generate_frames(75),
        "mpeg4" if source == "avi" else "libx264",
        prepare=prepare,
    )
    run(f"a.{source}", f"o.{output}", audio=True, first=first, sr=False)
    with av.open(f"o.{output}") as file:
        audio_chunks = [
            (frame.time, np.abs(frame.to_ndarray()[0]) > 0.1) for frame in file.decode(audio=0)
        ]
    beep = next(start + loud.argmax() / 48000 for start, loud in audio_chunks if loud.any())
    assert beep == pytest.approx(decode_video(f"o.{output}")[50 - first].time, abs=0.02)
    assert read_timestamps(f"o.{output}") == pytest.approx(np.arange(75 - first) / 25, abs=0.001)


def test_audio_continues_after_format_change():
    def part(layout):
        def prepare(stream):
            track = stream.container.add_stream("mp2", 32000, layout=layout)
            audio = av.AudioFrame.from_ndarray(
                np.sin(np.arange(32000, dtype="f4") / 4)[None] / 2, "fltp", "mono"
            )
            audio.rate = 32000
            audio.pts = 0
            stream.container.mux(track.encode(audio) + track.encode())

        return make_video(Path("a.ts"), generate_frames(25), prepare=prepare).read_bytes()

    Path("a.ts").write_bytes(part("stereo") + part("mono"))
    run("a.ts", "o.mp4", audio=True, sr=False)
    with av.open("o.mp4") as file:
        audio = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert len(audio) == pytest.approx(96000, abs=2500) and audio[60000:90000].std() > 0.15
