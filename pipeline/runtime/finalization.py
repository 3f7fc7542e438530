"""Ending a run: writing its report, and raising its error."""

import json
from dataclasses import asdict
from pathlib import Path

from pipeline.runtime.job import OutputPaths
from pipeline.runtime.redaction import PathRedactor
from pipeline.runtime.report import Report
from stages.utils.files import write_atomic
from stages.utils.outputs import Reservation


def finalize_run(
    report: Report,
    error: BaseException | None,
    targets: OutputPaths,
    reservation: Reservation,
    redactor: PathRedactor,
) -> Report:
    """Write the report without paths if `targets` names one, then raise `error` or return it."""
    if targets.report:
        content = json.dumps(asdict(redactor.redact_report(report)), indent=2)
        reservation.prepare_file(Path(targets.report))
        write_atomic(Path(targets.report), content.encode() + b"\n")
    if error:
        raise error
    return report
