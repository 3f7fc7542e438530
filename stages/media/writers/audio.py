"""Transcoding a recording's first audio track to AAC, aligned with the output's timestamps."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, count, groupby

import av
import numpy as np
from av.container import OutputContainer
from av.filter import Graph

from stages.media.readers.base import TruncatedError
from stages.media.readers.container import Video, VideoFile
from stages.media.readers.decoder import Decoder

SAMPLE_RATE = 48_000
BIT_RATE = 128_000
MAX_OVERLAP_SECONDS = 0.5
SILENCE_FRAME_SAMPLES = 1024


class AudioTranscoder:
    def __init__(self, file: VideoFile, container: OutputContainer, start_seconds: float) -> None:
        """Add an audio stream to `container`.

        The output begins `start_seconds` after the first video frame of `file`.
        """
        self.container = container
        self.written_seconds = 0.0
        self.stream = container.add_stream("aac", SAMPLE_RATE, layout="stereo", bit_rate=BIT_RATE)
        self.frames = _read_aligned_audio(file, start_seconds)

    def write_until(self, seconds: float) -> None:
        """Encode and mux audio up to the output time `seconds`."""
        while self.written_seconds < seconds and (frame := next(self.frames, None)):
            self.written_seconds += frame.samples / SAMPLE_RATE
            self.container.mux(self.stream.encode(frame))

    def close(self) -> None:
        self.frames.close()
        self.container.mux(self.stream.encode(None))


def _read_aligned_audio(file: VideoFile, start_seconds: float) -> Generator[av.AudioFrame]:
    """Yield audio with output timestamps. Gaps and all time after the track's end are silent."""
    with file.open() as video:
        origin = _get_start_seconds(video) + start_seconds
    with file.open() as video:
        sample_count = 0
        for _, run in groupby(_decode_audio(video, origin), _get_audio_format):
            for frame in _resample_frames(run, sample_count):
                frame.pts = sample_count
                sample_count += frame.samples
                yield frame
    for start_sample in count(sample_count, SILENCE_FRAME_SAMPLES):
        frame = av.AudioFrame.from_ndarray(
            np.zeros((2, SILENCE_FRAME_SAMPLES), np.float32), "fltp", "stereo"
        )
        frame.rate = SAMPLE_RATE
        frame.pts = start_sample
        frame.time_base = Fraction(1, SAMPLE_RATE)
        yield frame


def _get_audio_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.rate, frame.format.name, frame.layout.name


def _resample_frames(frames: Iterator[av.AudioFrame], start_sample: int) -> Iterator[av.AudioFrame]:
    """Resample `frames`, which share one format, from the output sample `start_sample` on."""
    first_frame = next(frames)
    first_pts = start_sample * first_frame.rate // SAMPLE_RATE
    graph = Graph()
    graph.link_nodes(
        graph.add_abuffer(
            None,
            first_frame.rate,
            first_frame.format,
            first_frame.layout,
            time_base=first_frame.time_base,
        ),
        graph.add("aresample", f"{SAMPLE_RATE}:async=1:min_hard_comp=0.01:first_pts={first_pts}"),
        graph.add("aformat", "sample_fmts=fltp:channel_layouts=stereo"),
        graph.add("abuffersink"),
    ).configure()
    for frame in chain([first_frame], frames, [None]):
        graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while isinstance(resampled_frame := graph.pull(), av.AudioFrame):
                yield resampled_frame


def _get_start_seconds(video: Video) -> float:
    """Return the timestamp of video frame 0, in seconds, even if that frame is corrupt."""
    with suppress(TruncatedError):
        if not video.is_in_decode_order:
            for index, frame in Decoder(video, 0).decode_frames(video.read_packets()):
                pts_seconds = (frame.pts or 0) * video.time_base_seconds
                return pts_seconds - index * video.nominal_frame_seconds
    return (video.stream.start_time or 0) * video.time_base_seconds


def _decode_audio(video: Video, origin: float) -> Iterator[av.AudioFrame]:
    """Yield the decoded audio, with timestamps relative to `origin` seconds."""
    track = video.container.streams.audio[0]
    expected_seconds = None
    for packet in video.container.demux(track):
        with suppress(av.InvalidDataError):
            for frame in track.decode(packet):
                seconds = (expected_seconds or 0) if frame.time is None else frame.time - origin
                # Timestamps jump back where recordings were concatenated.
                if (
                    expected_seconds is not None
                    and seconds < expected_seconds - MAX_OVERLAP_SECONDS
                ):
                    origin = origin + seconds - expected_seconds
                    seconds = expected_seconds
                expected_seconds = seconds + frame.samples / frame.rate
                frame.pts = round(seconds * frame.rate)
                frame.time_base = Fraction(1, frame.rate)
                if expected_seconds > 0:
                    yield frame
