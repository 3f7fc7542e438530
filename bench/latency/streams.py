"""Concurrent streams of one benchmark target, each in a new process."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier
from pathlib import Path

from bench.latency.targets import BenchmarkTarget, TrialResult
from pipeline.runtime.pacing import Pace
from stages.backends.devices import tune_process
from stages.utils.errors import EndostreamError

_start_barrier: Barrier


@dataclass(frozen=True)
class StreamResult:
    trial_result: TrialResult
    start_up_seconds: float
    """From launching the process to the first frame's packet."""


def run_streams(
    target: BenchmarkTarget, source: Path, directory: Path, pace: Pace
) -> list[StreamResult]:
    """Run `target.streams` trials concurrently. If one fails, kill the others and raise."""
    context = multiprocessing.get_context("spawn")
    stream_count = target.streams
    launch_time = time.perf_counter()
    with ProcessPoolExecutor(
        stream_count, context, _initialize_worker, (context.Barrier(stream_count),)
    ) as pool:
        futures = [
            pool.submit(_run_trial, target, source, directory / f"out-{stream}.mp4", pace)
            for stream in range(stream_count)
        ]
        try:
            pending = set(futures)
            while pending:
                # A signal that lands on another thread would not end a wait with no limit.
                done, pending = wait(pending, 0.2, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        except BaseException as error:
            for child in multiprocessing.active_children():
                child.kill()  # The others may be waiting for the one that failed.
            if isinstance(error, BrokenProcessPool):
                raise EndostreamError(f"{target.name} died; it may be out of memory") from error
            raise
    results = [future.result() for future in futures]
    return [
        StreamResult(trial_result, trial_result.frames[0].done_seconds - launch_time)
        for trial_result in results
    ]


def _initialize_worker(start_barrier: Barrier) -> None:
    global _start_barrier  # A barrier can be inherited, but not sent.
    _start_barrier = start_barrier
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent terminates this process.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.disable(logging.WARNING)  # Warnings would repeat every round; the report has the facts.
    tune_process()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_trial(target: BenchmarkTarget, source: Path, output: Path, pace: Pace) -> TrialResult:
    """Run one trial, which waits after its warm-up until all streams have warmed up."""
    return target.run_trial(source, output, pace, _start_barrier.wait)
