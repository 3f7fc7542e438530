"""Outputs are reserved exclusively, inputs are never modified, and nothing is left behind."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from live import allocate_udp_url, run_live, send_video
from support import decode_video, generate_frames, make_video, save_images

from endostream import EndostreamError, InputError, run
from endostream.cli import fit, score, spectra, train, worker
from endostream.cli.bench import latency, quality
from stages.nbi.profile import Profile
from stages.utils.outputs import reserve_outputs

DATA = Path("data")
PLAIN = {"sr": False, "enhance": False}
pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture(autouse=True)
def _shorten_lock_timeout(monkeypatch):
    monkeypatch.setattr("pipeline.offline.runner.LOCK_TIMEOUT_SECONDS", 0)


def list_tree():
    return sorted(path.as_posix() for path in Path().rglob("*"))


def interrupt_run(source, outputs, **options):
    def send_interrupt(frame_count, _):
        if frame_count == 1:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match="--resume"):
        run(source, outputs, progress=send_interrupt, **PLAIN, **options)


def test_one_thread_at_a_time_holds_a_reservation():
    holder_count = 0
    holder_counts = []
    barrier = threading.Barrier(4)

    def contend(_):
        nonlocal holder_count
        barrier.wait()
        for _ in range(25):
            with reserve_outputs([Path("b"), Path("a")], [], True, timeout_seconds=60):
                holder_count += 1
                Path("a").write_text("content")
                holder_counts.append(holder_count)
                holder_count -= 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(4)))
    assert holder_counts == [1] * 100
    assert list_tree() == ["a"]


@contextmanager
def reserve_in_another_process(name):
    program = (
        "import sys; from pathlib import Path; from stages.utils.outputs import reserve_outputs\n"
        "with reserve_outputs([Path(sys.argv[1])], [], False): print(flush=True); input()"
    )
    command = [sys.executable, "-c", program, name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.wait()


def test_another_process_is_excluded_until_it_is_killed(clip):
    with reserve_in_another_process("out.mp4") as process:
        with pytest.raises(InputError, match=r"another run is writing out\.mp4"):
            run(clip, "out.mp4", overwrite=True, **PLAIN)
        process.kill()
    run(clip, "out.mp4", **PLAIN)
    assert list_tree() == ["clip.mp4", "out.mp4"]


def test_a_terminated_process_leaves_no_lock_file():
    with reserve_in_another_process("out.mp4") as process:
        assert list_tree() == [".out.mp4.endostream-lock"]
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert list_tree() == []


def test_every_output_of_a_run_is_reserved(clip):
    Path("link.mkv").symlink_to("second.mkv")
    refused_names = []

    def start_other_runs(frame_count, _):
        if frame_count > 1:
            return
        for options in (
            {"output": "first.mp4"},
            {"output": ["other.mp4", "second.mkv"]},
            {"output": Path("link.mkv").absolute()},
            {"masks": "frames"},
            {"csv": "table.csv"},
            {"csv": "report.json"},
        ):
            with pytest.raises(InputError, match="another run is writing") as error:
                run(clip, overwrite=True, **options)
            refused_names.append(Path(str(error.value).split()[-1]).name)

    outputs = ["first.mp4", "second.mkv", "frames/"]
    run(clip, outputs, csv="table.csv", report="report.json", progress=start_other_runs, **PLAIN)
    expected_names = ["first.mp4", "second.mkv", "link.mkv", "frames", "table.csv", "report.json"]
    assert refused_names == expected_names
    assert sorted(path.name for path in Path().iterdir()) == sorted([*expected_names, "clip.mp4"])
    assert len(list(Path("frames").iterdir())) == len(decode_video("second.mkv")) == 12


def test_a_live_run_reserves_its_outputs_while_it_waits_for_a_signal(clip):
    source = allocate_udp_url()

    def start_other_runs(watcher):
        watcher.wait_for_signal("waiting")
        for other_source, output in (
            (allocate_udp_url(), "case.mp4"),
            (allocate_udp_url(), "case.mkv"),
            (clip, "case.source-2.ts"),
        ):
            with pytest.raises(InputError, match=r"another run is writing case\."):
                run(other_source, output, overwrite=True)
        Path("late.mp4").write_text("mine")
        with send_video(source):
            watcher.wait_for_frames(2)

    with pytest.raises(EndostreamError, match=r"late\.mp4 already exists"):
        run_live(start_other_runs, source, ["case.mp4", "late.mp4"], **PLAIN)
    assert Path("late.mp4").read_text() == "mine"
    assert list_tree() == ["case.mp4", "case.source.ts", "clip.mp4", "late.mp4"]


def test_outputs_can_be_nested_and_have_the_longest_name(clip):
    long_name = "x" * 251 + ".csv"
    run(clip, "a/b/", masks="a/b/masks", csv=f"a/b/{long_name}", last=0, scale=1, enhance=False)
    expected_names = ["000000.png", "masks", "masks/000000.png", long_name]
    assert list_tree() == ["a", "a/b", *(f"a/b/{name}" for name in expected_names), "clip.mp4"]


@pytest.mark.parametrize(
    "options",
    [
        {"output": "out/", "csv": "out/000003.png"},
        {"output": "out.mp4", "report": "out.mp4.resume/run.json"},
        {"output": "out.mp4", "csv": "out.mp4.resume"},
    ],
    ids=str,
)
def test_an_output_cannot_take_a_side_files_name(clip, options):
    with pytest.raises(InputError, match="named for two outputs"):
        run(clip, **options)
    assert list_tree() == ["clip.mp4"]


@pytest.mark.parametrize("play", [False, True])
def test_settings_files_are_inputs(clip, play):
    Path("stage.py").write_text("def stage(image): return image")
    Path("run.toml").write_text('stage = "stage.py"')
    Profile.load().save(Path("profile"))
    for name in ("stage.py", "run.toml", "profile"):
        content = Path(name).read_bytes()
        with pytest.raises(InputError, match=f"writing {name} would overwrite the input"):
            run(clip, csv=name, config="run.toml", nbi_profile="profile", overwrite=True, play=play)
        assert Path(name).read_bytes() == content


@pytest.mark.parametrize("play", [False, True])
def test_a_partial_video_that_is_the_input_is_not_discarded(clip, play):
    source = clip.rename(".earlier.out.mp4")
    with pytest.raises(InputError, match="would overwrite the input"):
        run(source, "out.mp4", overwrite=True, play=play)
    assert len(decode_video(source)) == 12


@pytest.mark.parametrize("play", [False, True])
def test_overwriting_spares_a_hard_linked_backup(clip, play):
    for name in ("out.mp4", "out.csv"):
        Path(name).write_text("backup")
        Path(name).chmod(0o600)
        os.link(name, f"{name}.backup")
    run(clip, "out.mp4", csv="out.csv", overwrite=True, play=play, **PLAIN)
    assert [path.read_text() for path in Path().glob("*.backup")] == ["backup"] * 2
    assert {path.stat().st_mode & 0o777 for path in Path().glob("out.*")} == {0o600}
    assert decode_video("out.mp4")


def test_resuming_does_not_replace_what_was_written_since():
    source = make_video(Path("a.mp4"), generate_frames(100))
    outputs = ["first.mp4", "second.mkv"]
    interrupt_run(source, outputs, csv="table.csv")
    table = Path("table.csv").read_bytes()
    Path("table.csv").write_bytes(table.removesuffix(b"\r\n") + b",polyp\r\n")
    with pytest.raises(InputError, match=r"table\.csv was modified"):
        run(source, outputs, csv="table.csv", resume=True, **PLAIN)

    Path("table.csv").write_bytes(table)
    run(source, "second.mkv", last=2, overwrite=True, **PLAIN)
    with pytest.raises(InputError, match=r"second\.mkv was modified"):
        run(source, outputs, csv="table.csv", resume=True, **PLAIN)

    run(source, ["third.mp4", "first.mp4"], last=2, overwrite=True, **PLAIN)
    with pytest.raises(InputError, match="no unfinished run"):
        run(source, outputs, csv="table.csv", resume=True, **PLAIN)
    assert [len(decode_video(name)) for name in outputs] == [3, 3]


@pytest.mark.parametrize("name", ["run.json", "heads.json"])
def test_a_resume_record_past_the_parser_limits_is_named(name):
    source = make_video(Path("a.mp4"), generate_frames(100))
    interrupt_run(source, "out.mp4")
    for content in ("[" * 100_000, '{"version": ' + "9" * 5000 + "}"):
        Path("out.mp4.resume", name).write_text(content)
        with pytest.raises(InputError, match=f"{name}.*--overwrite"):
            run(source, "out.mp4", resume=True, **PLAIN)
    assert run(source, "out.mp4", overwrite=True, last=1, **PLAIN).frames_out == 2
    assert list_tree() == ["a.mp4", "out.mp4"]


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        (train.calibrate, {"data": DATA, "output": DATA / "index.csv"}),
        (fit.fit_endoqm, {"data": DATA, "output": DATA / "0.png"}),
        (fit.fit_nbi, {"white": DATA, "narrow": DATA, "output": DATA / "1.png"}),
        (score.score, {"inputs": [DATA], "groups": DATA, "csv": DATA / "index.csv"}),
        (spectra.write_spectra, {"input": DATA, "output": DATA, "nbi_profile": "data/000000.npy"}),
        (quality.quality, {"data": [DATA], "crops": DATA / "0.png"}),
        (latency.latency, {"input": DATA, "report": DATA / "0.png"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_other_commands_do_not_overwrite_their_inputs(command, arguments):
    save_images(DATA, generate_frames(2))
    Path(DATA, "index.csv").write_text("path,group\n0.png,a\n1.png,b\n")
    Profile.load().save(DATA / "000000.npy")
    with pytest.raises(InputError, match="would overwrite the input"):
        command(**arguments, overwrite=True)


@pytest.mark.parametrize("envi", [False, True])
def test_spectra_replaces_only_its_own_cubes(clip, envi):
    for _ in range(2):
        spectra.write_spectra(clip, DATA, envi=envi, overwrite=True)
    path = DATA / ("000001.img" if envi else "000001.npy")
    with path.open("wb") as file:
        np.save(file, np.ones((2, 2), np.float32))
    with pytest.raises(InputError, match=f"{path} is not known to be a cube"):
        spectra.write_spectra(clip, DATA, [0, 1], envi=envi, overwrite=True)
    assert np.load(path).sum() == 4


def test_new_keys_do_not_replace_an_allowed_key():
    worker.keys(Path("keys"))
    allowed_key = Path("keys/worker/allowed/client.key").read_bytes()
    Path("keys/client").rename("deployed")
    with pytest.raises(InputError, match=r"client\.key already exists"):
        worker.keys(Path("keys"))
    assert Path("keys/worker/allowed/client.key").read_bytes() == allowed_key
    assert [path.name for path in Path("keys").iterdir()] == ["worker"]
