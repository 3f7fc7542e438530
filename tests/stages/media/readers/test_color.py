"""Primaries, transfer functions, matrices and chroma siting of the input."""

import av
import numpy as np
import pytest
from decoding import encode_video, read_video
from support import compute_max_difference

from stages.media.colorspace import ColorConverter
from stages.media.readers.deinterlace import deinterlace_frames
from stages.utils.errors import InputError

COLORS = np.array([(200, 80, 70), (60, 160, 90), (12, 6, 5), (255, 255, 255), (128, 128, 128)])
# Linear BT.709 to each set of primaries. The first is that of ITU-R BT.2087.
FROM_BT709 = {
    9: [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]],
    12: [[0.8225, 0.1775, 0.0], [0.0332, 0.9668, 0.0], [0.0171, 0.0724, 0.9105]],
    11: [[0.8686, 0.1289, 0.0025], [0.0345, 0.9618, 0.0036], [0.0168, 0.0710, 0.9122]],
}
LUMA_WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}


def create_flat_frame(signal, matrix, **tags):
    """Return a limited-range 10-bit frame of the non-linear RGB `signal`, from 0 to 1."""
    red, green, blue = signal
    red_weight, blue_weight = LUMA_WEIGHTS[matrix]
    luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
    samples = (
        64 + 876 * luma,
        512 + 896 * (blue - luma) / (2 - 2 * blue_weight),
        512 + 896 * (red - luma) / (2 - 2 * red_weight),
    )
    frame = av.VideoFrame(64, 64, "yuv420p10le")
    for plane, sample in zip(frame.planes, samples, strict=True):
        plane.update(np.full(plane.buffer_size // 2, round(sample), "<u2").tobytes())
    frame.colorspace = matrix
    frame.color_range = 1
    for name, value in tags.items():
        setattr(frame, name, value)
    return frame


def convert_from_bt709(color, primaries):
    return (np.array(FROM_BT709[primaries]) @ (color / 255) ** 2.4) ** (1 / 2.4)


@pytest.mark.parametrize("route", ["file", "pipe"])
@pytest.mark.parametrize(
    ("codec", "primaries", "matrix"), [("libx265", 9, 9), ("ffv1", 9, 9), ("ffv1", 12, 1)]
)
def test_wide_gamut_video_is_converted_to_bt709(tmp_path, route, codec, primaries, matrix):
    tags = {"color_primaries": primaries, "color_trc": 14}
    frames = [
        create_flat_frame(convert_from_bt709(color, primaries), matrix, **tags) for color in COLORS
    ]
    options = {"x265-params": "log-level=none:lossless=1"} if codec == "libx265" else {}
    content = encode_video(
        frames, "matroska", codec, "yuv420p10le", options, colorspace=matrix, color_range=1, **tags
    )
    actual = [frame.source[9, 9] for frame in read_video(content, route, tmp_path)]
    assert compute_max_difference(actual, COLORS) <= 1


@pytest.mark.parametrize("primaries", FROM_BT709)
@pytest.mark.parametrize(("pixel_format", "dtype"), [("rgb24", np.uint8), ("rgb48le", np.uint16)])
def test_wide_gamut_rgb_is_converted_to_bt709(primaries, pixel_format, dtype):
    signal = np.array([[convert_from_bt709(color, primaries) for color in COLORS]]).clip(0, 1)
    samples = np.rint(signal * np.iinfo(dtype).max).astype(dtype)
    frame = av.VideoFrame.from_ndarray(samples, pixel_format)
    frame.color_primaries = primaries
    assert compute_max_difference(ColorConverter().to_rgb(frame)[0], COLORS) <= (dtype == np.uint8)


def test_bt2020_matrix_implies_bt2020_primaries():
    frame = create_flat_frame(convert_from_bt709(COLORS[0], 9), 9)
    assert compute_max_difference(ColorConverter().to_rgb(frame), COLORS[0]) <= 1


def test_out_of_gamut_color_is_clipped():
    frame = create_flat_frame((0, 1, 0), 9, color_primaries=9)
    assert compute_max_difference(ColorConverter().to_rgb(frame), (0, 255, 0)) == 0


@pytest.mark.parametrize("primaries", [1, 5, 6])
def test_bt601_and_bt709_primaries_are_not_converted(primaries):
    frame = create_flat_frame(COLORS[0] / 255, 6, color_primaries=primaries)
    assert compute_max_difference(ColorConverter().to_rgb(frame), COLORS[0]) <= 1


def test_linear_light_is_gamma_encoded():
    frame = create_flat_frame((COLORS[0] / 255) ** 2.4, 1, color_trc=8)
    assert compute_max_difference(ColorConverter().to_rgb(frame), COLORS[0]) <= 1


@pytest.mark.parametrize(
    ("tag", "value", "message"),
    [("colorspace", 8, "YCgCo"), ("colorspace", 10, "constant luminance"), ("color_trc", 9, "log")],
)
def test_unsupported_color_encoding_is_refused(tag, value, message):
    with pytest.raises(InputError, match=message):
        ColorConverter().to_rgb(create_flat_frame((0, 0, 0), 1, **{tag: value}))


@pytest.mark.parametrize("pixel_format", ["yuyv422", "nv12"])
@pytest.mark.parametrize("matrix", [1, 6])
def test_deinterlacing_a_packed_format_keeps_its_matrix(pixel_format, matrix):
    frame = create_flat_frame(COLORS[0] / 255, matrix).reformat(1280, 16, pixel_format)
    ((filtered, _),) = deinterlace_frames(iter([frame]), "on")
    assert (
        compute_max_difference(ColorConverter().to_rgb(filtered), ColorConverter().to_rgb(frame))
        <= 1
    )


@pytest.mark.parametrize(
    ("location", "x_offset", "y_offset"), [(0, 0, 0.5), (1, 0.5, 0.5), (2, 0, 0), (5, 0.5, 1)]
)
def test_chroma_siting_is_honoured(tmp_path, location, x_offset, y_offset):
    """Cr is a ramp along x, and Cb along y, both zero at pixel 16 if the siting is honoured."""
    planes = np.full((48, 32), 128, np.uint8)
    blue, red = planes[32:].reshape(2, 16, 16)
    red[:] = 128 + 4 * (2 * np.arange(16) + x_offset - 16)
    blue[:] = 128 + 4 * (2 * np.arange(16)[:, None] + y_offset - 16)
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    options = {"qp": "0", "x264-params": f"chromaloc={location}"}
    content = encode_video([frame], "h264", options=options)
    (decoded,) = read_video(content, "file", tmp_path)
    assert compute_max_difference(decoded.source[16, 16], 130) <= 1
