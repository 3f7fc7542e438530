"""Writing single images, and directories of PNGs named by source frame index."""

from functools import cached_property
from pathlib import Path

from stages.core.image import RgbImage
from stages.core.rendered_frame import RenderedFrame
from stages.media.writers.frame_files import (
    FrameInventory,
    add_frame_marker,
    build_foreign_frame_error,
    get_frame_path,
    is_replaceable,
    scan_frames,
)
from stages.media.writers.progress import WriteProgress
from stages.media.writers.tags import Tags, encode_image
from stages.utils.errors import translate_write_errors
from stages.utils.files import TEMPORARY_NAME_FORMAT, write_atomic


class ImageWriter:
    is_video = False

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, image: RgbImage, frame: RenderedFrame) -> None:
        tags = Tags.from_frame(frame)
        write_atomic(self.path, encode_image(image, tags, frame.pixel_aspect, self.path.suffix))

    def close(self) -> None:
        pass


class DirectoryWriter:
    """Deletes an earlier run's frames at its first frame, and never replaces any other file."""

    is_video = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_started = False
        self.content = b""

    def write(self, image: RgbImage, frame: RenderedFrame) -> None:
        if not self.has_started:
            with translate_write_errors(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
            # Scan now: the outputs were checked earlier, possibly in another process.
            self._delete_stale_files(scan_frames(self.path).list_owned(frame.index))
        path = get_frame_path(self.path, frame.index)
        if not is_replaceable(path):
            raise build_foreign_frame_error(path)
        if not (frame.repeat and self.content):
            is_mask = image.ndim == 2
            tags = Tags() if is_mask else Tags.from_frame(frame)
            self.content = encode_image(image, tags, frame.pixel_aspect)
        write_atomic(path, add_frame_marker(self.content, frame.index))

    def has_persisted(self, progress: WriteProgress) -> bool:
        owned_indices = self._interrupted_inventory.list_owned(progress.last_index)
        return sum(index <= progress.last_index for index in owned_indices) >= progress.frame_count

    def resume_after(self, progress: WriteProgress) -> None:
        owned_indices = self._interrupted_inventory.list_owned(progress.last_index)
        self._delete_stale_files([index for index in owned_indices if index > progress.last_index])

    def close(self) -> None:
        pass

    @cached_property
    def _interrupted_inventory(self) -> FrameInventory:
        """What an interrupted run left. One scan serves every candidate checkpoint."""
        return scan_frames(self.path)

    def _delete_stale_files(self, stale_indices: list[int]) -> None:
        self.has_started = True
        with translate_write_errors(self.path):
            # Last first, so that what an interruption leaves is still recognized as a sequence.
            for index in sorted(stale_indices, reverse=True):
                get_frame_path(self.path, index).unlink(missing_ok=True)
            for partial_path in self.path.glob(TEMPORARY_NAME_FORMAT.format("*")):
                partial_path.unlink(missing_ok=True)
