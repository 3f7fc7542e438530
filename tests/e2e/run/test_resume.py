import resource
import signal
import subprocess
import time
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from support import (
    FORKED_COMMAND,
    create_slow_study,
    decode_video,
    find_processes,
    generate_frames,
    load_images,
    make_video,
    run_cli,
    wait_until,
)

from endostream import EndostreamError, InputError, run
from stages.data.synthetic import underexpose_image

FRAME_COUNT = 200
OUTPUTS = ["o.mp4", "o.mkv", "o.ts", "png/"]
SETTINGS = {"masks": "m", "csv": "t.csv", "scale": 2, "lossless": True}
pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture(scope="module")
def source_video(tmp_path_factory):
    """Noisy and dim, so that every state matters; with repeats and a cut."""
    frames = [
        *generate_frames(120, noise=14),
        *generate_frames(FRAME_COUNT - 120, noise=14, seed=2),
    ]
    frames = [underexpose_image(frames[n - (n % 7 == 3)]) for n in range(FRAME_COUNT)]
    directory = tmp_path_factory.mktemp("study")
    path = make_video(
        directory / "a.mp4", frames, "libx264rgb", "rgb24", options={"qp": "0", "g": "9"}
    )
    run(path, directory / "png", masks=directory / "m", csv=directory / "t.csv", scale=2)
    return path


@pytest.fixture(autouse=True)
def _frequent_checkpoints(monkeypatch):
    monkeypatch.setattr("pipeline.runtime.checkpoint.MIN_INTERVAL_SECONDS", 0)


def interrupt_run(source_video, outputs, at, **settings):
    def progress(done, _):
        if done == at:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match="--resume finishes it"):
        run(source_video, outputs, progress=progress, **settings)


def assert_outputs_complete(source_video, outputs):
    expected = load_images(source_video.parent / "png")
    for name in outputs:
        if name.endswith("/"):
            assert np.array_equal(load_images(Path(name)), expected)
            continue
        frames = decode_video(name)
        assert np.array_equal([frame.to_ndarray(format="rgb24") for frame in frames], expected)
        assert np.diff([frame.time for frame in frames]) == pytest.approx(0.04, abs=0.001)


def test_twice_resumed_run_matches_uninterrupted_run(source_video):
    interrupt_run(source_video, OUTPUTS, 70, **SETTINGS)
    interrupt_run(
        source_video,
        OUTPUTS,
        150,
        resume=True,
        workers="decode,sr,trust,enhance,draw,encode",
        **SETTINGS,
    )
    assert (
        run(source_video, OUTPUTS, resume=True, placement="processes", **SETTINGS).frames_out < 90
    )
    assert_outputs_complete(source_video, OUTPUTS)
    assert Path("t.csv").read_text() == (source_video.parent / "t.csv").read_text()
    assert np.array_equal(load_images(Path("m")), load_images(source_video.parent / "m"))
    assert sorted(map(str, Path().iterdir())) == ["m", "o.mkv", "o.mp4", "o.ts", "png", "t.csv"]


