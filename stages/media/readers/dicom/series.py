"""A study that is spread over several DICOM files: a directory of them, or a DICOMDIR."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import inf
from pathlib import Path

from pydicom import uid

from stages.core.frame import Frame
from stages.media.readers.base import RandomAccessReader
from stages.media.readers.dicom.frames import DicomFrames
from stages.media.readers.dicom.header import (
    DicomHeader,
    DicomPixelLayout,
    read_header,
    translate_errors,
)
from stages.media.readers.selection import list_entries, numeric_order
from stages.utils.errors import InputError


@dataclass(frozen=True)
class Instance:
    """One file that holds images."""

    path: Path
    study: str
    series: tuple[float, str]
    """The Series Number, which is infinite if absent, and the Series Instance UID."""
    number: float
    """The Instance Number, which is infinite if absent."""
    is_video: bool
    frame_count: int
    duration_seconds: float


def list_instances(files: Sequence[Path]) -> list[Instance]:
    """Return the image files in `files` or in their DICOMDIR, by series and Instance Number.

    Raises:
        InputError: A header is damaged or a listed file is missing, so the order is unknown.
    """
    pending = list(files)
    visited: set[Path] = set()
    series: dict[tuple[float, str], list[Instance]] = defaultdict(list)
    while pending:
        if (path := pending.pop()) in visited:
            continue
        visited.add(path)
        header = read_header(path)
        with translate_errors(InputError(f"{path} has a damaged DICOM header")):
            if header.is_dicomdir:
                pending += _list_referenced_files(header)
            elif _holds_images(header):
                instance = _describe_instance(header)
                series[instance.series].append(instance)

    def get_order(instance: Instance) -> tuple[object, ...]:
        return instance.number, numeric_order(instance.path)

    groups = [sorted(group, key=get_order) for group in series.values()]
    groups.sort(key=lambda group: (group[0].series[0], get_order(group[0])))
    return [instance for group in groups for instance in group]


def count_studies(instances: Sequence[Instance]) -> int:
    """Return the number of distinct Study Instance UIDs that `instances` state."""
    return len({instance.study for instance in instances} - {""})


def _holds_images(header: DicomHeader) -> bool:
    """Exclude reports and the like. A header that is too short to tell counts as an image."""
    tags = header.tags
    if "Rows" in tags or "SOPInstanceUID" not in tags:
        return True
    return "Image Storage" in uid.UID(tags.get("SOPClassUID") or "").name


def _describe_instance(header: DicomHeader) -> Instance:
    tags = header.tags
    frames = None if header.is_video else DicomFrames(DicomPixelLayout(header))
    return Instance(
        path=header.path,
        study=str(tags.get("StudyInstanceUID") or ""),
        series=(_get_number(header, "SeriesNumber"), str(tags.get("SeriesInstanceUID") or "")),
        number=_get_number(header, "InstanceNumber"),
        is_video=header.is_video,
        frame_count=frames.count_frames() if frames else 0,
        duration_seconds=float(frames.times[-1]) if frames else 0,
    )


def _get_number(header: DicomHeader, keyword: str) -> float:
    value = header.tags.get(keyword)
    return inf if value in (None, "") else float(value)


def _list_referenced_files(dicomdir: DicomHeader) -> list[Path]:
    files = []
    listings: dict[Path, dict[str, Path]] = {}
    for record in dicomdir.tags.DirectoryRecordSequence:
        if record.get("DirectoryRecordType") != "IMAGE" or record.get("RecordInUseFlag") == 0:
            continue
        file_id = record.ReferencedFileID
        names = file_id.split("/") if isinstance(file_id, str) else list(file_id)
        path = dicomdir.path.parent
        for name in names:
            if path not in listings:
                listings[path] = _index_directory(path)
            if not (child := listings[path].get(name.strip().casefold())):
                raise InputError(f"{dicomdir.path} lists {'/'.join(names)}, which does not exist")
            path = child
        files.append(path)
    return files


def _index_directory(directory: Path) -> dict[str, Path]:
    """Ignore case: file IDs are upper case, but Linux shows a CD's names in lower case."""
    return {path.name.casefold(): path for path in list_entries(directory)}


class DicomSeries(RandomAccessReader):
    """The frames of `instances`, in order. A file with no timing lasts 1 / `DEFAULT_RATE` s."""

    def __init__(self, path: Path, instances: list[Instance]) -> None:
        super().__init__(path)
        remedy = (
            "name one file or subdirectory, choose among a directory's files with "
            "--pattern GLOB, or use `endostream batch`"
        )
        if not instances:
            raise InputError(f"{path} holds no DICOM images")
        if (study_count := count_studies(instances)) > 1:
            raise InputError(f"{path} holds {study_count} DICOM studies; {remedy}")
        if video := next((instance for instance in instances if instance.is_video), None):
            raise InputError(
                f"{path} holds the DICOM video {video.path.name}, which cannot be joined to "
                f"other files; {remedy}"
            )
        self.instances = instances
        self.files = [instance.path for instance in instances]
        self.first_indices = [0, *accumulate(instance.frame_count for instance in instances)]
        self.start_times = [0.0, *accumulate(instance.duration_seconds for instance in instances)]
        self.expected_frames = self.first_indices[-1]
        self._last_reader: DicomFrames | None = None

    def list_frame_files(self) -> list[Path]:
        return [instance.path for instance in self.instances for _ in range(instance.frame_count)]

    def _read_frame(self, index: int) -> Frame:
        instance_index = bisect_right(self.first_indices, index) - 1
        instance = self.instances[instance_index]
        reader = self._last_reader
        if reader is None or reader.path != instance.path:
            reader = DicomFrames(DicomPixelLayout(read_header(instance.path)))
            self._last_reader = reader
        frame = reader._read_frame(index - self.first_indices[instance_index])
        if frame.index == 0 and instance_index > 0:
            previous = self.instances[instance_index - 1]
            is_clip_boundary = max(previous.frame_count, instance.frame_count) > 1
            frame.reset = is_clip_boundary or previous.series != instance.series
        frame.index = index
        frame.pts_seconds += self.start_times[instance_index]
        return frame
