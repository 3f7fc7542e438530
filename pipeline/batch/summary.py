"""`summary.csv`: a row for each study that any batch has written into a directory."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.batch.studies import Study, StudyResult
from stages.utils.csv_writer import encode_csv_file, is_formula
from stages.utils.errors import InputError
from stages.utils.files import write_atomic
from stages.utils.outputs import Output

COLUMNS = ["input", "outcome", "frames", "output", "message"]
MESSAGE_INDEX = COLUMNS.index("message")
UNFINISHED = "unfinished"
STATES_WITHOUT_MESSAGE = ("done", "skipped", UNFINISHED)

Row = list[str]


class Summary(Output):
    """It is updated, never replaced: other studies' rows and a user's added columns are kept."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory / "summary.csv")

    def check_existing(self, overwrite: bool, outputs: Sequence[Output]) -> None:
        self._read_rows()

    def store_outcomes(self, studies: Sequence[Study], outcomes: Mapping[str, StudyResult]) -> None:
        """Store the outcomes, which are keyed by input. A study without one is `unfinished`."""
        header, *rows = self._read_rows()
        rows_by_input = {row[0]: row for row in rows if row}
        for study in studies:
            outcome = outcomes.get(study.input)
            cells = _build_row(study, outcome)
            # A name that is not Unicode is stored with question marks, so two can look alike.
            row = rows_by_input.pop(cells[0].encode(errors="replace").decode(), None)
            if row is None:
                rows.append([*cells, *[""] * (len(header) - len(cells))])
            elif outcome or not study.completion_record_path.exists():
                _update_row(row, cells)
        write_atomic(self.path, encode_csv_file([header, *rows]))

    def _read_rows(self) -> list[Row]:
        """Return the header and the rows.

        Raises:
            InputError: The file is not a summary, or rewriting it would change its content.
        """
        if not self.path.exists():
            return [list(COLUMNS)]
        try:
            text = self.path.read_bytes().decode("utf-8-sig")
            rows = list(csv.reader(io.StringIO(text, newline=""), strict=True)) or [list(COLUMNS)]
        except (UnicodeDecodeError, csv.Error):
            rows = [[]]
        has_formula = any(is_formula(cell) for row in rows for cell in row)
        if rows[0][: len(COLUMNS)] != COLUMNS or has_formula:
            raise InputError(
                f"{self.path} already exists and is not a summary that endostream can update; "
                "move it, or choose another directory"
            )
        return rows


def _build_row(study: Study, outcome: StudyResult | None) -> Row:
    if outcome is None:
        return [study.input, UNFINISHED, "", "", ""]
    frame_count = "" if outcome.frames is None else str(outcome.frames)
    output_name = Path(study.targets.outputs[0]).name if outcome.frames else ""
    return [study.input, outcome.state, frame_count, output_name, outcome.message]


def _update_row(row: Row, cells: Row) -> None:
    """Replace the first cells of `row`, but keep a message that the user must have written."""
    has_note = len(row) > MESSAGE_INDEX and row[1] in STATES_WITHOUT_MESSAGE
    if has_note:
        messages = filter(None, (row[MESSAGE_INDEX], cells[MESSAGE_INDEX]))
        cells = [*cells[:MESSAGE_INDEX], "; ".join(messages)]
    row[: len(cells)] = cells
