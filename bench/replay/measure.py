"""Timing a whole study, an export with repeats, and the review page."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from bench.latency.statistics import compute_frame_rate
from bench.latency.targets import BaselineTarget
from bench.replay.recordings import (
    generate_capsule_images,
    write_export,
    write_image_study,
    write_study,
)
from bench.replay.review import time_first_pass, time_review
from pipeline.config.settings import Settings
from pipeline.offline.runner import Progress, run_job
from pipeline.runtime.job import OutputPaths
from pipeline.runtime.pacing import Pace
from stages.backends.devices import read_process_memory_mb, tune_process

Row = dict[str, float]
SETTLED_FRAMES = 1000
PEER_PACE = Pace(warm_up=5, frames=200, seconds=20)
EXPORT_SIDE = 576
EXPORT_REPEAT_COUNT = 5


def run_replay_benchmark(
    settings: Settings,
    progress: Progress,
    *,
    frame_count: int,
    side: int,
    peer: Path | None,
    with_study: bool,
    image_count: int,
    jump_count: int,
) -> dict[str, dict[str, Row]]:
    """Return the tables of `bench replay`, for a generated study of `frame_count` square frames.

    Args:
        with_study: Whether to time a run of the whole study.
        image_count: The number of images in the export with repeats. 0 omits that table.
        jump_count: The number of jumps on the review page. 0 omits those tables.
    """
    tables = {}
    with tempfile.TemporaryDirectory(prefix="endostream-") as directory:
        study = write_study(Path(directory, "study.mp4"), side + side % 2, frame_count)
        if with_study:
            tables["study"] = {"endostream": time_study(study, settings, peer, progress)}
        if image_count:
            tables["repeats"] = time_repeats(Path(directory), settings, image_count)
        images = write_image_study(Path(directory, "images"), study, frame_count)
        studies = {"video": study, "images": images}
        tables["first pass"] = {
            name: time_first_pass(path, settings) for name, path in studies.items()
        }
        if jump_count:
            tables["review, ms"] = time_review(study, settings, max(2, jump_count))
            tables["review of images, ms"] = time_review(images, settings, max(2, jump_count))
    return tables


def time_study(study: Path, settings: Settings, peer: Path | None, progress: Progress) -> Row:
    """Return the speed and memory use on `study`. `peer` runs on its start, before and after."""
    targets = OutputPaths(
        outputs=(str(study.with_name("out.mp4")),), csv=str(study.with_suffix(".csv"))
    )
    memory: Row = {}

    def record_progress(done: int, expected: int | None) -> None:
        progress(done, expected)
        if done in (SETTLED_FRAMES, expected) and (memory_mb := read_process_memory_mb("VmRSS")):
            memory["mb_at_end" if done == expected else f"mb_at_{done}"] = memory_mb

    peer_rates = [_measure_peer_rate(study, settings, peer)] if peer else []
    start = time.perf_counter()
    report = run_job(str(study), targets, settings, progress=record_progress)
    seconds = time.perf_counter() - start
    peer_rates += [_measure_peer_rate(study, settings, peer)] if peer else []
    row = {"frames": report.frames_out, "minutes": seconds / 60, "fps": report.fps} | memory
    row |= {f"peak_{kind}_mb": memory_mb for kind, memory_mb in report.peak_memory_mb.items()}
    return row | (
        {"peer_fps": median(peer_rates), "ratio": report.fps / median(peer_rates)} if peer else {}
    )


def _measure_peer_rate(study: Path, settings: Settings, peer: Path) -> float:
    """Time `peer` in a separate process, so that its memory is not counted as the pipeline's."""
    with ProcessPoolExecutor(1, get_context("spawn"), tune_process) as pool:
        return pool.submit(_run_peer_trial, study, settings, peer).result()


def _run_peer_trial(study: Path, settings: Settings, peer: Path) -> float:
    baseline = BaselineTarget(peer.stem, settings, peer, float32=False)
    trial_result = baseline.run_trial(study, study.with_name("peer.mp4"), PEER_PACE, lambda: None)
    return compute_frame_rate([trial_result], PEER_PACE)


def time_repeats(directory: Path, settings: Settings, image_count: int) -> dict[str, Row]:
    images = list(islice(generate_capsule_images(EXPORT_SIDE), image_count))
    rows = dict[str, Row]()
    skip_settings = settings.model_copy(update={"skip_repeats": True})
    for name, repeat_count in (
        ("each image once", 1),
        (f"{EXPORT_REPEAT_COUNT} times", EXPORT_REPEAT_COUNT),
    ):
        source = write_export(directory / f"{repeat_count}.mpg", images, repeat_count)
        report = run_job(str(source), OutputPaths(outputs=(f"{source}.mp4",)), skip_settings)
        baseline_fps = next(iter(rows.values()), {"fps": report.fps})["fps"]
        rows[name] = {"frames": report.frames_out, "repeats": report.repeats, "fps": report.fps}
        rows[name]["ratio"] = report.fps / baseline_fps
    return rows
