"""Reading a DICOM file's attributes, and locating its pixel data."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from struct import unpack
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.datadict import keyword_dict
from pydicom.encaps import parse_basic_offsets
from pydicom.filereader import read_dataset
from pydicom.tag import Tag

from stages.core.frame import check_size
from stages.media.readers.dicom.fragments import list_fragments
from stages.media.readers.dicom.signature import find_header_offset
from stages.utils.errors import InputError

KEYWORDS = (
    *("SOPClassUID", "SOPInstanceUID", "DirectoryRecordSequence"),
    *("StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber", "InstanceNumber"),
    *("FrameTime", "FrameTimeVector", "CineRate", "RecommendedDisplayFrameRate"),
    *("ImagerPixelSpacing", "NominalScannedPixelSpacing", "SharedFunctionalGroupsSequence"),
)
IMAGE_PIXEL_TAGS = [tag for tag in keyword_dict.values() if 0x0028_0002 <= tag <= 0x0028_1223]
TAGS: list[int] = [*IMAGE_PIXEL_TAGS, *map(Tag, KEYWORDS)]
FILE_META_GROUP = 0x0002
COMMAND_GROUP = 0x0000
PIXEL_DATA_TAG = (0x7FE0, 0x0010)
UNDEFINED_LENGTH = 0xFFFF_FFFF


@contextmanager
def translate_errors(error: InputError) -> Iterator[None]:
    """Raise `error` for any pydicom exception. Its messages and warnings can quote attributes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception:
        raise error from None


@dataclass(frozen=True)
class DicomHeader:
    """The attributes in `TAGS` of one file."""

    path: Path
    tags: Dataset
    syntax: uid.UID
    end_offset: int
    """The offset of the Pixel Data element, if there is one."""

    @property
    def is_dicomdir(self) -> bool:
        return "DirectoryRecordSequence" in self.tags

    @property
    def is_video(self) -> bool:
        return self.syntax in uid.MPEGTransferSyntaxes


def read_header(path: Path) -> DicomHeader:
    """Read the header of `path`. The preamble and the file meta group are optional."""
    offset = find_header_offset(path)
    damaged = InputError(f"{path} is DICOM with no picture, or is damaged")
    if offset is None:
        raise damaged
    with translate_errors(damaged), path.open("rb") as file:
        file.seek(offset)
        syntax = _read_group(file, FILE_META_GROUP).get("TransferSyntaxUID")
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            raise InputError(f"{path} is deflated DICOM; export it uncompressed")
        _read_group(file, COMMAND_GROUP)
        syntax = syntax or _infer_syntax(file)
        tags = read_dataset(
            file,
            is_implicit_VR=syntax == uid.ImplicitVRLittleEndian,
            is_little_endian=syntax != uid.ExplicitVRBigEndian,
            stop_when=lambda tag, *_: (tag.group, tag.element) >= PIXEL_DATA_TAG,
            specific_tags=TAGS,
        )
        return DicomHeader(path, tags, uid.UID(syntax), file.tell())


def _read_group(file: BinaryIO, group: int) -> Dataset:
    """Read consecutive little-endian elements of `group`. pydicom detects implicit VR."""
    return read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != group)


def _infer_syntax(file: BinaryIO) -> uid.UID:
    """Infer the encoding of a data set with no Transfer Syntax UID from its first element."""
    offset = file.tell()
    element = file.read(6)
    file.seek(offset)
    if not element[4:].isalpha():
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if element[0] else uid.ExplicitVRBigEndian


class DicomPixelLayout:
    """The location of a file's pixel data."""

    def __init__(self, header: DicomHeader) -> None:
        self.header = header
        path = header.path
        damaged = InputError(f"{path} is DICOM with no picture, or is damaged")
        with translate_errors(damaged), path.open("rb") as file:
            check_size(header.tags.Columns, header.tags.Rows, str(path))
            file.seek(header.end_offset)
            order = ">" if header.syntax == uid.ExplicitVRBigEndian else "<"
            element = file.read(8)
            if unpack(f"{order}HH", element[:4]) != PIXEL_DATA_TAG:
                raise damaged
            self.value_representation = element[4:6].decode("latin-1")
            # These bytes cannot start an implicit-VR length, which is even.
            is_explicit = self.value_representation in ("OB", "OW", "UN")
            (self.length,) = unpack(f"{order}I", file.read(4) if is_explicit else element[4:])
            self.offset = file.tell()
            is_compressed = header.syntax not in uid.UncompressedTransferSyntaxes
            self.is_encapsulated = is_compressed or self.length == UNDEFINED_LENGTH
            if self.is_encapsulated:
                self.frame_offsets = parse_basic_offsets(file)
                self.fragments, self.is_complete = list_fragments(file)
