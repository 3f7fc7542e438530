"""Memory use does not grow with the length of a run."""

import ctypes
import gc
import platform
import sys

import numpy as np
import pytest
from support import generate_frames, make_video

import endostream

WINDOW_COUNT = 4
SAMPLES_PER_WINDOW = 25

pytestmark = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or not hasattr(ctypes.CDLL(None), "mallinfo2"),
    reason="needs mallinfo2, from glibc 2.33",
)


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def measure_allocations():
    """Return the bytes that malloc has in use, and the number of Python's own small blocks.

    Unlike resident memory, neither includes freed memory. Unlike tracemalloc, the first includes
    PyTorch's tensors and FFmpeg's buffers.
    """
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    info = mallinfo2()
    return info.uordblks + info.hblkhd, sys.getallocatedblocks()


@pytest.mark.parametrize(
    ("settings", "window_frames", "max_bytes_per_frame", "max_blocks_per_frame"),
    [
        # The report keeps four bytes for each frame and stage, and the muxer indexes its fragments.
        pytest.param({"sr": False, "enhance": False}, 500, 200, 0.5, id="2,000 frames"),
        # Bounded caches still fill during this run. The smallest image tensor has 4,096 bytes.
        pytest.param({"scale": 1}, 75, 2000, 5, id="300 frames through the networks"),
    ],
)
def test_allocated_memory_is_flat_over_a_long_run(
    tmp_path, settings, window_frames, max_bytes_per_frame, max_blocks_per_frame
):
    period = generate_frames(SAMPLES_PER_WINDOW, 32, 32, noise=4)
    period[-5:] = [image // 5 for image in period[-5:]]  # Dark frames run the enhancer's network.
    # The last period keeps the closing of the first worker out of the last samples.
    frame_count = WINDOW_COUNT * window_frames + len(period)
    source = make_video(tmp_path / "long.mp4", period * (frame_count // len(period)))
    samples = np.zeros((WINDOW_COUNT, SAMPLES_PER_WINDOW, 2), np.int64)

    def sample_allocations(done_count, _):
        window_index, offset = divmod(done_count - 1, window_frames)
        sample_index = offset - (window_frames - SAMPLES_PER_WINDOW)
        if sample_index == 0:
            gc.collect()
        if sample_index >= 0:
            samples[window_index, sample_index] = measure_allocations()

    report = endostream.run(
        source,
        tmp_path / "out.mp4",
        csv=tmp_path / "frames.csv",
        progress=sample_allocations,
        **settings,
    )
    assert report.frames_out == frame_count and samples.all()
    assert report.repeats < frame_count / 4  # A repeat would bypass the stages.
    # A window's minimum excludes the frames in flight. A leak grows between every two windows,
    # whereas a lazy import or a cache grows only once.
    growth_per_frame = np.diff(samples.min(axis=1), axis=0) / window_frames
    bytes_per_frame, blocks_per_frame = growth_per_frame.min(axis=0)
    assert bytes_per_frame < max_bytes_per_frame, growth_per_frame
    assert blocks_per_frame < max_blocks_per_frame, growth_per_frame
