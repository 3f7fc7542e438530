"""Finding an archive's studies."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from stages.media.readers.container import VideoFile
from stages.media.readers.factory import VIDEO_SUFFIXES, find_dicom_series, is_dicom
from stages.media.readers.images import is_image
from stages.media.readers.selection import numeric_order
from stages.utils.errors import InputError
from stages.utils.files import is_same_file

MAX_NAMED_FILES = 20  # In the warning for one directory.
# FFmpeg opens these too: playlists, whose parts are found by themselves, and still images.
NON_VIDEO_FORMATS = ("hls", "dash", "concat", "sdp", "image2", "ico")

log = logging.getLogger("endostream")


def find_studies(inputs: Sequence[Path], output_directory: Path) -> list[Path]:
    """Return each video, DICOM file or series, and directory of images. Log what is ignored.

    An input that is missing is returned too, and is refused in its turn.
    """
    studies = [
        study.resolve()
        for path in inputs
        for study in (_scan_directory(path, output_directory, set()) if path.is_dir() else [path])
    ]
    if not studies:
        raise InputError(f"there are no videos, DICOM files or images in {inputs[0]}")
    return list(dict.fromkeys(studies))


def _scan_directory(directory: Path, output_directory: Path, visited: set[Path]) -> Iterator[Path]:
    """`visited` holds the directories seen so far, and the files that belong to a DICOM series."""
    if directory.resolve() in visited or is_same_file(directory, output_directory):
        return
    visited.add(directory.resolve())
    try:
        entries = [path for path in directory.iterdir() if path.name[0] != "."]
    except OSError:
        yield directory  # It will be refused, with the reason.
        return
    entries.sort(key=numeric_order)
    files = [path for path in entries if not path.is_dir() and path.resolve() not in visited]
    series = find_dicom_series(directory) if files else []
    if is_series := len(series) > 1 and visited.isdisjoint(map(Path.resolve, series)):
        yield directory
        visited.update(map(Path.resolve, series))
        files = [path for path in files if path.resolve() not in visited]
    files = [path for path in files if path.name.upper() != "DICOMDIR"]
    images = set(filter(is_image, files))
    recordings = {path for path in files if path not in images and _is_recording(path)}
    if is_series or _are_thumbnails(images, recordings):
        images.clear()
    if images:
        yield directory
    _warn_ignored(directory, [path for path in files if not (path in images or path in recordings)])
    for path in entries:
        if path in recordings:
            yield path
        elif path.is_dir():
            yield from _scan_directory(path, output_directory, visited)


def _are_thumbnails(images: set[Path], recordings: set[Path]) -> bool:
    """Return whether there is one image next to a recording, or fewer images than DICOM files."""
    if len(images) <= 1:
        return bool(recordings)
    with suppress(InputError):
        return sum(is_dicom(path) for path in recordings if path.is_file()) > len(images)
    return False


def _is_recording(path: Path) -> bool:
    """Decide by the suffix if it is a usual one, and otherwise by the content."""
    if path.suffix.lower() in (*VIDEO_SUFFIXES, ".dcm"):
        return True
    if not path.is_file():
        return False
    with suppress(InputError):
        if is_dicom(path):
            return True
        with VideoFile(path).open() as video:
            return video.format not in NON_VIDEO_FORMATS and not video.format.endswith("_pipe")
    return False


def _warn_ignored(directory: Path, paths: Sequence[Path]) -> None:
    if not paths:
        return
    # What looks most like a study is named first.
    paths = sorted(paths, key=lambda path: bool(path.suffix) and not is_image(path))
    names = ", ".join(path.name for path in paths[:MAX_NAMED_FILES])
    if unnamed_paths := paths[MAX_NAMED_FILES:]:
        names += f" and {len(unnamed_paths)} more"
    log.warning("Ignoring what is not a study in %s: %s", directory, names)
