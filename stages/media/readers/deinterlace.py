"""Deinterlacing of flagged video, because super-resolution would magnify combing artifacts."""

from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import Literal

import av

from stages.media.readers.interlace.bwdif import BwdifGraph, get_graph_parameters
from stages.media.readers.interlace.combing import FieldOrder

Deinterlace = Literal["auto", "on", "off"]
DeinterlaceMode = Literal[Deinterlace, "flagged"]
"""`flagged` is `auto` without the detection of combing, for ground truth and for scoring."""


def deinterlace_frames(
    frames: Iterator[av.VideoFrame], mode: DeinterlaceMode, field_order: FieldOrder | None = None
) -> Iterator[tuple[av.VideoFrame, bool]]:
    """Yield `(frame, is_deinterlaced)` for each input frame, with the same timestamp.

    Args:
        frames: Decoded frames, in presentation order.
        mode: Unless it is `on` or `off`, only frames that they themselves or `field_order` mark as
            interlaced are filtered.
        field_order: What the container states. It applies until a frame carries its own flag.
    """
    runs = groupby(frames, lambda frame: (frame.interlaced_frame, get_graph_parameters(frame)))
    for (is_flagged, _), run in runs:
        if is_flagged:
            field_order = None
        if mode == "on" or (mode != "off" and (is_flagged or field_order)):
            yield from ((frame, True) for frame in _filter_frames(run, field_order))
        else:
            yield from ((frame, False) for frame in run)


def _filter_frames(
    frames: Iterator[av.VideoFrame], field_order: FieldOrder | None
) -> Iterator[av.VideoFrame]:
    graph: BwdifGraph | None = None
    timestamps: deque[tuple[int | None, int]] = deque()

    def push_frame(frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        for filtered_frame in graph.push_frame(frame) if graph else ():
            # The filter changes the time base.
            filtered_frame.pts, filtered_frame.duration = timestamps.popleft()
            yield filtered_frame

    try:
        for frame in frames:
            graph = graph or BwdifGraph(frame, field_order)
            timestamps.append((frame.pts, frame.duration))
            yield from push_frame(frame)
    except Exception:
        # The filter buffers one frame, which is intact even if the next was corrupt.
        yield from push_frame(None)
        raise
    yield from push_frame(None)