@pytest.mark.parametrize("output", ["o.mp4", "o.mkv"])
def test_a_full_disk_leaves_a_video_that_plays_and_resumes(source_video, output):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(EndostreamError, match=f"cannot write {output}"):
            run(source_video, output, scale=2, lossless=True)
        content = Path(output).read_bytes()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 18, limits[1]))  # It is still full.
        with pytest.raises(EndostreamError, match=f"cannot write {output}"):
            run(source_video, output, scale=2, lossless=True, resume=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path(output).read_bytes() == content
    assert sorted(map(str, Path().iterdir())) == [output, f"{output}.resume"]
    with av.open(output) as file:
        frames = [frame.to_ndarray(format="rgb24") for frame in islice(file.decode(video=0), 50)]
    assert np.array_equal(frames, load_images(source_video.parent / "png")[:50])
    assert (
        run(source_video, output, scale=2, lossless=True, resume=True).frames_out < FRAME_COUNT - 25
    )
    assert_outputs_complete(source_video, [output])


def test_full_disk_preserves_video_without_checkpoint(source_video):
    settings = {"sr": False, "enhance": False}
    interrupt_run(source_video, "o.mp4", 60, **settings)
    for path in Path("o.mp4.resume").glob("*.state"):
        path.unlink()
    content = Path("o.mp4").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) // 2, limits[1]))
    try:
        with pytest.raises(EndostreamError, match="cannot write"):
            run(source_video, "o.mp4", resume=True, **settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("o.mp4").read_bytes() == content
    for path in Path("o.mp4.resume").glob("*.state"):
        path.unlink()
    assert run(source_video, "o.mp4", resume=True, **settings).frames_out == FRAME_COUNT
    assert len(decode_video("o.mp4")) == FRAME_COUNT
    assert list(Path().iterdir()) == [Path("o.mp4")]


def test_a_killed_run_plays_and_resumes():
    arguments = ["run", *create_slow_study(), "-o", "o.mp4"]
    with subprocess.Popen([*FORKED_COMMAND, *arguments]) as process:
        wait_until(lambda: len(list(Path().glob("o.mp4.resume/*.1.2.state"))) >= 2)
        process.kill()
    Path("hurry").touch()
    assert 25 <= len(decode_video("o.mp4")) < 200
    assert "add --resume" in run_cli(*arguments).stderr
    done = run_cli(*arguments, "--resume")
    assert done.returncode == 0 and "Resuming at frame" in done.stderr
    assert [round(frame.time * 25) for frame in decode_video("o.mp4")] == list(range(200))


def test_resume_rejects_changed_input_settings_or_outputs(source_video):
    Path("a.mp4").write_bytes(content := source_video.read_bytes())
    run_unenhanced = partial(run, enhance=False)  # The enhancer is slow on these dim frames.
    interrupt_run("a.mp4", "o.mp4", 60, enhance=False)
    before = Path("o.mp4").read_bytes()
    Path("mine").write_text("mine")
    for changes, message in (
        ({"alpha": 0.2}, "settings have changed"),
        ({"csv": "mine"}, "outputs named have changed"),
        ({"report": "mine"}, "mine already exists"),
    ):
        with pytest.raises(InputError, match=message):
            run_unenhanced("a.mp4", "o.mp4", resume=True, **changes)
    Path("a.mp4").write_bytes(content[:90_000] + b"!" + content[90_001:])
    with pytest.raises(InputError, match="input has changed"):
        run_unenhanced("a.mp4", "o.mp4", resume=True)
    assert (Path("o.mp4").read_bytes(), Path("mine").read_text()) == (before, "mine")
    run_unenhanced(source_video, "o.mp4", resume=True)
    with pytest.raises(InputError, match="no unfinished run"):
        run_unenhanced(source_video, "o.mp4", resume=True)
    assert len(decode_video("o.mp4")) == FRAME_COUNT


def test_resume_regenerates_deleted_outputs(source_video):
    interrupt_run(source_video, "png/", 60, scale=2)
    Path("png/000003.png").unlink()
    run(source_video, "png/", scale=2, resume=True)
    assert_outputs_complete(source_video, ["png/"])


@pytest.mark.parametrize("seed", range(2))
def test_killed_worker_is_reported_and_run_resumes(seed):
    command = [
        *FORKED_COMMAND,
        "run",
        *create_slow_study(),
        "-o",
        "o.mp4",
        "--placement",
        "processes",
    ]
    rng = np.random.default_rng(seed)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        workers = wait_until(
            lambda: len(children := find_processes("pipeline.runtime.launcher")) == 2 and children
        )
        time.sleep(rng.uniform(0, 2.5))
        workers[seed % 2].kill()
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and errors.count("\n") == 1 and "worker died" in errors
    assert not any(worker.is_running() for worker in workers)
    Path("hurry").touch()
    run("a.mp4", "o.mp4", config="slow.toml", resume=True)
    assert [round(frame.time * 25) for frame in decode_video("o.mp4")] == list(range(200))
