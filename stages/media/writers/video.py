"""H.264 video, to files and streams."""

import re
from collections.abc import Iterable
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import cv2
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange

from stages.core.frame import DEFAULT_RATE, Frame
from stages.core.image import RgbImage
from stages.core.rendered_frame import RenderedFrame
from stages.media.colorspace import (
    BT709,
    ColorConverter,
    Yuv420Image,
    as_video_frame,
    get_default_matrix,
    get_image_size,
    is_yuv420,
)
from stages.media.readers.container import Packet, VideoFile
from stages.media.writers.audio import AudioTranscoder
from stages.media.writers.encoder import Encoder
from stages.media.writers.headers import HeaderEditor
from stages.media.writers.partial_video import PartialVideo
from stages.media.writers.progress import VideoStreamParams, WriteProgress
from stages.media.writers.tags import Tags, label_simulated_nbi
from stages.utils.errors import InputError, translate_write_errors
from stages.utils.urls import PIPE, get_url_scheme, normalize_url, redact_url

TICKS_PER_SECOND = 90_000
# The file is fragmented while open, so that it plays after a crash, and is a regular MP4 once
# closed.
_MP4 = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000"}
CONTAINERS = {
    ".mp4": ("mp4", _MP4),
    ".m4v": ("mp4", _MP4),
    ".mov": ("mov", _MP4),
    ".mkv": ("matroska", {"cluster_time_limit": "1000"}),
    ".ts": ("mpegts", {}),
}
# PES packets state their length where possible, so that a receiver need not wait for the next.
_TS = ("mpegts", {"omit_video_pes_length": "0", "max_delay": "0"})
STREAMS = {
    "udp": ("mpegts", _TS[1] | {"pkt_size": "1316", "buffer_size": str(8 << 20)}),
    "tcp": ("mpegts", _TS[1] | {"tcp_nodelay": "1"}),
    "rtsp": ("rtsp", {"rtsp_transport": "tcp", "timeout": "2000000"}),
    "rtmp": ("flv", {"tcp_nodelay": "1", "flvflags": "no_duration_filesize"}),
}
STREAM_TIMEOUT_SECONDS = 2
RGB_MATRIX = 0  # FFmpeg's AVCOL_SPC_RGB
CHROMA_LOCATION_CENTER = 2  # FFmpeg's AVCHROMA_LOC_CENTER


def letterbox_image(image: RgbImage, size: tuple[int, ...]) -> RgbImage:
    """Center `image` on a black canvas of `size` (width, height), downscaling it if necessary.

    The aspect ratio is preserved, and the image is never enlarged.
    """
    width, height = size
    scale = min(width / image.shape[1], height / image.shape[0])
    if scale < 1:
        scaled_size = [max(1, int(side * scale)) for side in image.shape[1::-1]]
        image = cast(RgbImage, cv2.resize(image, scaled_size, interpolation=cv2.INTER_AREA))
    top = (height - image.shape[0]) // 2
    left = (width - image.shape[1]) // 2
    canvas = np.zeros((height, width, *image.shape[2:]), np.uint8)
    canvas[top : top + image.shape[0], left : left + image.shape[1]] = image
    return canvas


