"""Selection of the reader for a recorded input."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from av.codec.hwaccel import HWAccel

from stages.core.frame import Frame
from stages.media.readers.base import Recording
from stages.media.readers.container import VideoFile
from stages.media.readers.deinterlace import DeinterlaceMode
from stages.media.readers.dicom.fragments import FragmentReader
from stages.media.readers.dicom.signature import is_dicom as is_dicom
from stages.media.readers.images import IMAGE_SUFFIXES, ImageSequenceReader, is_image, read_image
from stages.media.readers.mixture import check_single_kind
from stages.media.readers.selection import filter_by_pattern, list_files
from stages.media.readers.video import VideoRecording
from stages.utils.errors import InputError
from stages.utils.urls import redact_url

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".m2v", ".mxf", ".dv"),
    *(".3gp", ".ogv", ".nut", ".h264", ".h265", ".hevc", ".264", ".mjpeg", ".mjpg", ".y4m"),
)


def open_recording(
    path: Path,
    hardware: HWAccel | None = None,
    interlace: DeinterlaceMode = "flagged",
    *,
    pattern: str | None = None,
) -> Recording:
    """Open a video, an image, a DICOM file, a DICOMDIR, or a directory of images or DICOM files.

    Args:
        interlace: The default leaves unflagged combing in, as ground truth and scores require.
        pattern: A glob that selects files of a directory by name. Without it, a directory that
            mixes color, depth and mask images is rejected.
    """
    if not (path.is_dir() or path.is_file()):
        cause = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{redact_url(str(path))} {cause}")
    if path.is_dir():
        return _open_directory(path, hardware, interlace, pattern)
    if pattern is not None:
        raise InputError(
            f"--pattern {pattern!r} selects files in a directory, but {path} is a file"
        )
    if is_image(path):
        return ImageSequenceReader(path, [path])
    if is_dicom(path):
        return _open_dicom(path, [path], hardware, interlace)
    return VideoRecording(VideoFile(path), hardware, interlace)


def read_frames(
    path: Path,
    hardware: HWAccel | None = None,
    interlace: DeinterlaceMode = "flagged",
    *,
    pattern: str | None = None,
) -> Iterator[Frame]:
    """Yield the frames before the first corruption, and then raise InputError if there is any."""
    yield from open_recording(path, hardware, interlace, pattern=pattern).read_frames()


def find_dicom_series(directory: Path, pattern: str | None = None) -> list[Path]:
    """Return the files of `directory` if they are one study of single-frame DICOM images.

    The list includes the files that a DICOMDIR in `directory` refers to. It is empty for any other
    directory, such as one with a DICOM video, a damaged header or several studies.
    """
    with suppress(InputError):
        _, dicom_files = _select_files(directory, pattern)
        if dicom_files:
            from stages.media.readers.dicom.series import count_studies, list_instances

            instances = list_instances(dicom_files)
            frame_counts = {instance.frame_count for instance in instances}
            if frame_counts == {1} and count_studies(instances) <= 1:
                return [instance.path for instance in instances]
    return []


def _select_files(directory: Path, pattern: str | None) -> tuple[list[Path], list[Path]]:
    """Return `(images, dicom_files)`. The minority, such as thumbnails, is left empty."""
    files = list_files(directory)
    if pattern is not None:
        files = filter_by_pattern(files, pattern)
    images = list(filter(is_image, files))
    other_files = [path for path in files if not is_image(path)]
    if any(path.name.upper() == "DICOMDIR" for path in other_files):
        images = []  # It lists files in subdirectories, and a disc's viewer brings its own icons.
    # Opening each file is slow, so skip it where DICOM cannot be the majority.
    if len(other_files) > len(images):
        dicom_files = list(filter(_is_dicom_candidate, other_files))
        if len(dicom_files) > len(images):
            return [], dicom_files
    return images, []


def _is_dicom_candidate(path: Path) -> bool:
    """Include a `.dcm` file that is empty or corrupt, so that it is reported and not skipped."""
    return path.suffix.lower() == ".dcm" or (path.is_file() and is_dicom(path))


def _open_directory(
    directory: Path, hardware: HWAccel | None, interlace: DeinterlaceMode, pattern: str | None
) -> Recording:
    images, dicom_files = _select_files(directory, pattern)
    if dicom_files:
        return _open_dicom(directory, dicom_files, hardware, interlace)
    if not images:
        condition = "" if pattern is None else f" that match --pattern {pattern!r}"
        raise InputError(
            f"{directory} holds no images ({' '.join(IMAGE_SUFFIXES)}) or DICOM files{condition}"
        )
    recording = ImageSequenceReader(directory, images)
    if pattern is None:
        check_single_kind(directory, recording.files, read_image)
    return recording


def _open_dicom(
    path: Path, files: list[Path], hardware: HWAccel | None, interlace: DeinterlaceMode
) -> Recording:
    # These import pydicom, which is slow.
    from stages.media.readers.dicom.frames import DicomFrames
    from stages.media.readers.dicom.header import DicomPixelLayout, read_header
    from stages.media.readers.dicom.series import DicomSeries, list_instances

    recording: Recording
    if path.is_dir() or (header := read_header(path)).is_dicomdir:
        instances = list_instances(files)
        if len(instances) == 1:
            recording = _open_dicom(instances[0].path, [], hardware, interlace)
        else:
            recording = DicomSeries(path, instances)
        # A DICOMDIR is an input too, which no output may replace.
        recording.files = list(dict.fromkeys([*recording.files, *sorted(files)]))
        return recording
    layout = DicomPixelLayout(header)
    if not header.is_video:
        return DicomFrames(layout)

    def open_fragments() -> io.BufferedReader:
        return io.BufferedReader(FragmentReader(path, layout.fragments))

    return VideoRecording(VideoFile(path, open_fragments, layout.is_complete), hardware, interlace)
