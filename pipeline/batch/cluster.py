"""Running a batch's studies on a Dask cluster."""

import json
import logging
import operator
import os
import pkgutil
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit
from uuid import uuid4

from pipeline.batch.studies import Study, StudyResult
from pipeline.batch.task import run_study_process
from stages.utils.errors import InputError, format_error
from stages.utils.optional import import_optional
from stages.utils.urls import redact_url

CONNECT_TIMEOUT_SECONDS = 10

log = logging.getLogger("endostream")


def run_on_cluster(studies: Sequence[Study], address: str) -> Iterator[tuple[Study, StudyResult]]:
    """Yield each study as it ends. Dask gives a lost worker's to another, which resumes it."""
    distributed = import_optional("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {redact_url(address)}") from error
    with client:
        if not client.nthreads():
            log.warning("The cluster has no workers yet; waiting for one.")
        # The scheduler unpickles each task, so tasks hold only the standard library and strings.
        function = (pkgutil.resolve_name, f"{__name__}:{run_study.__name__}")
        keys = {f"study-{uuid4().hex}": study for study in studies}
        graph = {
            key: (operator.call, function, study.to_json().decode(), len(studies))
            for key, study in keys.items()
        }
        for future in distributed.as_completed(client.get(graph, list(keys), sync=False)):
            try:
                outcome = StudyResult.model_validate(json.loads(future.result()))
            except Exception as error:  # Raised by the task, or by Dask for a dead worker.
                outcome = StudyResult(state="failed", message=format_error(error))
            yield keys[future.key], outcome


def run_study(study_json: str, study_count: int) -> str:
    """Process one of a batch's `study_count` studies on a worker. Return its outcome as JSON."""
    study = Study.model_validate(json.loads(study_json))
    return json.dumps(run_study_process(study, _choose_thread_count(study_count)).model_dump())


def _choose_thread_count(study_count: int) -> int:
    """Share this host's cores among the studies that its workers can run at once."""
    # Dask sets it to 1 unless the user has set it, so any other value is the user's.
    user_value = os.environ.get("OMP_NUM_THREADS", "")
    if user_value.isdecimal() and int(user_value) > 1:
        return int(user_value)
    distributed = import_optional("distributed", "cluster")
    host = urlsplit(distributed.get_worker().address).hostname
    slot_count = sum(
        thread_count
        for address, thread_count in distributed.get_client().nthreads().items()
        if urlsplit(address).hostname == host
    )
    # CPU_COUNT honors the affinity mask and cgroups. PyTorch's default counts physical cores.
    core_count = import_optional("dask.system", "cluster").CPU_COUNT
    core_count = min(
        core_count, import_optional("psutil", "cluster").cpu_count(False) or core_count
    )
    return max(1, core_count // max(1, min(slot_count, study_count)))
