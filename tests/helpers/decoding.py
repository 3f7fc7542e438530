"""Encoding small videos in memory, and reading them by name or through standard input."""

import io
import threading
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
from live import pipe_to_stdin, redirect_stdin

from stages.media.readers.connect import CaptureOptions
from stages.media.readers.factory import read_frames
from stages.media.readers.live import Stream
from stages.utils.errors import InputError

CODEC_OPTIONS = {"libx265": {"x265-params": "log-level=none"}}


def encode_video(
    images,
    format_name,
    codec="libx264",
    pixel_format="yuv420p",
    options=None,
    container_options=None,
    is_seekable=True,
    has_audio=False,
    **codec_attributes,
):
    """Return `images` as a 25 fps video. Unless `is_seekable`, it is written as if to a pipe."""
    buffer = io.BytesIO()
    target = buffer if is_seekable else SimpleNamespace(write=buffer.write)
    frames = [
        av.VideoFrame.from_ndarray(image) if isinstance(image, np.ndarray) else image
        for image in images
    ]
    with av.open(target, "w", format_name, container_options=container_options) as container:
        stream = container.add_stream(codec, 25, CODEC_OPTIONS.get(codec, {}) | (options or {}))
        context = stream.codec_context
        context.width = frames[0].width
        context.height = frames[0].height
        context.pix_fmt = pixel_format
        for name, value in codec_attributes.items():
            setattr(context, name, value)
        audio_stream = container.add_stream("aac", 8000, layout="mono") if has_audio else None
        for index, frame in enumerate(frames):
            frame.pts = index
            frame.time_base = Fraction(1, 25)
            container.mux(stream.encode(frame))
            if audio_stream:
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 320), "f4"), "fltp", "mono")
                silence.rate = 8000
                silence.pts = index * 320
                container.mux(audio_stream.encode(silence))
        for output_stream in container.streams:
            container.mux(output_stream.encode())
    return buffer.getvalue()


def read_standard_input(interlace="auto"):
    """Yield the frames of standard input, which holds a recording."""
    for arrival in Stream("-", CaptureOptions(), interlace, None, True).iterate_arrivals(
        threading.Event()
    ):
        yield arrival.create_frame()


def read_video(content, route, directory, interlace="auto"):
    """Yield the frames of `content`, read by the `route` "file", "redirect" or "pipe"."""
    if route == "pipe":
        with pipe_to_stdin([content]):
            yield from read_standard_input(interlace)
        return
    path = directory / "video"
    path.write_bytes(content)
    if route == "file":
        yield from read_frames(path, interlace=interlace)
        return
    with redirect_stdin(path):
        yield from read_standard_input(interlace)


def collect_frames(frames):
    """Return the frames before an InputError, and that error or None."""
    collected = []
    try:
        collected.extend(frames)
    except InputError as error:
        return collected, error
    return collected, None
