from contextlib import closing

import av
import numpy as np
import pytest
from support import decode_video

from stages.core.frame import Frame
from stages.core.image import to_chw_float
from stages.core.rendered_frame import RenderedFrame
from stages.core.subpixel import SCALES, to_subpixel
from stages.draw.yuv import ToYuv
from stages.media.colorspace import ColorConverter, as_video_frame
from stages.media.readers.factory import read_frames
from stages.media.writers.encoder import Encoder
from stages.media.writers.video import CONTAINERS, VideoWriter

PERIOD = 16
SIDE = 4 * PERIOD
# From H.264 figure E-1: the (x, y) of the first chroma sample, in pixels, by AVChromaLocation.
FIRST_SAMPLE_POSITIONS = {1: (0, 0.5), 2: (0.5, 0.5), 3: (0, 0)}


def generate_chroma_waves():
    """Return RGB with flat luma, and with Cr as a sum of a cosine along each axis."""
    wave = np.cos(2 * np.pi * np.arange(SIDE) / PERIOD)
    cr = 20 * (wave[:, None] + wave)
    return np.dstack([128 + 1.402 * cr, 128 - 0.714 * cr, 128 + 0 * cr]).round().astype(np.uint8)


def measure_shifts(plane, step=1, first_position=(0, 0)):
    """Return how many pixels the cosines in `plane` are displaced by, along x and y."""
    shifts = []
    for axis, offset in enumerate(first_position):
        profile = plane.mean(axis)
        positions = offset + step * np.arange(len(profile))
        phase = np.angle(profile @ np.exp(2j * np.pi * positions / PERIOD))
        shifts.append(phase * PERIOD / (2 * np.pi))
    return shifts


def convert_in_draw_stage(image, scale):
    return ToYuv()(to_subpixel(to_chw_float(image[None]), scale)).numpy()


@pytest.mark.parametrize("suffix", CONTAINERS)
@pytest.mark.parametrize("scale", [*SCALES, None])
def test_chroma_lies_where_the_stream_says(tmp_path, suffix, scale):
    image = generate_chroma_waves()
    path = tmp_path / f"a{suffix}"
    with closing(VideoWriter(path, Encoder(quantiser=1))) as writer:
        writer.write(
            convert_in_draw_stage(image, scale) if scale else image,
            RenderedFrame.from_source(Frame(0, 0, image)),
        )
        writer.write(image, RenderedFrame.from_source(Frame(1, 0.04, image)))

    frame = decode_video(path)[0]
    cr_plane = frame.to_ndarray()[-SIDE // 4 :].reshape(SIDE // 2, SIDE // 2)
    first_position = FIRST_SAMPLE_POSITIONS[frame.chroma_location]
    assert measure_shifts(cr_plane, 2, first_position) == pytest.approx([0, 0], abs=0.05)
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert codec.chroma_sample_location == frame.chroma_location
    red_plane = next(read_frames(path)).source[..., 0]
    assert measure_shifts(red_plane) == pytest.approx([0, 0], abs=0.05)


def test_the_viewer_converts_yuv_without_a_shift():
    yuv = convert_in_draw_stage(generate_chroma_waves(), 2)
    red_plane = ColorConverter().to_rgb(as_video_frame(yuv))[..., 0]
    assert measure_shifts(red_plane) == pytest.approx([0, 0], abs=0.05)