class VideoWriter:
    """Opens its output at the first frame, which determines the size and pixel aspect ratio."""

    is_video = True

    def __init__(
        self,
        target: Path | str,
        encoder: Encoder,
        from_zero: bool = False,
        audio_file: VideoFile | None = None,
    ) -> None:
        """Prepare to write to `target`.

        Args:
            target: A file's path, or a string that is a URL or `-` for standard output.
            encoder: The encoder settings.
            from_zero: Whether to shift timestamps so that the first frame is at 0.
            audio_file: The file whose audio track is transcoded into the output.
        """
        self.encoder = encoder
        self.from_zero = from_zero
        self.audio_file = audio_file
        self.partial_video = PartialVideo(target) if isinstance(target, Path) else None
        self.audio_transcoder: AudioTranscoder | None = None
        self.timeout: float | None = None
        self.path = target if isinstance(target, Path) else redact_url(target)
        if isinstance(target, Path):
            self.url = f"file:{target}"
            self.format = CONTAINERS[target.suffix.lower()]
        elif target == PIPE:
            self.url = "pipe:1"
            self.format = _TS
            self.path = "standard output"
        elif get_url_scheme(target) in STREAMS:
            self.url = normalize_url(target)
            self.format = STREAMS[get_url_scheme(target)]
            self.timeout = STREAM_TIMEOUT_SECONDS
            if self.format[0] == "mpegts" and not re.search(r":\d+([/?]|$)", self.url):
                raise InputError(f"cannot write {self.path}: it needs a port, as in :5000")
        else:
            schemes = ", ".join((*STREAMS, "zmq+tcp", "zmq+ipc"))
            raise InputError(f"cannot write {self.path}: the schemes are {schemes}")
        self.container: OutputContainer | None = None
        self.converter = ColorConverter()
        self.last_pts = -1
        self.resume_from: WriteProgress | None = None
        self.is_restart = False
        self.header_tags = Tags()

    def write(self, image: RgbImage | Yuv420Image, frame: RenderedFrame) -> None:
        tags = Tags.from_frame(frame)
        if self.container is None:
            self.header_tags = tags
        # A network receiver shows no metadata, and a header cannot follow a change in the tags.
        is_network_stream = self.timeout is not None
        if is_network_stream or not self.header_tags.simulated_nbi:
            image, tags = label_simulated_nbi(image, tags)
        with translate_write_errors(self.path, av.FFmpegError):
            if self.container is None and self.resume_from:
                self._copy_partial_video(self.resume_from)
            elif self.container is None:
                self._open_container(VideoStreamParams.from_frame(image, frame), self._begin_file())
            video_frame = self._convert_image(image)
            seconds = frame.pts_seconds - self.origin_seconds
            video_frame.pts = self._advance_pts(seconds)
            video_frame.time_base = Fraction(1, TICKS_PER_SECOND)
            for packet in self.stream.encode(video_frame):
                self._mux_packet(self.headers.edit_new_packet(packet, tags), frame.duration_seconds)

    def has_persisted(self, progress: WriteProgress) -> bool:
        return bool(self.partial_video and self.partial_video.frame_count >= progress.frame_count)

    def resume_after(self, progress: WriteProgress) -> None:
        """Continue after `progress`. The file is unchanged until the next frame gives its tags."""
        self.resume_from = progress

    def restart_output(self) -> None:
        """Start again at the first frame, but keep the existing video until this one is longer."""
        self.is_restart = True

    def close(self) -> None:
        container = self.container
        self.container = None
        if not container:
            return
        with translate_write_errors(self.path, av.FFmpegError), ExitStack() as stack:
            if self.partial_video:
                stack.callback(self.partial_video.finish_copy)
            stack.enter_context(container)
            container.mux(self.stream.encode(None))
            if self.audio_transcoder:
                self.audio_transcoder.close()

    def _begin_file(self) -> str:
        """Return the URL to write a new video to."""
        partial_video = self.partial_video
        if (
            self.is_restart
            and partial_video
            and partial_video.output.is_file()
            and partial_video.frame_count
        ):
            return f"file:{partial_video.begin_copy()}"
        return self.url

    def _copy_partial_video(self, progress: WriteProgress) -> None:
        """Copy the interrupted run's packets, so that its frames are not compressed twice."""
        assert self.partial_video
        copy_path = self.partial_video.begin_copy()
        self._open_container(progress.stream_params, f"file:{copy_path}")
        self.headers.repeats_parameter_sets = True
        if self.format[0] in ("mp4", "mov") and not self._matches_encoder(self.partial_video):
            # Unlike avc1, this sample entry allows parameter sets to change inside the stream.
            self.stream.codec_context.codec_tag = "avc3"
        for seconds, duration, copied_packet in self.partial_video.read_packets(
            progress.frame_count
        ):
            packet = self.headers.edit_copied_packet(copied_packet)
            packet.stream = self.stream
            packet.time_base = Fraction(1, TICKS_PER_SECOND)
            packet.pts = packet.dts = self._advance_pts(seconds)
            self._mux_packet(packet, duration or progress.stream_params.duration_seconds)

    def _matches_encoder(self, partial_video: PartialVideo) -> bool:
        if partial_video.read_codec_tag() == "avc3":
            return False
        return all(
            self.headers.has_own_parameter_sets(packet)
            for *_, packet in partial_video.read_packets(1)
        )

    def _advance_pts(self, seconds: float) -> int:
        """Convert `seconds` to the next pts, which is always greater than the previous one."""
        self.last_pts = max(self.last_pts + 1, round(seconds * TICKS_PER_SECOND))
        return self.last_pts

    def _mux_packet(self, packet: Packet, duration_seconds: float) -> None:
        assert self.container
        packet.duration = round(duration_seconds * TICKS_PER_SECOND)
        if self.audio_transcoder:
            self.audio_transcoder.write_until(self.last_pts / TICKS_PER_SECOND + duration_seconds)
        self.container.mux(packet)
        if self.partial_video:
            self.partial_video.record_frame(self.last_pts / TICKS_PER_SECOND)

    def _convert_image(self, image: RgbImage | Yuv420Image) -> av.VideoFrame:
        """Return `image` as a frame of the stream's size and pixel format."""
        if is_yuv420(image):
            if get_image_size(image) == self.size:
                return as_video_frame(image)
            image = ColorConverter().to_rgb(as_video_frame(image))
        if get_image_size(image) != self.size:
            image = letterbox_image(image, self.size)
        if self.encoder.lossless:
            return av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), format="rgb24")
        width, height = self.size
        if width % 2 or height % 2:
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        return self.converter.to_yuv(image, self.stream.codec_context.colorspace)

    def _open_container(self, stream_params: VideoStreamParams, url: str) -> None:
        self.size = stream_params.size
        self.origin_seconds = stream_params.start_seconds if self.from_zero else 0.0
        lossless = self.encoder.lossless
        width, height = (side if lossless else side + side % 2 for side in self.size)
        self.encoder = self.encoder.resolve_for_size(width, height)
        format_name = self.format[0]
        options = self.format[1] | {"flush_packets": "1"}
        self.container = av.open(
            url, "w", format_name, container_options=options, timeout=self.timeout
        )
        self.container.metadata.update(self.header_tags.to_container_metadata(format_name))
        rate = Fraction(1 / stream_params.duration_seconds).limit_denominator(1001) or Fraction(1)
        stream = self.container.add_stream(
            self.encoder.codec, rate, self.encoder.options, time_base=Fraction(1, TICKS_PER_SECOND)
        )
        self.stream = cast(av.VideoStream, stream)
        codec = self.stream.codec_context
        codec.width = width
        codec.height = height
        codec.pix_fmt = "rgb24" if lossless else "yuv420p"
        codec.time_base = Fraction(1, TICKS_PER_SECOND)
        codec.sample_aspect_ratio = Fraction(*stream_params.pixel_aspect)
        # Use the matrix that is assumed by players that ignore color tags.
        codec.colorspace = get_default_matrix(width, height)
        codec.color_range = ColorRange.MPEG
        if lossless:
            codec.colorspace = RGB_MATRIX
            codec.color_range = ColorRange.JPEG
        else:
            codec.chroma_sample_location = CHROMA_LOCATION_CENTER
        codec.color_primaries = codec.color_trc = BT709
        codec.open()
        self.headers = HeaderEditor(codec.extradata or b"", is_subsampled=not lossless)
        if self.audio_file:
            self.audio_transcoder = AudioTranscoder(
                self.audio_file, self.container, self.origin_seconds
            )


def write_video(path: Path, images: Iterable[RgbImage]) -> None:
    """Encode uint8 RGB `images` to `path` at the default frame rate."""
    with closing(VideoWriter(path, Encoder())) as writer:
        for index, image in enumerate(images):
            frame = Frame(index, index / DEFAULT_RATE, image)
            writer.write(image, RenderedFrame.from_source(frame))
