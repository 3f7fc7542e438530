"""Sharing an archive's studies among local processes, or a Dask cluster's workers."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from queue import SimpleQueue

import torch

from pipeline.batch.cluster import run_on_cluster
from pipeline.batch.discovery import find_studies
from pipeline.batch.studies import Study, StudyResult, get_output_stem
from pipeline.batch.summary import Summary
from pipeline.batch.task import run_study_process
from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import create_plan
from pipeline.chain.resolver import validate_plan
from pipeline.config.modes import Mode, check_settings
from pipeline.config.settings import FILE_SETTINGS, Settings
from pipeline.runtime.outputs import list_settings_files
from stages.backends.devices import list_supported_gpus
from stages.utils.errors import InputError
from stages.utils.files import is_same_file
from stages.utils.outputs import OutputDirectory, reserve_outputs

CORES_PER_STUDY = 2
StudyResults = Iterator[tuple[Study, StudyResult]]


def run_batch(
    inputs: Sequence[Path],
    output_directory: Path,
    settings: Settings,
    *,
    scheduler: str | None = None,
    jobs: int | None = None,
    masks: bool = False,
    overwrite: bool = False,
    on_outcome: Callable[[Study, StudyResult, int], object] = lambda study, outcome, total: None,
) -> list[StudyResult]:
    """Process each study in `inputs`, and add its result to `output_directory`/summary.csv."""
    if any(is_same_file(path, output_directory) for path in inputs):
        raise InputError(
            f"{output_directory} is an input too; give the outputs a folder of their own"
        )
    if jobs and scheduler:
        raise InputError("--jobs is for local processes; a cluster has as many as it has workers")
    _validate_settings(settings, masks, is_local=not scheduler)
    file_settings = {key: getattr(settings, key) for key in FILE_SETTINGS}
    resolved_files = {
        key: str(Path(value).resolve())
        for key, value in file_settings.items()
        if value and Path(value).exists()
    }
    studies = [
        Study(
            input=str(path),
            stem=str(get_output_stem(path, output_directory.resolve())),
            settings=settings.model_copy(
                update=resolved_files if path.is_dir() else resolved_files | {"pattern": None}
            ),
            masks=masks,
            overwrite=overwrite,
        )
        for path in find_studies(inputs, output_directory)
    ]
    _check_not_inputs(studies)
    summary = Summary(output_directory)
    outcomes: dict[str, StudyResult] = {}
    protected_paths = [*inputs, *list_settings_files(settings)]
    # The summary's lock keeps a second batch out. Each study reserves its own outputs.
    with reserve_outputs([OutputDirectory(output_directory), summary], protected_paths, overwrite):
        try:
            results = (
                run_on_cluster(studies, scheduler) if scheduler else _run_locally(studies, jobs)
            )
            for study, outcome in results:
                outcomes[study.input] = outcome
                on_outcome(study, outcome, len(studies))
        finally:
            summary.store_outcomes(studies, outcomes)
    return list(outcomes.values())


def _validate_settings(settings: Settings, masks: bool, is_local: bool) -> None:
    """Validate once, since an invalid setting would otherwise fail every study in turn."""
    check_settings(settings, Mode.FILE)
    # The crop depends on each study's field of view, so only its own run can check that.
    overrides: dict[str, object] = {"crop_surround": False}
    if not is_local:
        overrides |= {"device": "cpu", "backend": "eager"}
    models = ModelStore()
    plan = create_plan(settings.model_copy(update=overrides), models)
    validate_plan(plan, models)
    if masks:
        plan.require_mask()


def _check_not_inputs(studies: list[Study]) -> None:
    """Reject a batch in which one study's output is another's input."""
    inputs = {Path(study.input) for study in studies}
    for study in studies:
        for path in (
            *study.list_files(),
            Path(study.targets.masks or study.completion_record_path),
        ):
            if path.resolve() in inputs:
                raise InputError(f"writing {path} would overwrite an input; choose another folder")


def _run_locally(studies: list[Study], jobs: int | None) -> StudyResults:
    settings = studies[0].settings
    core_count = torch.get_num_threads()
    gpus = list_supported_gpus() if settings.device == "auto" and settings.backend != "cpu" else []
    default_job_count = len(gpus) or (
        1 if settings.device.startswith("cuda") else max(1, core_count // CORES_PER_STUDY)
    )
    jobs = min(jobs or default_job_count, len(studies))
    devices: SimpleQueue[str] = SimpleQueue()
    for job_index in range(jobs):
        devices.put(f"cuda:{gpus[job_index % len(gpus)]}" if gpus else settings.device)

    def run_on_free_device(study: Study) -> tuple[Study, StudyResult]:
        device = devices.get()
        device_settings = study.settings.model_copy(update={"device": device})
        try:
            return study, run_study_process(
                study.model_copy(update={"settings": device_settings}), max(1, core_count // jobs)
            )
        finally:
            devices.put(device)

    pool = ThreadPoolExecutor(jobs, "batch")
    try:
        for future in as_completed([pool.submit(run_on_free_device, study) for study in studies]):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
