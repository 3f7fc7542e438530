"""FFmpeg's bwdif deinterlacer, which keeps each frame's first field and interpolates the other."""

from contextlib import suppress

import av
from av.filter import Graph

from stages.media.readers.interlace.combing import FieldOrder


class BwdifGraph:
    """Filters frames that share the `get_graph_parameters` of `template`, one frame late."""

    def __init__(self, template: av.VideoFrame, field_order: FieldOrder | None) -> None:
        """Without a `field_order`, each frame's own flag applies."""
        self._graph = graph = Graph()
        # Packed formats are converted for bwdif, which changes the matrix unless it is declared.
        source = graph.add(
            "buffer",
            video_size=f"{template.width}x{template.height}",
            pix_fmt=template.format.name,
            time_base=str(template.time_base or "1/1000"),
            colorspace=str(template.colorspace),
            range=str(template.color_range),
        )
        bwdif = graph.add("bwdif", mode="send_frame", parity=field_order or "auto")
        graph.link_nodes(source, bwdif, graph.add("buffersink")).configure()

    def push_frame(self, frame: av.VideoFrame | None) -> list[av.VideoFrame]:
        """Return the frames that `frame` completes, or the buffered one if it is None."""
        self._graph.vpush(frame)
        filtered_frames = []
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                filtered_frames.append(self._graph.vpull())
        return filtered_frames


class CausalDeinterlacer:
    """Deinterlaces a frame without waiting for the next.

    bwdif interpolates the first field from the previous and the current frame, and uses the next
    only as a further test for motion. So the current frame is pushed again in its place.
    """

    def __init__(self) -> None:
        self._graph: BwdifGraph | None = None
        self._parameters: tuple[object, ...] = ()
        self._last_frame: av.VideoFrame | None = None

    def filter_frame(
        self, frame: av.VideoFrame, previous: av.VideoFrame | None, field_order: FieldOrder
    ) -> av.VideoFrame:
        """Return `frame` deinterlaced, with its timestamp. Earlier calls do not affect the result.

        Without a `previous` frame of the same format, only the first field is used.
        """
        parameters = get_graph_parameters(frame)
        if previous is not None and get_graph_parameters(previous) != parameters:
            previous = None
        # bwdif treats the first frame of a graph as having no predecessor.
        if not self._graph or previous is None or self._parameters != (field_order, *parameters):
            self._graph = BwdifGraph(frame, field_order)
            self._parameters = (field_order, *parameters)
            self._last_frame = None
        if previous is not None and previous is not self._last_frame:
            self._graph.push_frame(previous)
        self._graph.push_frame(frame)
        (filtered_frame,) = self._graph.push_frame(frame)
        self._last_frame = frame
        filtered_frame.pts = frame.pts
        filtered_frame.duration = frame.duration
        return filtered_frame


def get_graph_parameters(frame: av.VideoFrame) -> tuple[object, ...]:
    """Return the properties that must be constant in one filter graph."""
    return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range
