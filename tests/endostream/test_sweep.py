import json

import pytest
from support import decode_video, run_cli

from endostream.sweep import SweepInputs, compute_scaling


@pytest.mark.parametrize(
    ("tiny", "ten_times", "ms_per_frame", "growth"),
    [(2.1, 12, 25, 1), (2.1, 30, 75, 2.5), (4, 12, 25, 4)],
    ids=["linear", "superlinear", "slow first run"],
)
def test_scaling_excludes_start_up_time(tiny, ten_times, ms_per_frame, growth):
    scaling = compute_scaling({"tiny": tiny, "usual": 3, "ten times": ten_times}, 40)
    assert scaling == pytest.approx({"ms_a_frame": ms_per_frame, "growth": growth})


def test_task_processes_every_frame_with_its_settings(tmp_path):
    tasks = dict(SweepInputs.from_frame_count(tmp_path, 5).generate_tasks())
    (tmp_path / "work").mkdir()
    tasks["no SR, Python"]()
    frames = decode_video(tmp_path / "work/out.mp4")
    assert [(frame.width, frame.height) for frame in frames] == [(208, 160)] * 5


@pytest.mark.slow
def test_only_selected_tasks_run_at_each_length():
    selection = ["--only", "DICOM in, Python", "--only", "4x, review"]
    completed = run_cli("bench", "sweep", "--frames", 4, *selection, "--json")
    assert completed.returncode == 0, completed.stderr
    rows = json.loads(completed.stdout)["seconds"]
    assert list(rows) == ["4x, review", "DICOM in, Python"]
    for row in rows.values():
        assert list(row) == ["tiny", "usual", "ten times", "ms_a_frame", "growth"]
