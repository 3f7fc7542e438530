"""Generated capsule recordings."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import count, islice
from pathlib import Path

import av
from PIL import Image

from stages.core.image import RgbImage
from stages.data.synthetic import apply_capsule_fov, generate_scene
from stages.media.readers.factory import read_frames

STUDY_RATE = 2
LOOP_FRAMES = 250
SCENE_FRAMES = 25
JPEG_QUALITY = 90


def generate_capsule_images(side: int) -> Iterator[RgbImage]:
    for seed in count():
        yield from map(
            apply_capsule_fov, generate_scene(side, side, SCENE_FRAMES, noise=3, seed=seed)
        )


def write_study(path: Path, side: int, frame_count: int) -> Path:
    """Write H.264 with B-frames and a keyframe every `LOOP_FRAMES`, by looping one GOP."""
    options = {"crf": "18", "preset": "veryfast", "g": str(LOOP_FRAMES), "sc_threshold": "0"}
    parts = [min(frame_count, LOOP_FRAMES)] * (frame_count // LOOP_FRAMES) + [
        frame_count % LOOP_FRAMES
    ]
    files = {length: path.with_stem(f"part-{length}") for length in parts if length}
    images = list(islice(generate_capsule_images(side), max(parts)))
    for length, file in files.items():
        _encode_video(file, images[:length], "libx264", STUDY_RATE, options)
    with av.open(path, "w") as study:
        for index, length in enumerate(filter(None, parts)):
            with av.open(files[length]) as part:
                part_stream = part.streams.video[0]
                stream = (
                    study.streams.video[0] if index else study.add_stream_from_template(part_stream)
                )
                pts_offset = int(
                    Fraction(index * LOOP_FRAMES, STUDY_RATE) / (part_stream.time_base or 1)
                )
                for packet in part.demux(part_stream):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts = packet.pts + pts_offset
                        packet.dts = packet.dts + pts_offset
                        packet.stream = stream
                        study.mux(packet)
    return path


def write_image_study(directory: Path, video: Path, frame_count: int) -> Path:
    """Write the study `video` as JPEG files, most of which are hard links to its first loop."""
    directory.mkdir()
    paths = [directory / f"{index:06d}.jpg" for index in range(frame_count)]
    for path, frame in zip(paths[:LOOP_FRAMES], read_frames(video), strict=False):
        Image.fromarray(frame.source).save(path, quality=JPEG_QUALITY)
    for index in range(LOOP_FRAMES, frame_count):
        paths[index].hardlink_to(paths[index % LOOP_FRAMES])
    return directory


def write_export(path: Path, images: list[RgbImage], repeat_count: int) -> Path:
    """Write an MPEG program stream with each image repeated, as PillCam's software does."""
    repeated = (image for image in images for _ in range(repeat_count))
    _encode_video(path, repeated, "mpeg2video", 25, {"qmin": "2", "qmax": "2"})
    return path


def _encode_video(
    path: Path, images: Iterable[RgbImage], codec: str, rate: int, options: dict[str, str]
) -> None:
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate, options)
        assert isinstance(stream, av.VideoStream)
        for index, image in enumerate(images):
            if not index:
                stream.height, stream.width, _ = image.shape
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        file.mux(stream.encode(None))
