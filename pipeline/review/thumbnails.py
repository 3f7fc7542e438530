"""Source frames as JPEG, for the filmstrip, the mosaics, the grid and the timeline's tooltip."""

from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import cv2

from pipeline.review.cursor import SeekingReader
from pipeline.review.priority import THUMBNAIL_NICENESS, set_thread_niceness
from pipeline.review.study import Study
from stages.core.frame import Frame
from stages.core.image import RgbImage
from stages.utils.errors import InputError

MAX_SIDE = 640
JPEG_QUALITY = 90
CACHE_BYTES = 48 << 20
# A move backward decodes from a keyframe, so the frames on the way are kept for the next moves.
LOOKBEHIND_FRAMES = 128
NEARBY_OFFSETS = range(1, 33)


class ThumbnailReader:
    """Decodes in a thread of its own, so that it never delays a processed frame's request."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._reader = SeekingReader(study.recording.create_approximate_reader())
        self._cache: OrderedDict[int, bytes] = OrderedDict()
        self._cached_bytes = 0
        self._executor = ThreadPoolExecutor(
            1, "thumbnails", set_thread_niceness, (THUMBNAIL_NICENESS,)
        )

    def request_images(self, indices: Sequence[int]) -> Future[list[bytes]]:
        """Request a JPEG for each of `indices`. That of an unreadable frame is empty."""
        return self._executor.submit(self._read_images, indices)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _read_images(self, indices: Sequence[int]) -> list[bytes]:
        images = {index: self._read_image(index) for index in sorted(indices)}
        return [images[index] for index in indices]

    def _read_image(self, index: int) -> bytes:
        if index not in self._cache:
            is_moving_back = any(index + offset in self._cache for offset in NEARBY_OFFSETS)
            start = index
            if is_moving_back:
                start = max(index - LOOKBEHIND_FRAMES, self._study.recording.get_range_start(index))
            with suppress(InputError):  # The error is shown when the frame itself is opened.
                self._reader.move_to(start)
                while frame := self._reader.read_frame(index):
                    self._add_image(frame)
        if index not in self._cache:
            return b""
        self._cache.move_to_end(index)
        return self._cache[index]

    def _add_image(self, frame: Frame) -> None:
        if frame.index in self._cache:
            return
        try:
            image = self._study.blank_and_crop(frame)
        except InputError:
            return
        jpeg = encode_jpeg(image, float(frame.pixel_aspect), MAX_SIDE)
        self._cache[frame.index] = jpeg
        self._cached_bytes += len(jpeg)
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1])


def encode_jpeg(image: RgbImage, pixel_aspect: float, max_side: int) -> bytes:
    """Encode uint8 RGB `image` with square pixels, reduced to at most `max_side` a side."""
    height, width, _ = image.shape
    scale = min(1, max_side / max(height, width * pixel_aspect))
    size = (max(1, round(width * pixel_aspect * scale)), max(1, round(height * scale)))
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    quality = (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY)
    return cv2.imencode(".jpg", cv2.cvtColor(resized, cv2.COLOR_RGB2BGR), quality)[1].tobytes()
