"""Reading video files as upright RGB frames with timestamps."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Self

import av
from av.codec.hwaccel import HWAccel

from stages.core.frame import Frame
from stages.core.image import RgbImage
from stages.media.readers.base import Recording, TruncatedError
from stages.media.readers.codec import PacketDecoder, get_field_order
from stages.media.readers.container import Video, VideoFile
from stages.media.readers.decoder import Decoder, IndexedFrame
from stages.media.readers.deinterlace import DeinterlaceMode
from stages.media.readers.frame_converter import FrameConverter
from stages.media.readers.interlace.combing import HISTORY_FRAMES, FieldOrder
from stages.media.readers.keyframe_index import Keyframe, KeyframeIndex
from stages.media.readers.progressive import (
    MAX_HISTORY_FRAMES,
    HistoryRequiredError,
    ProgressiveReader,
)
from stages.media.readers.timing import TimestampRebaser
from stages.utils.errors import InputError

# How far before a combed frame each successive attempt decodes. Only freezes need the later ones.
HISTORY_LENGTHS = (0, HISTORY_FRAMES, 4 * HISTORY_FRAMES, MAX_HISTORY_FRAMES)


class VideoRecording(Recording):
    def __init__(
        self, file: VideoFile, hardware: HWAccel | None, interlace: DeinterlaceMode
    ) -> None:
        super().__init__(file.path)
        self.file = file
        self.hardware = hardware
        self.interlace = interlace
        self._is_approximate = False
        with file.open() as video:
            container = video.container
            stream = video.stream
            estimated_count = round((container.duration or 0) / 1e6 * (stream.average_rate or 0))
            self.expected_frames = stream.frames or estimated_count or None
            has_audio = any(track.codec_context for track in container.streams.audio)
            self.audio_file = file if has_audio else None

    @cached_property
    def keyframe_index(self) -> KeyframeIndex | None:
        with self.file.open() as video:
            return KeyframeIndex.from_video(video)

    @cached_property
    def field_order(self) -> FieldOrder | None:
        """The field order that the container alone states, which must not depend on a seek.

        FFmpeg also fills it in from the first frame, which says nothing about the later ones.
        """
        with self.file.open() as video, suppress(TruncatedError):
            if field_order := get_field_order(video.stream):
                for _, frame in Decoder(video, 0).decode_frames(video.read_packets()):
                    return None if frame.interlaced_frame else field_order
        return None

    def count_frames(self) -> int:
        if self.keyframe_index:
            return self.keyframe_index.frame_count
        last_index = -1
        with self.file.open() as video, suppress(TruncatedError):
            for last_index, _ in Decoder(video, 0).decode_frames(video.read_packets()):  # noqa: B007
                pass
        return last_index + 1

    def create_approximate_reader(self) -> Self:
        reader = copy(self)
        reader._is_approximate = True
        if self.interlace == "auto":
            reader.interlace = "flagged"
        return reader

    def get_seek_index(self, index: int) -> int:
        keyframe = self._find_keyframe(index)
        return keyframe.frame_index if keyframe else 0

    def sample_images(self, count: int) -> list[RgbImage]:
        """Return the first keyframe after each of `count` evenly spaced seeks."""
        images_by_offset: dict[int | None, RgbImage] = {}
        with self.file.open() as video:
            container = video.container
            stream = video.stream
            decoder = PacketDecoder(stream)
            converter = FrameConverter(stream)
            for sample_index in range(count if container.duration else 1):
                # The error is reported when `read_frames` reaches it.
                with suppress(av.FFmpegError, InputError):
                    if sample_index:
                        time_offset = (container.duration or 0) * sample_index // count
                        container.seek((container.start_time or 0) + time_offset)
                    packets = container.demux(stream)
                    packet = next((packet for packet in packets if packet.is_keyframe), None)
                    if packet is None or packet.pos in images_by_offset:
                        continue
                    frames = [*decoder.decode(packet), *decoder.decode(None)]
                    if frames:
                        prepared = converter.prepare_frame(frames[0])
                        images_by_offset[packet.pos] = converter.convert_frame(prepared)
        return list(images_by_offset.values())

    def _find_keyframe(self, index: int) -> Keyframe | None:
        if index > 1 and self.keyframe_index:
            return self.keyframe_index.find_preceding(index)
        return None

    def _read_intact_frames(self, first: int) -> Generator[Frame]:
        for history_frames in HISTORY_LENGTHS:
            try:
                yield from self._decode_from(first, history_frames)
                return
            except HistoryRequiredError as error:
                first = error.frame_index

    def _decode_from(self, first: int, history_frames: int) -> Generator[Frame]:
        """Yield the frames from index `first` on, decoding at least `history_frames` before it."""
        if keyframe := self._find_keyframe(first - history_frames):
            with self.file.open(self.hardware) as video:
                if packets := keyframe.seek_packets(video):
                    decoder = Decoder(video, keyframe.frame_index)
                    decoded = decoder.decode_frames(packets, keyframe.timestamp)
                    yield from self._convert_frames(
                        decoded,
                        video,
                        first,
                        history_frames,
                        keyframe.frame_index,
                        keyframe.seconds,
                    )
                    return
        with self.file.open(self.hardware) as video:
            decoded = Decoder(video, 0).decode_frames(video.read_packets())
            yield from self._convert_frames(decoded, video, first, history_frames, 0, 0)

    def _convert_frames(
        self,
        decoded: Iterator[IndexedFrame],
        video: Video,
        first: int,
        history_frames: int,
        start_index: int,
        start_seconds: float,
    ) -> Iterator[Frame]:
        """Yield the frames from index `first` on, as RGB.

        `start_index` and `start_seconds` are those of the frame at which decoding began.
        """
        expected_index = start_index
        seconds = start_seconds
        nominal_seconds = video.nominal_frame_seconds
        rebaser = TimestampRebaser()
        previous_seconds = seconds - nominal_seconds
        converter = FrameConverter(video.stream, self._is_approximate)
        field_order = self.field_order if get_field_order(video.stream) else None
        reader = ProgressiveReader(
            converter,
            self.interlace,
            field_order,
            self.combing_notice,
            start_index=start_index,
            first_index=first,
            history_frames=max(history_frames, HISTORY_FRAMES),
        )
        for index, prepared in reader.read_frames(decoded):
            frame = prepared.frame
            duration = frame.duration * video.time_base_seconds or nominal_seconds
            seconds += (index - expected_index) * nominal_seconds
            if frame.pts is not None:
                # Timestamps jump back in concatenated recordings.
                seconds = rebaser.rebase_timestamp(
                    frame.pts * video.time_base_seconds,
                    fallback=seconds,
                    minimum=previous_seconds - nominal_seconds,
                )
                seconds = max(seconds, previous_seconds)
            if index >= first:
                image = converter.convert_frame(prepared)
                rgb_frame = Frame(
                    index,
                    seconds,
                    image,
                    duration_seconds=duration,
                    pixel_aspect=prepared.pixel_aspect,
                )
                rgb_frame.telemetry.codecs["decoder"] = "nvdec" if self.hardware else "software"
                yield rgb_frame
            expected_index = index + 1
            previous_seconds = seconds
            seconds += duration
