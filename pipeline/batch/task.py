"""One study of a batch, in a process of its own, here or on a cluster's worker.

Run as a module, this is that process.
"""

import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from pipeline.batch.completion import CompletionRecord, check_replaceable
from pipeline.batch.studies import Study, StudyResult
from pipeline.config.settings import Settings
from pipeline.offline.input_hash import compute_run_hashes
from pipeline.offline.resume import ResumeError, ResumeState
from pipeline.offline.runner import RESUME_LOCK_TIMEOUT_SECONDS, run_job
from pipeline.runtime.launcher import exit_with_parent
from pipeline.runtime.outputs import list_settings_files
from pipeline.runtime.redaction import PathRedactor
from stages.backends.devices import tune_process
from stages.media.readers.base import FramesLostError
from stages.media.readers.factory import open_recording
from stages.media.readers.video import VideoRecording
from stages.utils.errors import (
    InputError,
    NewerVersionError,
    describe_error,
)
from stages.utils.outputs import reserve_outputs

MAX_ATTEMPTS = 3
# PyTorch obeys the second in preference to the first, and Dask sets all three to 1.
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def run_study_process(study: Study, thread_count: int) -> StudyResult:
    """Run `study` in a subprocess. If that dies, start another that resumes its work."""
    for _ in range(MAX_ATTEMPTS):
        try:
            if outcome := _load_previous_result(study):
                return outcome
        except InputError as error:
            return StudyResult(state="refused", message=str(error))
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict.fromkeys(THREAD_COUNT_VARIABLES, str(thread_count)),
            start_new_session=True,
        ) as child:
            assert child.stdin and child.stdout
            with suppress(BrokenPipeError):
                os.write(child.stdin.fileno(), study.to_json())
            if result_json := child.stdout.read():
                return StudyResult.model_validate(json.loads(result_json))
    return_code = child.returncode
    cause = signal.strsignal(-return_code) if return_code < 0 else f"status {return_code}"
    return StudyResult(state="failed", message=f"its process died {MAX_ATTEMPTS} times ({cause})")


def _list_input_files(study: Study) -> list[Path]:
    return open_recording(Path(study.input), pattern=study.settings.pattern).files


def _compute_provenance(study: Study) -> dict[str, object]:
    return {
        **compute_run_hashes(_list_input_files(study), study.settings),
        "masks": study.masks,
    }


def _load_record(study: Study) -> CompletionRecord | None:
    """Return None if there is none, or if it is damaged and `overwrite` allows a new start."""
    if not study.completion_record_path.exists():
        return None
    try:
        return CompletionRecord.load(study.completion_record_path)
    except NewerVersionError:
        raise
    except InputError as error:
        if study.overwrite:
            return None
        raise InputError(f"{error}; add --overwrite to process the study again") from error


def _load_previous_result(study: Study) -> StudyResult | None:
    """Return the outcome of a study that was finished before, from the same input and settings.

    Raises:
        InputError: It has to be processed, but its existing outputs may not be replaced.
    """
    record = _load_record(study)
    if record and record.made_from == _compute_provenance(study):
        if not record.has_lost_output(study):
            outcome = record.outcome
            is_done = outcome.state == "done"
            return outcome.model_copy(update={"state": "skipped"}) if is_done else outcome
    elif record and not study.overwrite and any(map(Path.exists, study.list_files())):
        video_name = study.targets.outputs[0]
        raise InputError(f"{video_name} is from another input or settings; add --overwrite")
    return None


def _run_study(study: Study) -> StudyResult:
    """The completion record's lock makes checking, running and recording one step."""
    inputs = [Path(study.input), *_list_input_files(study)]
    protected_paths = [*inputs, *list_settings_files(study.settings)]
    with reserve_outputs(
        [study.completion_record_path], protected_paths, True, RESUME_LOCK_TIMEOUT_SECONDS
    ):
        if outcome := _load_previous_result(study):
            return outcome
        made_from = _compute_provenance(study)
        outcome = _process_study(study)
        redactor = PathRedactor(inputs, study.targets, study.settings)
        message = redactor.redact_message(outcome.message)
        stored_outcome = outcome.model_copy(update={"message": message})
        CompletionRecord.from_outputs(study, made_from, stored_outcome).save(
            study.completion_record_path
        )
        return outcome


def _process_study(study: Study) -> StudyResult:
    try:
        if not _resume_study(study):
            check_replaceable(study, _load_record(study))
            study.completion_record_path.unlink(missing_ok=True)
            run_job(study.input, study.targets, _get_run_settings(study), overwrite=True)
        outcome = StudyResult(state="done")
    except FramesLostError as error:
        outcome = StudyResult(state="damaged", message=str(error))
    _, table_path, _ = study.list_files()
    if not table_path.exists():
        return outcome
    # A resumed run's report counts its own part alone.
    return outcome.model_copy(update={"frames": table_path.read_bytes().count(b"\n") - 1})


def _get_run_settings(study: Study) -> Settings:
    """An archive can mix video and images, and `deinterlace = "on"` is for its video."""
    settings = study.settings
    if settings.deinterlace != "on":
        return settings
    if isinstance(open_recording(Path(study.input), pattern=settings.pattern), VideoRecording):
        return settings
    return settings.model_copy(update={"deinterlace": "auto"})


def _resume_study(study: Study) -> bool:
    """Finish an interrupted run. Return False if there is none, or `overwrite` discards it."""
    if not ResumeState(study.targets).file.exists():
        return False
    try:
        run_job(study.input, study.targets, _get_run_settings(study), resume=True)
    except ResumeError:
        if not study.overwrite:
            raise
        return False
    return True


def _main() -> None:
    study = Study.model_validate(json.loads(sys.stdin.readline()))
    result_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # A user's stage may print.
    exit_with_parent()
    tune_process()
    logging.disable()
    try:
        outcome = _run_study(study)
    except (Exception, KeyboardInterrupt) as error:
        message = describe_error(error)
        outcome = StudyResult(
            state="refused" if isinstance(error, InputError) else "failed", message=message
        )
    print(json.dumps(outcome.model_dump()), file=result_pipe, flush=True)
    os._exit(0)  # Everything is closed, and unloading PyTorch takes half a second.


if __name__ == "__main__":
    _main()
