import json
import shutil

import pytest
from support import run_cli


@pytest.mark.parametrize("jumps", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_replay_command_measures_study_repeats_and_review(tmp_path, jumps):
    (tmp_path / "s.toml").write_text("scale = 1")
    if jumps and not shutil.which("chromium"):
        pytest.skip("Chromium is not installed; see .ci/run")
    flags = ["--frames", 260, "--side", 48, "--images", 2, "--jumps", jumps, "--config", "s.toml"]
    completed = run_cli("bench", "replay", *flags, "--json", cwd=tmp_path)
    assert completed.returncode == 0, completed.stderr
    tables = json.loads(completed.stdout)
    assert tables["study"]["endostream"]["frames"] == 260
    assert [(row["frames"], row["repeats"] > 5) for row in tables["repeats"].values()] == [
        (2, False),
        (10, True),
    ]
    assert [row["frames"] for row in tables["first pass"].values()] == [260, 260]
    for title in ("review, ms", "review of images, ms") if jumps else ():
        assert tables[title]["jump"]["p50"] >= tables[title]["jump to source"]["p50"] > 0
