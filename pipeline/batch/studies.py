"""An archive's studies, and the names of their outputs."""

import json
from pathlib import Path
from typing import Literal

from pipeline.config.settings import Settings
from pipeline.offline.input_hash import hash_json
from pipeline.runtime.job import OutputPaths
from stages.utils.config import Config

FORMAT_VERSION = 1
MAX_STEM_LENGTH = 40  # characters, of up to four bytes each


class StudyResult(Config):
    state: Literal["done", "skipped", "damaged", "refused", "failed"]
    frames: int | None = None
    message: str = ""


class Study(Config):
    """One input of a batch. Its paths are absolute, as it may run on another host."""

    input: str
    stem: str
    settings: Settings
    masks: bool
    overwrite: bool

    @property
    def targets(self) -> OutputPaths:
        video, table, report = map(str, self.list_files())
        masks = f"{self.stem}.masks" if self.masks else None
        return OutputPaths(outputs=(video,), masks=masks, csv=table, report=report)

    @property
    def completion_record_path(self) -> Path:
        """The path of the `CompletionRecord`, which is written when the study finishes."""
        return Path(f"{self.stem}.done")

    def list_files(self) -> tuple[Path, Path, Path]:
        """Return the paths of the video, the CSV file and the report."""
        return Path(f"{self.stem}.mp4"), Path(f"{self.stem}.csv"), Path(f"{self.stem}.json")

    def to_json(self) -> bytes:
        return json.dumps(self.model_dump()).encode() + b"\n"


def get_output_stem(source: Path, output_directory: Path) -> Path:
    """Return the outputs' path without a suffix. It hashes the full path of `source` alone.

    A name therefore does not depend on the batch's other studies.
    """
    # These leading characters would denote a hidden file, a flag or a spreadsheet formula.
    name = (source.name if source.is_dir() else source.stem).lstrip(" .-=+@") or "study"
    return output_directory / f"{name[:MAX_STEM_LENGTH]}-{hash_json(str(source))[:8]}"
