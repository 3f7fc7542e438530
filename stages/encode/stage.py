"""The encode stage."""

from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

import numpy as np

from stages.core.frame import Frame, OutsideReason, Status
from stages.core.image import RgbImage
from stages.core.rendered_frame import RenderedFrame, Result
from stages.core.stage import Stage, StageState
from stages.draw.renderer import Renderer
from stages.media.readers.container import VideoFile
from stages.media.readers.images import IMAGE_SUFFIXES, is_image
from stages.media.writers.encoder import Encoder
from stages.media.writers.images import DirectoryWriter, ImageWriter
from stages.media.writers.progress import Resumable, VideoStreamParams, WriteProgress
from stages.media.writers.video import CONTAINERS, VideoWriter, letterbox_image
from stages.utils.errors import InputError
from stages.utils.urls import is_stream


class Writer(Protocol):
    is_video: bool
    """Whether `write` accepts `Yuv420Image` images as well as RGB."""

    def write(self, image: RgbImage, frame: RenderedFrame) -> None: ...
    def close(self) -> None: ...


def get_encoder_codecs(writer: Writer) -> dict[str, str]:
    """Return the report's `encoder` entry for `writer`. It is final once a frame is written."""
    return {"encoder": writer.encoder.name} if isinstance(writer, VideoWriter) else {}


def is_directory_output(output: str) -> bool:
    """Return whether `output` ends in a path separator or names an existing directory."""
    return output.endswith(("/", "\\")) or Path(output).is_dir()


def create_writer(
    output: str,
    encoder: Encoder | None = None,
    from_zero: bool = False,
    sound: VideoFile | None = None,
) -> Writer:
    """Create the writer that the name `output` calls for. No file exists until the first frame.

    Raises:
        InputError: `output` has an unsupported suffix or URL scheme.
    """
    if is_stream(output):
        return VideoWriter(output, encoder or Encoder(), from_zero, sound)
    path = Path(output)
    if is_directory_output(output):
        return DirectoryWriter(path)
    if is_image(path):
        return ImageWriter(path)
    if path.suffix.lower() in CONTAINERS:
        return VideoWriter(path, encoder or Encoder(), from_zero, sound)
    raise InputError(
        f"cannot write {output}: end it in / for a folder of PNGs, "
        f"or in one of {' '.join((*CONTAINERS, *IMAGE_SUFFIXES))}"
    )


class EncodeStage(Stage):
    """Renders each frame, and writes it to the outputs, the mask directory and the CSV file."""

    name = "encode"

    def __init__(
        self,
        outputs: list[Writer],
        masks: Writer | None,
        renderer: Renderer,
        table: Writer | None = None,
    ) -> None:
        self.outputs = outputs
        self.masks = masks
        self.renderer = renderer
        self.table = table
        self.progress: WriteProgress | None = None
        self.mask: RgbImage | None = None
        self.last_status = Status.UNCHECKED
        """The status with which the last frame was written."""
        self.last_reason: OutsideReason | None = None
        """Why `last_status` is `OUTSIDE`."""

    @property
    def accepts_yuv(self) -> bool:
        """Whether frames can be passed as `Yuv420Image`, with no RGB image."""
        are_videos = [output.is_video for output in self.outputs]
        return bool(are_videos) and all(are_videos) and not self.renderer.side_by_side

    def process(self, frame: Frame) -> None:
        rendered = self.renderer(frame)
        result = rendered.result
        if self.progress:
            frame_count, _, stream_params = self.progress
        else:
            frame_count = 0
            stream_params = VideoStreamParams.from_frame(result.frame, rendered)
        for output in (*self.outputs, self.table):
            if output:
                output.write(result.frame, rendered)
                frame.telemetry.codecs |= get_encoder_codecs(output)
        if self.masks:
            if not frame.repeat:
                self.mask = self._create_mask_image(result, stream_params.size)
            if self.mask is not None:
                self.masks.write(self.mask, rendered)
        self.progress = WriteProgress(frame_count + 1, frame.index, stream_params)
        self.last_status = result.status
        self.last_reason = result.reason

    def state_dict(self) -> StageState:
        assert self.progress
        frame_count, last_index, stream_params = self.progress
        return {self.name: (frame_count, last_index, tuple(stream_params))}

    def has_persisted(self, saved: StageState) -> bool:
        """Return whether every output contains all the frames that `saved` counts."""
        return all(
            writer.has_persisted(_parse_progress(saved))
            for writer in self._list_resumable_writers()
        )

    def load_state_dict(self, saved: StageState) -> None:
        self.progress = _parse_progress(saved)
        for writer in self._list_resumable_writers():
            writer.resume_after(self.progress)

    def restart_output(self) -> None:
        """Redo an interrupted run that has no usable checkpoint."""
        for output in self.outputs:
            if isinstance(output, VideoWriter):
                output.restart_output()

    def _list_resumable_writers(self) -> list[Resumable]:
        writers: list[object] = [*self.outputs, self.masks, self.table]
        return [writer for writer in writers if isinstance(writer, Resumable)]

    def _create_mask_image(self, result: Result, video_size: tuple[int, int]) -> RgbImage | None:
        if result.mask is None:
            return None
        mask = result.mask.view(np.uint8) * np.uint8(255)
        if self.outputs and self.outputs[0].is_video and mask.shape[::-1] != video_size:
            mask = letterbox_image(mask, video_size)
            mask[mask > 0] = 255
        return mask

    def close(self) -> None:
        with ExitStack() as stack:  # An error from one writer must not leave the others unclosed.
            for output in self.outputs:
                stack.callback(output.close)


def _parse_progress(saved: StageState) -> WriteProgress:
    frame_count, last_index, stream_params = saved[EncodeStage.name]
    return WriteProgress(frame_count, last_index, VideoStreamParams(*stream_params))
