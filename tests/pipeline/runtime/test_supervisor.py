"""Placements, and every way that a run can end."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    COMMAND,
    FORKED_COMMAND,
    compute_max_difference,
    decode_video,
    find_processes,
    generate_frames,
    load_images,
    make_video,
    wait_until,
)

import endostream
from stages.enhance.step import Enhance

ONE_STAGE_PER_WORKER = "decode,sr,trust,enhance,draw,encode"
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize("placement", ["threads", "processes"])
@pytest.mark.parametrize(
    "workers", [None, ONE_STAGE_PER_WORKER, ONE_STAGE_PER_WORKER.replace(",", "+")]
)
def test_every_placement_gives_the_same_pixels(tmp_path, placement, workers):
    frames = generate_frames(5, noise=10)
    frames += [frame // 3 for frame in frames]
    source = make_video(tmp_path / "a.mkv", frames, "ffv1", "bgr0")
    settings = {"overlay": False, "failure_db": 28}
    topology = {"placement": placement, "workers": workers}
    report = endostream.run(
        source, f"{tmp_path}/out/", masks=tmp_path / "masks", **settings, **topology
    )
    results = list(map(endostream.Processor(**settings).push, frames))
    assert compute_max_difference(load_images(tmp_path / "out"), [r.frame for r in results]) <= 1
    masks = np.array([r.mask for r in results])
    assert masks.any() and (np.equal(load_images(tmp_path / "masks"), 255) != masks).mean() < 1e-3
    assert (report.frames_in, report.frames_out, report.dropped) == (10, 10, 0)
    assert set(report.stage_ms) >= set(ONE_STAGE_PER_WORKER.split(","))


@pytest.mark.parametrize("workers", [None, ONE_STAGE_PER_WORKER])
def test_stage_failure_is_reported_and_earlier_frames_are_written(
    clip, tmp_path, monkeypatch, workers
):
    monkeypatch.setattr(Enhance, "prepare_frame", lambda _, frame: 1 / (frame.index - 5))
    threads = threading.active_count()
    with pytest.raises(endostream.EndostreamError, match=r"enhance\S* worker failed: ZeroDivision"):
        endostream.run(clip, tmp_path / "out.mp4", workers=workers, report=tmp_path / "r.json")
    assert len(decode_video(tmp_path / "out.mp4")) == 5
    assert json.loads((tmp_path / "r.json").read_text())["frames_out"] == 5
    assert threading.active_count() == threads


def test_a_failing_progress_callback_leaves_no_worker(clip, tmp_path):
    threads = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        endostream.run(clip, tmp_path / "out.mp4", progress=lambda done, _: 1 / (done - 3))
    assert threading.active_count() == threads
    assert len(decode_video(tmp_path / "out.mp4")) >= 3


def test_run_restores_callers_thread_count(clip):
    before = torch.get_num_threads()
    endostream.run(clip, workers=ONE_STAGE_PER_WORKER)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.get_num_threads).result() == before


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "long.mp4"
    return make_video(path, generate_frames(100) * 40, options={"preset": "ultrafast"})


@pytest.fixture
def start_run(long_clip, tmp_path):
    """Starts a long run and waits for frames; afterwards, checks that nothing is left of it."""
    started = []
    with tempfile.TemporaryDirectory() as scratch:

        def start_run(placement, program=FORKED_COMMAND):
            command = [*program, "run", long_clip, "-o", "out.mp4", "--masks", "masks"]
            command += ["--placement", placement, "--report", "report.json"]
            command += ["--workers", "decode,sr+trust+enhance+draw,encode"]
            process = subprocess.Popen(
                command,
                cwd=tmp_path,
                env=os.environ | {"TMPDIR": scratch},
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            started.append((process, []))
            wait_until((tmp_path / "masks/000060.png").exists)
            workers = find_processes("pipeline.runtime.launcher")
            started[-1][1].extend(worker.pid for worker in workers)
            return started[-1]

        try:
            yield start_run
            wait_until(lambda: not any(is_running(pid) for _, pids in started for pid in pids), 20)
            assert not list(Path(scratch).glob("endostream-*"))
        finally:
            for process, _ in started:
                process.kill()


def is_running(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


@linux
@pytest.mark.parametrize(
    ("placement", "signal_number"),
    [
        ("threads", signal.SIGINT),
        ("processes", signal.SIGINT),
        ("processes", signal.SIGTERM),
        ("threads", signal.SIGHUP),
    ],
)
def test_interrupt_drains_in_flight_frames(start_run, tmp_path, placement, signal_number):
    # Behind a proxy, the workers would not be in the signaled process group in any case.
    process, _ = start_run(placement, [COMMAND] if placement == "processes" else FORKED_COMMAND)
    os.killpg(process.pid, signal_number)
    _, errors = process.communicate(timeout=60)
    report = json.loads((tmp_path / "report.json").read_text())
    assert process.returncode == 1
    assert (
        errors
        == f"endostream: interrupted after {report['frames_out']} frames; --resume finishes it\n"
    )
    assert (
        len(decode_video(tmp_path / "out.mp4"))
        == report["frames_out"]
        == report["frames_in"]
        < 4000
    )


@linux
@pytest.mark.parametrize("victim", [0, 1, 2])
def test_a_killed_worker_ends_the_run_with_its_cause(start_run, tmp_path, victim):
    process, workers = start_run("processes")
    os.kill(workers[victim], signal.SIGKILL)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 1
    assert errors.endswith("worker died (Killed)\n") and errors.count("\n") == 1
    assert len(decode_video(tmp_path / "out.mp4")) >= 50


@linux
def test_workers_do_not_outlive_a_killed_supervisor(start_run, tmp_path):
    process, workers = start_run("processes")
    assert len(workers) == 3
    process.kill()
    process.communicate(timeout=60)
    assert len(decode_video(tmp_path / "out.mp4")) >= 50
