import csv
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from dicom import save_frames
from support import (
    FORKED_COMMAND,
    create_slow_study,
    decode_video,
    find_processes,
    generate_frames,
    make_video,
    run_cli,
    save_images,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("in_scratch")


def read_summary():
    rows = csv.DictReader(Path("out/summary.csv").read_text("utf-8-sig").splitlines())
    return {str(Path(row["input"]).relative_to(Path.cwd())): row for row in rows}


def read_states():
    return {name: row["outcome"] for name, row in read_summary().items()}


def test_batch_handles_duplicate_names_invalid_files_and_changed_inputs():
    save_images(Path("in/b/=frames"), generate_frames(3))
    Path("in/a").mkdir()
    make_video(Path("in/a/study.mp4"), generate_frames(5))
    make_video(Path("in/b/study.mp4"), generate_frames(7))
    save_frames(Path("in/IM1"), generate_frames(2))
    Path("in/bad.mp4").write_text("not a video")
    Path("in/notes.txt").write_text("stray")
    result = run_cli("batch", "in", "-o", "out", "--scale", 1, "--jobs", 2)
    assert (
        result.returncode == 2
        and "4 done" in result.stderr
        and "bad.mp4 is not a video" in result.stdout
    )
    frame_counts = {
        name: len(decode_video(f"out/{row['output']}"))
        for name, row in read_summary().items()
        if row["output"]
    }
    assert frame_counts == {
        "in/a/study.mp4": 5,
        "in/b/study.mp4": 7,
        "in/b/=frames": 3,
        "in/IM1": 2,
    }

    make_video(Path("in/bad.mp4"), generate_frames(4))
    make_video(Path("in/a/study.mp4"), generate_frames(6))
    Path("out", read_summary()["in/IM1"]["output"]).write_bytes(b"")
    run_cli("batch", "in", "-o", "out", "--scale", 1)
    expected = dict.fromkeys(frame_counts, "skipped") | {"in/bad.mp4": "done"}
    assert read_states() == expected | {"in/a/study.mp4": "refused", "in/IM1": "done"}
    assert run_cli("batch", "in", "-o", "out", "--scale", 1, "--overwrite").returncode == 0
    assert read_states() == expected | {"in/bad.mp4": "skipped", "in/a/study.mp4": "done"}


def kill_during_batch(arguments, select_process):
    with subprocess.Popen(
        [*FORKED_COMMAND, "batch", *create_slow_study(), "-o", "out", *arguments]
    ) as batch:
        wait_until(lambda: list(Path().glob("out/*.resume/*.1.2.state")))
        (study,) = find_processes("pipeline.batch.task")
        select_process(study).kill()
        Path("hurry").touch()
        assert batch.wait(200) == 0
    (row,) = read_summary().values()
    assert row["frames"] == "200"
    assert [round(frame.time * 25) for frame in decode_video(f"out/{row['output']}")] == list(
        range(200)
    )


def test_killed_study_process_is_restarted_and_resumes():
    kill_during_batch([], lambda study: study)


SCHEDULER_PROGRAM = """
import asyncio, sys
sys.modules.update(dict.fromkeys(["endostream", "pipeline", "stages"]))  # Importing them fails.
from distributed import Scheduler
async def main():
    async with Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(main())
"""


def test_a_cluster_retries_a_killed_workers_study_and_gives_it_every_core():
    pytest.importorskip("distributed")
    environment = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key}
    study_environment = {}

    def get_worker_process(study):
        study_environment.update(study.environ())
        return study.parent()

    with ExitStack() as stack:

        def start_process(*arguments, **options):
            process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], **options))
            stack.callback(process.terminate)
            return process

        scheduler = start_process("-c", SCHEDULER_PROGRAM, stdout=subprocess.PIPE, text=True)
        address = scheduler.stdout.readline().strip()
        flags = ["--host", "127.0.0.1", "--nthreads", "1", "--dashboard-address", "127.0.0.1:0"]
        start_process("-m", "dask", "worker", address, *flags, env=environment)
        kill_during_batch(["--scheduler", address], get_worker_process)
    core_count = min(pytest.importorskip("dask.system").CPU_COUNT, psutil.cpu_count(logical=False))
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        assert study_environment[name] == str(core_count)


def test_plugin_stdout_corrupts_neither_a_batch_nor_a_piped_video():
    make_video(Path("a.mp4"), generate_frames(3))
    Path("s.py").write_text("def stage(rgb):\n    print('hi', flush=True)\n    return rgb\n")
    Path("s.toml").write_text('stage = "s.py"')
    assert run_cli("batch", "a.mp4", "-o", "out", "--config", "s.toml").returncode == 0
    assert read_states() == {"a.mp4": "done"}
    piped = subprocess.check_output(
        [*FORKED_COMMAND, "run", "a.mp4", "-o", "-", "--config", "s.toml"]
    )
    assert piped and not len(piped) % 188 and b"hi\n" not in piped
