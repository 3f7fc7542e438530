"""A study's `.done` record, and whether its outputs are still as endostream wrote them."""

import hashlib
import json
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, Field

from pipeline.batch.studies import FORMAT_VERSION, Study, StudyResult
from pipeline.runtime.report import Report
from stages.media.readers.container import VideoFile
from stages.media.writers.frame_csv import read_generated_indices
from stages.media.writers.provenance import has_output_encoding
from stages.utils.config import Config
from stages.utils.errors import InputError, check_format_version, get_error_message
from stages.utils.files import write_atomic
from stages.utils.parsing import parse_json

MAX_JSON_BYTES = 1 << 24


class CompletionRecord(Config):
    """What a finished study was made from, how it ended, and what it wrote."""

    model_config = ConfigDict(extra="ignore")

    version: int
    made_from: dict[str, Any]
    outcome: StudyResult
    sizes: list[int] = Field(min_length=2, max_length=3)
    """The video's bytes, the number of masks if there are any, and the CSV file's bytes."""
    digests: dict[str, str] = Field(default_factory=dict)
    """Each file's SHA-256, by its suffix. Release 0.1.0 stored none."""

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a record.

        Raises:
            InputError: It is unreadable, or, as `NewerVersionError`, has a later version.
        """
        values = _read_json(path)
        version = values.get("version") if isinstance(values, dict) else None
        if isinstance(version, int):
            check_format_version(version, FORMAT_VERSION, path)
        return cls.parse(values, f"{path} is damaged")

    @classmethod
    def from_outputs(cls, study: Study, made_from: dict[str, Any], outcome: StudyResult) -> Self:
        """Describe the outputs that `study` has just finished."""
        digests = {path.suffix: _hash_file(path) for path in study.list_files() if path.is_file()}
        return cls(
            version=FORMAT_VERSION,
            made_from=made_from,
            outcome=outcome,
            sizes=_measure_sizes(study),
            digests=digests,
        )

    def save(self, path: Path) -> None:
        """Write the record atomically."""
        write_atomic(path, json.dumps(self.model_dump()).encode())

    def has_lost_output(self, study: Study) -> bool:
        """Return whether an output is missing or truncated. One that a user edited is neither."""
        video_path, table_path, _ = study.list_files()
        video_size, *mask_counts, table_size = _measure_sizes(study)
        if mask_counts and mask_counts[0] < self.sizes[1]:
            return True
        if video_size < self.sizes[0] and _is_truncated_video(video_path):
            return True
        return table_size < self.sizes[-1] and self._is_truncated_table(table_path, study)

    def is_unmodified(self, path: Path, study: Study) -> bool:
        """Return whether the output file `path` holds nothing but what the study wrote."""
        video_path, table_path, _ = study.list_files()
        size = path.stat().st_size
        stored_size = {video_path: self.sizes[0], table_path: self.sizes[-1]}.get(path, size)
        if size < stored_size:
            if path == video_path:
                return _is_truncated_video(path)
            return self._is_truncated_table(path, study)
        if path.suffix in self.digests:
            return _hash_file(path) == self.digests[path.suffix]
        return size == stored_size and _has_generated_form(path, study)

    def _is_truncated_table(self, path: Path, study: Study) -> bool:
        """Return whether only its end is missing, unlike a table whose rows were selected."""
        indices = read_generated_indices(path) if path.is_file() else []
        if indices is None or len(indices) >= (self.outcome.frames or 0):
            return False
        first_index = study.settings.first
        return indices == list(range(first_index, first_index + len(indices)))


def check_replaceable(study: Study, record: CompletionRecord | None) -> None:
    """Raise InputError if running `study` would replace a file that a user wrote or edited.

    Without a `record`, as after a kill just before it was written, a file's form must decide.
    """
    for path in study.list_files():
        if not path.is_file() or not path.stat().st_size:
            continue
        if not (record.is_unmodified(path, study) if record else _has_generated_form(path, study)):
            raise InputError(
                f"{path} is not as endostream wrote it, so it is not replaced; "
                "move it away to process this study"
            )


def _measure_sizes(study: Study) -> list[int]:
    video_path, table_path, _ = study.list_files()
    sizes = [path.stat().st_size if path.is_file() else 0 for path in (video_path, table_path)]
    if masks := study.targets.masks:
        sizes.insert(1, len(list(Path(masks).glob("*.png"))))
    return sizes


def _has_generated_form(path: Path, study: Study) -> bool:
    video_path, table_path, _ = study.list_files()
    if path == video_path:
        return has_output_encoding(path) or _is_truncated_video(path)
    if path == table_path:
        return read_generated_indices(path) is not None
    with suppress(InputError):
        values = _read_json(path)
        report_keys = {field.name for field in fields(Report)}
        return isinstance(values, dict) and "frames_out" in values and values.keys() <= report_keys
    return False


def _is_truncated_video(path: Path) -> bool:
    """Return whether `path` is absent, empty, or the start of an MP4 file."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        start = file.read(8)
    if start and start[4:] != b"ftyp":
        return False
    with suppress(InputError), VideoFile(path).open() as video:
        return video.is_truncated()
    return True


def _read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"{path} is over {MAX_JSON_BYTES >> 20} MiB, too large for a record")
        return parse_json(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {get_error_message(error)}") from error


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
