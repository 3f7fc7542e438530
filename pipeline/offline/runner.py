"""One run of a recording, from validating its arguments to writing its report."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from pipeline.chain.model_selection import use_previous_revision
from pipeline.chain.model_store import ModelStore
from pipeline.chain.resolver import resolve_recording_plan
from pipeline.config.modes import Mode, check_settings
from pipeline.config.settings import Settings
from pipeline.messaging import protocol
from pipeline.offline.input_hash import compute_run_hashes
from pipeline.offline.resume import ResumeState, discard_stale_record, hash_networks
from pipeline.runtime.classification import append_classifier_scores
from pipeline.runtime.endpoints import create_file_endpoints
from pipeline.runtime.finalization import finalize_run
from pipeline.runtime.job import Job, OutputPaths
from pipeline.runtime.outputs import list_outputs, list_settings_files
from pipeline.runtime.pacing import Pace
from pipeline.runtime.redaction import PathRedactor
from pipeline.runtime.report import Report, StatsCollector
from pipeline.runtime.supervisor import Observer, supervise_workers
from stages.media.readers.base import FramesLostError, Recording, format_lost_frames
from stages.media.readers.factory import open_recording
from stages.utils.errors import EndostreamError, InputError
from stages.utils.outputs import LOCK_TIMEOUT_SECONDS, Reservation, reserve_outputs

# A killed run's processes can take longer to exit than its replacement takes to start.
RESUME_LOCK_TIMEOUT_SECONDS = 5

Progress = Callable[[int, int | None], None]
"""Called with the completed frame count, and the expected count if the input declares one."""

log = logging.getLogger("endostream")


def run_job(
    source: str,
    targets: OutputPaths,
    settings: Settings,
    *,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    pace: Pace | None = None,
    observer: Observer | None = None,
    extra_inputs: Sequence[Path] = (),
) -> Report:
    """Process a recording. `extra_inputs`, such as a settings file, are protected like it.

    Raises:
        EndostreamError: Not all input was processed. Outputs and the report hold what was.
    """
    recording, record = _validate_and_open(source, targets, settings, overwrite, resume)
    inputs = [Path(source), *recording.files]
    outputs = list_outputs(targets, settings, recording)
    side_outputs = record.list_side_outputs(resume) if record else []
    # If the interrupted run had written nothing, this one begins as usual.
    resume = bool(resume and record and record.file.exists())
    with reserve_outputs(
        [*side_outputs, *outputs],
        [*inputs, *list_settings_files(settings), *extra_inputs],
        overwrite or resume,
        RESUME_LOCK_TIMEOUT_SECONDS if resume else LOCK_TIMEOUT_SECONDS,
    ) as reservation:
        models = ModelStore()
        plan = resolve_recording_plan(settings, models, recording)
        if resume and record and not record.has_networks(plan.fingerprints):
            # An earlier release may have started the run. If not, `track_run` rejects it.
            with suppress(InputError):
                previous_plan = resolve_recording_plan(
                    use_previous_revision(settings), models, recording
                )
                if record.has_networks(previous_plan.fingerprints):
                    plan = previous_plan
        plan.check_outputs(targets.masks, targets.csv)
        job = Job(plan=plan, input=source, targets=targets, pace=pace)
        report, error = _process_recording(
            job, settings, models, recording, record, resume, reservation, progress, observer
        )
        redactor = PathRedactor(inputs, targets, settings)
        return finalize_run(report, error, targets, reservation, redactor)


def _process_recording(
    job: Job,
    settings: Settings,
    models: ModelStore,
    recording: Recording,
    record: ResumeState | None,
    resume: bool,
    reservation: Reservation,
    progress: Progress | None,
    observer: Observer | None,
) -> tuple[Report, BaseException | None]:
    """Run `job`, and return its report and any error that ended it.

    The resume record identifies the run by the requested `settings`, not by the plan's.
    """
    plan = job.plan
    targets = job.targets
    encode = targets.encode_stage(plan.encoder, plan.create_renderer())
    _validate_audio(recording, settings.audio, [writer.is_video for writer in encode.outputs])

    stats = StatsCollector()
    caller_observer = observer or Observer()
    first_index = settings.first
    end_indices = [end for end in (recording.expected_frames, settings.end) if end]

    def on_frame(frame: protocol.FrameCompleted) -> None:
        stats.add(frame)
        caller_observer.on_frame(frame)
        if progress:
            progress(
                frame.index + 1 - first_index,
                min(end_indices) - first_index if end_indices else None,
            )

    with ExitStack() as stack:
        if record:
            networks_hash = hash_networks(plan.fingerprints)
            run_hashes = compute_run_hashes(recording.files, settings) | {"networks": networks_hash}
            stack.enter_context(record.track_run(run_hashes, resume))
        if not resume:
            for name in targets.list_files():
                reservation.prepare_file(Path(name))
                if not record or name != record.names[0]:
                    discard_stale_record(name)
        job = job.model_copy(
            update={
                "plan": plan.with_yuv_output(encode.accepts_yuv),
                "checkpoint_directory": str(record.directory) if record else None,
                "is_resumed": resume,
                "resume_index": record.find_resume_index(encode) if record and resume else None,
            }
        )
        if job.resume_index is not None:
            log.info("Resuming at frame %d.", job.resume_index)
        endpoints = create_file_endpoints(job)
        result = supervise_workers(
            job, models, endpoints, replace(caller_observer, on_frame=on_frame)
        )
        error: BaseException | None = result.error
        if result.interrupted and not error:
            hint = "; --resume finishes it" if record and stats.latency_ms else ""
            error = KeyboardInterrupt(f"interrupted after {len(stats.latency_ms)} frames{hint}")
        if record:
            record.is_needed = bool(resume or stats.latency_ms)
        if targets.csv and settings.classifier and stats.latency_ms and not error:
            log.info("The picture is finished; classifying its frames.")
            recording.combing_notice.is_pending = False  # The first pass has logged it.
            try:
                append_classifier_scores(
                    Path(targets.csv), recording, plan, models, progress or (lambda *_: None)
                )
            except (EndostreamError, KeyboardInterrupt) as classification_error:
                error = classification_error
        if record and not error:
            record.is_needed = False

    if result.corrupt_ranges and not error:
        error = FramesLostError(format_lost_frames(recording.path, result.corrupt_ranges))
    return stats.report(result, plan, error), error


def _validate_and_open(
    source: str, targets: OutputPaths, settings: Settings, overwrite: bool, resume: bool
) -> tuple[Recording, ResumeState | None]:
    if not source:
        raise InputError("a file name is empty")
    check_settings(settings, Mode.FILE)
    if any("://" in name for name in targets.outputs):
        raise InputError(
            "network outputs are for live input; use "
            "`endostream review`, or add --play to play a file at its own pace, dropping frames"
        )
    if resume and overwrite:
        raise InputError("--resume keeps what was written and --overwrite replaces it; give one")
    recording = open_recording(
        Path(source), interlace=settings.deinterlace, pattern=settings.pattern
    )
    record = ResumeState.from_targets(targets)
    if resume and not record:
        raise InputError("--resume needs outputs that are video files or folders")
    return recording, record


def _validate_audio(recording: Recording, is_requested: bool, video_flags: list[bool]) -> None:
    if is_requested and not any(video_flags):
        raise InputError("--audio needs a video output")
    if is_requested and not recording.audio_file:
        log.warning("There is no sound to keep.")
    elif recording.audio_file and video_flags and not is_requested:
        log.warning("The sound is left out, as it can hold names; --audio keeps it.")
