"""A CSV file with a row for each output frame."""

import csv
import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from stages.core.frame import OutsideReason, Status
from stages.core.image import RgbImage
from stages.core.rendered_frame import RenderedFrame
from stages.media.redness import compute_redness
from stages.media.writers.progress import WriteProgress
from stages.utils.csv_writer import encode_csv_file, format_csv_rows
from stages.utils.errors import translate_write_errors
from stages.utils.files import write_atomic

NUMBER = r"(?:-?[0-9.]+(?:e[-+]?[0-9]+)?|nan)"
CELL_PATTERNS = {
    "frame": r"([0-9]{1,18})",
    "seconds": NUMBER,
    "masked_area": f"{NUMBER}?",
    "status": f"(?:{'|'.join(Status)})",
    "repeat": "[01]",
    "gain": f"{NUMBER}?",
    "reason": f"(?:{'|'.join(OutsideReason)})?",
    "redness": f"{NUMBER}?",
}
COLUMNS = tuple(CELL_PATTERNS)
# Release 0.1.0 wrote 5 columns, and later versions wrote 7 before `redness` was added.
KNOWN_COLUMN_COUNTS = (len(COLUMNS), 7, 5)
SCORE_PREFIX = "score: "


def encode_csv_header(header: Sequence[str]) -> bytes:
    """Encode the `header` row, with a byte order mark only if it is not ASCII.

    The other rows are ASCII, so only a class name in the header can need the mark.
    """
    return (
        format_csv_rows([header]).encode()
        if "".join(header).isascii()
        else encode_csv_file([header])
    )


def read_generated_indices(path: Path) -> list[int] | None:
    """Return the `frame` column of a table that has the form in which endostream writes it.

    An incomplete last row is ignored, as an interruption can leave one.

    Returns:
        None if it has been edited: it has another column, line ending or kind of value.
    """
    *lines, incomplete_line = path.read_bytes().decode("utf-8-sig", "replace").split("\r\n")
    if not lines:
        return [] if ",".join(COLUMNS).startswith(incomplete_line.rstrip("\r")) else None
    try:
        header = next(csv.reader(lines[:1]))
    except csv.Error:
        return None
    columns = _match_columns(header)
    has_only_scores = all(name.startswith(SCORE_PREFIX) for name in header[len(columns) :])
    if not columns or not has_only_scores:
        return None
    if incomplete_line.strip("\0") and not re.fullmatch(r"[0-9][^\n]*", incomplete_line):
        return None
    fixed_cells = ",".join(CELL_PATTERNS[name] for name in columns)
    score_count = len(header) - len(columns)
    row_pattern = re.compile(rf"{fixed_cells}(?:,{NUMBER}?){{{score_count}}}")
    indices = []
    for line in lines[1:]:
        if not (match := row_pattern.fullmatch(line)):
            return None
        indices.append(int(match[1]))
    return indices


def _match_columns(header: Sequence[str]) -> tuple[str, ...]:
    """Return the columns of any version with which `header` starts, or () if there are none."""
    candidates = (COLUMNS[:count] for count in KNOWN_COLUMN_COUNTS)
    return next((columns for columns in candidates if tuple(header[: len(columns)]) == columns), ())


class FrameCsvWriter:
    is_video = False

    def __init__(
        self,
        path: Path,
        extra_columns: Sequence[str] = (),
        get_extra_values: Callable[[RenderedFrame], Sequence[object]] = lambda frame: (),
    ) -> None:
        """Write to `path`. `get_extra_values` returns a frame's cells for `extra_columns`."""
        self.path = path
        self.header = (*COLUMNS, *extra_columns)
        self.get_extra_values = get_extra_values
        self.has_started = False

    def write(self, image: RgbImage, frame: RenderedFrame) -> None:
        masked_area = "" if frame.result.masked is None else round(frame.result.masked, 5)
        row = (
            frame.index,
            round(frame.pts_seconds, 4),
            masked_area,
            frame.result.status,
            int(frame.repeat),
            round(frame.result.gain, 3),
            frame.result.reason or "",
            round(compute_redness(frame.source), 4),
            *self.get_extra_values(frame),
        )
        content = format_csv_rows([row]).encode()
        if not self.has_started:
            content = encode_csv_header(self.header) + content
        with (
            translate_write_errors(self.path),
            self.path.open("ab" if self.has_started else "wb") as file,
        ):
            file.write(content)
        self.has_started = True

    def has_persisted(self, progress: WriteProgress) -> bool:
        return len(self._line_ends) > progress.frame_count

    def resume_after(self, progress: WriteProgress) -> None:
        self.has_started = True
        with translate_write_errors(self.path):
            os.truncate(self.path, self._line_ends[progress.frame_count])
            self._upgrade_legacy_rows()

    def close(self) -> None:
        pass

    def _upgrade_legacy_rows(self) -> None:
        """Give a table from an earlier version this writer's columns. The new cells are empty."""
        header, *rows = self.path.read_bytes().splitlines()
        legacy_count = len(_match_columns(header.decode("utf-8-sig", "replace").split(",")))
        if legacy_count == len(COLUMNS):
            return
        row_ending = b"," * (len(self.header) - legacy_count) + b"\r\n"
        content = b"".join(b",".join(row.split(b",")[:legacy_count]) + row_ending for row in rows)
        write_atomic(self.path, encode_csv_header(self.header) + content)

    @cached_property
    def _line_ends(self) -> list[int]:
        content = self.path.read_bytes() if self.path.is_file() else b""
        return list(accumulate(len(line) + 1 for line in content.split(b"\n")[:-1]))
