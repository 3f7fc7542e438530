"""Scoring a calibration's files in several processes.

The frames are too small to be divided among threads efficiently, so each process takes whole files.
"""

import multiprocessing
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from math import ceil

import numpy as np
import torch

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from stages.backends.devices import tune_process
from stages.data.dataset import DatasetItem
from stages.data.families import FAMILIES
from stages.media.readers.images import is_image
from stages.ood.network import OodNetwork
from stages.training.calibration import list_failure_levels
from stages.training.calibration_examples import (
    generate_paired_examples,
    generate_synthetic_examples,
)
from stages.training.calibration_records import FrameRecord, Recorder
from stages.training.calibration_runner import ExampleRunner
from stages.utils.errors import EndostreamError

# Beyond about this many, further procedures barely tighten a family's bound.
STILL_PROCEDURES_PER_FAMILY = 92
MAX_PROCESS_COUNT = 4  # Each process takes about a gigabyte.
MIN_FILES_PER_PROCESS = 4  # Starting a process takes as long as scoring a few files.


@dataclass(frozen=True)
class FileScorer:
    """Scores examples of `items`, which are synthetic if `ground_truths` is empty.

    It can be pickled until it has scored a file.
    """

    plan: PipelinePlan
    ood_model: str
    items: list[DatasetItem]
    ground_truths: dict[DatasetItem, DatasetItem]

    def score_file(self, index: int) -> list[FrameRecord]:
        """Return the records of the item at `index`, which are the same in any process."""
        item = self.items[index]
        rng = np.random.default_rng(index)
        if self.ground_truths:
            examples = generate_paired_examples(item, self.ground_truths[item], rng)
        else:
            examples = generate_synthetic_examples(item, self._family_names[item], rng)
        return [
            record
            for example in examples
            for record in self._recorder.record_example(item.group, example)
        ]

    @cached_property
    def _recorder(self) -> Recorder:
        plan = self.plan
        models = ModelStore()
        runner = ExampleRunner(
            models.load_sr(plan.sr_model_name, plan.backend),
            models.load_error_network(plan.require_error_network(), plan.backend),
            models.load_enhancer(plan.settings.enhance_model, plan.backend),
            plan.backend,
        )
        levels = list_failure_levels(plan.settings.failure_db)
        return Recorder(runner, OodNetwork.load(self.ood_model), levels)

    @cached_property
    def _family_names(self) -> dict[DatasetItem, list[str]]:
        """A video gets every family, and the stills of a procedure share most of them."""
        all_names = list(FAMILIES)
        names_by_item = dict.fromkeys(self.items, all_names)
        stills_by_group = defaultdict(list)
        for item in self.items:
            if is_image(item.path):
                stills_by_group[item.group].append(item)
        fraction = min(1, STILL_PROCEDURES_PER_FAMILY / max(len(stills_by_group), 1))
        names_in_turn = cycle(all_names)
        for stills in stills_by_group.values():
            names = list(islice(names_in_turn, ceil(fraction * len(all_names))))
            for index, still in enumerate(stills):
                names_by_item[still] = names[index % len(names) :: len(stills)]
        return names_by_item


def score_files(scorer: FileScorer) -> Iterator[list[FrameRecord]]:
    """Yield the records of each of the scorer's items, in order."""
    indices = range(len(scorer.items))
    thread_count = torch.get_num_threads()
    process_count = min(thread_count, MAX_PROCESS_COUNT, len(indices) // MIN_FILES_PER_PROCESS)
    if process_count <= 1:
        yield from map(scorer.score_file, indices)
        return
    executor = ProcessPoolExecutor(
        process_count,
        multiprocessing.get_context("spawn"),
        _initialize_process,
        (scorer, thread_count // process_count),
    )
    try:
        yield from executor.map(_score_file_in_process, indices)
    except BrokenProcessPool as error:
        raise EndostreamError("a calibration process died, perhaps for lack of memory") from error
    finally:
        executor.shutdown(cancel_futures=True)


_process_scorer: FileScorer


def _initialize_process(scorer: FileScorer, thread_count: int) -> None:
    global _process_scorer
    _process_scorer = scorer
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    torch.set_num_threads(thread_count)
    tune_process()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _score_file_in_process(index: int) -> list[FrameRecord]:
    return _process_scorer.score_file(index)
