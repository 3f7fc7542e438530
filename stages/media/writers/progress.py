"""The progress of the writers, from which an interrupted run resumes."""

from typing import NamedTuple, Protocol, runtime_checkable

from stages.core.image import RgbImage
from stages.core.rendered_frame import RenderedFrame
from stages.media.colorspace import get_image_size


class VideoStreamParams(NamedTuple):
    """The video stream's parameters, which its first frame determines."""

    size: tuple[int, int]
    start_seconds: float
    duration_seconds: float
    pixel_aspect: tuple[int, int]

    @classmethod
    def from_frame(cls, image: RgbImage, frame: RenderedFrame) -> "VideoStreamParams":
        aspect = frame.pixel_aspect.as_integer_ratio()
        return cls(get_image_size(image), frame.pts_seconds, frame.duration_seconds, aspect)


class WriteProgress(NamedTuple):
    """The number of frames written, the source index of the last, and the stream's parameters."""

    frame_count: int
    last_index: int
    stream_params: VideoStreamParams


@runtime_checkable
class Resumable(Protocol):
    def has_persisted(self, progress: WriteProgress) -> bool:
        """Return whether all the frames that `progress` counts are on disk."""

    def resume_after(self, progress: WriteProgress) -> None:
        """Retain the frames that `progress` counts, and continue after them."""
