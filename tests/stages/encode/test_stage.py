from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support import (
    compute_max_difference,
    create_checked_frame,
    decode_video,
    generate_frames,
    load_images,
    read_timestamps,
    render_finished_frame,
    run_steps,
)

from stages.core.frame import Frame, Status
from stages.core.image import to_chw_float
from stages.core.subpixel import SCALES, to_subpixel
from stages.draw.renderer import Renderer
from stages.draw.step import Draw
from stages.draw.yuv import ToYuv
from stages.encode.stage import EncodeStage, create_writer
from stages.media.colorspace import ColorConverter, get_default_matrix
from stages.media.readers.factory import read_frames
from stages.media.writers.encoder import Encoder
from stages.media.writers.video import CONTAINERS, write_video
from stages.metrics.psnr import psnr
from stages.utils.errors import InputError


def write_frames(output, frames, masks=None):
    with closing(
        EncodeStage(
            [create_writer(str(output))], masks and create_writer(f"{masks}/"), Renderer(False)
        )
    ) as stage:
        for frame in frames:
            stage.process(run_steps([Draw(False, str(output).endswith(".mp4"))], frame))


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_variable_timestamps_and_pixel_aspect_are_preserved(tmp_path, suffix):
    timestamps = [0, 0.0053, 0.04, 1.61, 1.65, 4.0]
    path = tmp_path / f"a:b{suffix}"
    frames = zip(timestamps, generate_frames(6), strict=True)
    write_frames(
        path,
        [
            Frame(index, seconds, image, pixel_aspect=Fraction(16, 15))
            for index, (seconds, image) in enumerate(frames)
        ],
    )
    assert read_timestamps(path) == pytest.approx(timestamps, abs=0.001)
    with av.open(f"file:{path}") as file:
        assert file.streams.video[0].sample_aspect_ratio == Fraction(16, 15)


@pytest.mark.parametrize(("size", "matrix"), [((64, 48), 6), ((1280, 720), 1)])
@pytest.mark.parametrize("color", [(200, 80, 70), (0, 0, 0), (255, 255, 255), (20, 160, 240)])
def test_output_has_color_tags_and_colors_round_trip(tmp_path, size, matrix, color):
    write_video(tmp_path / "a.mp4", [np.full((*size[::-1], 3), color, np.uint8)])
    (frame,) = decode_video(tmp_path / "a.mp4")
    assert (frame.colorspace, frame.color_range) == (matrix, 1)
    assert compute_max_difference(next(read_frames(tmp_path / "a.mp4")).source, color) <= 2


def test_odd_sizes_are_padded_without_shifting(tmp_path):
    image = np.zeros((33, 47, 3), np.uint8)
    image[10, 20] = 255
    write_video(tmp_path / "a.mp4", [image])
    actual = next(read_frames(tmp_path / "a.mp4")).source
    assert actual.shape == (34, 48, 3)
    assert compute_max_difference(actual[:33, :47], image) < 12


def test_frame_and_mask_are_letterboxed_after_size_change(tmp_path):
    shapes = [(40, 80), (20, 20), (80, 80)]
    frames = [
        create_checked_frame(np.full((*shape, 3), 255, np.uint8), np.ones(shape))
        for shape in shapes
    ]
    for index, frame in enumerate(frames):
        frame.index = index
        frame.pts_seconds = index / 25
    write_frames(tmp_path / "a.mp4", frames, tmp_path / "masks")
    regions = [frame.source[..., 0] > 128 for frame in read_frames(tmp_path / "a.mp4")]
    actual_shapes = [(region.any(1).sum(), region.any(0).sum()) for region in regions]
    assert actual_shapes == [(40, 80), (20, 20), (40, 40)]
    assert np.array_equal(load_images(tmp_path / "masks"), np.where(regions, 255, 0))


def test_png_stores_pixel_aspect(tmp_path):
    write_frames(tmp_path / "a.png", [Frame(0, 0, generate_frames(1)[0], pixel_aspect=Fraction(2))])
    x_dpi, y_dpi = Image.open(tmp_path / "a.png").info["dpi"]
    assert y_dpi / x_dpi == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("size", [(64, 48), (1280, 720)])
def test_subpixel_yuv_conversion_matches_swscale(scale, size):
    rng = np.random.default_rng(0)
    colors = rng.integers(0, 256, (size[1] // 2, size[0] // 2, 3), np.uint8)
    image = colors.repeat(2, 0).repeat(2, 1)
    image[::2, ::2] //= 2
    expected = ColorConverter().to_yuv(image, get_default_matrix(*size)).to_ndarray()
    actual = ToYuv()(to_subpixel(to_chw_float(image[None]), scale))
    assert compute_max_difference(actual, expected) <= 1


def test_yuv_label_matches_rgb_label(tmp_path):
    (image,) = generate_frames(1, 240, 200)
    with closing(
        EncodeStage([create_writer(str(tmp_path / "a.mp4"))], None, Renderer(True))
    ) as stage:
        stage.process(
            run_steps([Draw(True, yuv=True)], create_checked_frame(image, np.zeros((200, 240))))
        )
    expected = render_finished_frame(
        create_checked_frame(image, np.zeros((200, 240))), overlay=True
    ).frame
    actual = next(read_frames(tmp_path / "a.mp4")).source
    assert psnr(actual[-8:, :60], expected[-8:, :60]) > 40 > psnr(actual[-8:, :60], image[-8:, :60])


def test_encoder_is_selected_by_probing():
    assert Encoder().find_error(64, 48) is None
    assert "does not start" in Encoder().find_error(63, 48)
    # No NVENC supports a frame this small.
    assert Encoder("auto", 20).resolve_for_size(16, 16) == Encoder("x264", 20)
    with pytest.raises(InputError, match="use --encoder x264"):
        Encoder("nvenc").resolve_for_size(16, 16)


def test_unflagged_outside_and_unchecked_frames_render_differently():
    image = generate_frames(1, 240, 200)[0]
    empty_mask = np.zeros((200, 240))
    outside = create_checked_frame(image, empty_mask, status=Status.OUTSIDE)
    frames = [create_checked_frame(image, empty_mask), outside, Frame(0, 0, image)]
    renderings = {render_finished_frame(frame, overlay=True).frame.tobytes() for frame in frames}
    assert len(renderings | {image.tobytes()}) == 4
