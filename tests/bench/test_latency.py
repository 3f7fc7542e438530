import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support import COMMAND, generate_frames, run_cli, wait_until

from bench.latency.measure import add_speed_ups
from bench.latency.statistics import compute_frame_rate, compute_latency_statistics
from bench.latency.streams import StreamResult
from bench.latency.targets import TrialResult
from pipeline.messaging.protocol import FrameCompleted
from pipeline.runtime.pacing import Pace

QUICK_FLAGS = ["--frames", 6, "--rounds", 1, "--warm-up", 1, "--fps", 10]


def create_stream(*frames):
    """Create a stream from (index, arrival_seconds, spans) tuples."""
    return StreamResult(
        TrialResult([FrameCompleted(*frame, "calibrated", {}) for frame in frames], {}, {}), 0
    )


def test_statistics_count_queues_misses_and_drops_after_warm_up():
    paced_stream = create_stream(
        (0, 0, [("decode", 0, 5), ("sr", 5, 9)]),
        (1, 10, [("decode", 10.01, 10.02), ("sr", 10.05, 10.08)]),
        (4, 10.3, [("decode", 10.31, 10.32), ("sr", 10.35, 10.5)]),
    )
    statistics = compute_latency_statistics(
        [paced_stream], Pace(fps=10, warm_up=1, frames=9, seconds=9)
    )
    assert (statistics["frames"], statistics["drops"], statistics["deadline_misses"]) == (2, 2, 1)
    assert (statistics["ms"]["p50"], statistics["ms"]["max"]) == pytest.approx((140, 200))
    assert statistics["stages"]["sr"] == pytest.approx({"compute_ms": 90, "queue_ms": 30})
    assert statistics["stages"]["decode"] == pytest.approx({"compute_ms": 10, "queue_ms": 10})
    assert statistics["networks_ms"]["max"] == pytest.approx(150)
    assert statistics["waiting_percent"] == pytest.approx((50 + 20) / 2)


def test_frame_rate_covers_all_streams_until_the_last_packet():
    def create_finished_stream(*times):
        return create_stream(*((index, 8, [("sr", 0, time)]) for index, time in enumerate(times)))

    pace = Pace(warm_up=1, frames=9, seconds=9)
    assert compute_frame_rate([create_finished_stream(1, 8.5, 9).trial_result], pace) == 2
    assert (
        compute_frame_rate(
            [
                create_finished_stream(1, 8.5, 9).trial_result,
                create_finished_stream(7, 9, 9.5, 10).trial_result,
            ],
            pace,
        )
        == 2.5
    )


@pytest.mark.skipif(sys.platform != "linux", reason="uses pgrep")
@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_interrupt_leaves_no_processes_or_temporary_files(tmp_path, signal_number):
    command = [
        COMMAND,
        "bench",
        "latency",
        "--size",
        "16x16",
        "--frames",
        "600",
        "--fps",
        "5",
        "--seconds",
        "99",
    ]
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "start_new_session": True}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        wait_until(lambda: list(tmp_path.glob("endostream-*/out-0.mp4")))
        process.send_signal(signal_number)
        assert process.communicate(timeout=60)[1].strip() == "endostream: interrupted"
    group = ["pgrep", "-g", str(process.pid), "-r", "RSD"]
    wait_until(lambda: not subprocess.run(group, capture_output=True).stdout, 20)
    assert not list(tmp_path.glob("endostream-*"))


def test_latency_command_writes_tables_report_plot_and_trace(tmp_path):
    (tmp_path / "$a_$.toml").write_text("scale = 2")
    files = ["--report", "r.json", "--plot", "p.png", "--trace", "t.json"]
    flags = ["--size", "33x25", "--config", "$a_$.toml", "--streams", 2, "--dark"]
    completed = run_cli("bench", "latency", *flags, *files, *QUICK_FLAGS, cwd=tmp_path)
    assert completed.returncode == 0, completed.stderr
    assert completed.stdout.count("33x25 $a_$.toml, 2 streams") == 4 and "p99" in completed.stdout

    report = json.loads((tmp_path / "r.json").read_text())
    single_stream, two_streams = report["results"]
    assert report["machine"]["versions"]["torch"] and report["protocol"]["dark"]
    assert (single_stream["encoder"], single_stream["decoder"], single_stream["untrained"]) == (
        "x264",
        "software",
        [],
    )
    assert single_stream["against_eager"]["pixel_db"] > 45 and single_stream["start_up_seconds"] > 0
    assert [row["index"] for row in single_stream["throughput"]["rows"]] == list(range(1, 7))
    assert single_stream["scale"] == 2
    assert two_streams["latency"]["frames"] + two_streams["latency"]["drops"] == 12
    if single_stream["peak_memory_mb"]:
        assert two_streams["peak_memory_mb"]["ram"] > 1.5 * single_stream["peak_memory_mb"]["ram"]
    rows = single_stream["latency"]["rows"]
    expected_arrival_ms = [100 * (row["index"] - rows[0]["index"]) for row in rows]
    assert [row["arrival_ms"] for row in rows] == pytest.approx(expected_arrival_ms, abs=1e-3)
    for row in rows:
        parts = [*row["compute_ms"].values(), *row["queue_ms"].values()]
        assert sum(parts) == pytest.approx(row["latency_ms"], abs=1e-3) and min(parts) > -1e-3
        assert set(row["compute_ms"]) >= {"decode", "sr", "trust", "enhance", "draw", "encode"}

    assert np.asarray(Image.open(tmp_path / "p.png")).std() > 5
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    named_tracks = {event["tid"] for event in events if event["name"] == "thread_name"}
    assert {event["tid"] for event in slices} == named_tracks
    for track in named_tracks:  # Perfetto drops slices that overlap on a track.
        times = [
            (event["ts"], event["ts"] + event["dur"]) for event in slices if event["tid"] == track
        ]
        assert np.diff(np.ravel(times)).min() > -1e-3


def test_user_input_runs_with_random_weights_and_is_not_named(tmp_path):
    source = tmp_path / "CANARY"
    source.mkdir()
    for index, image in enumerate(generate_frames(4, 16, 12)):
        Image.fromarray(image).save(source / f"{index}_color.png")
        Image.fromarray(image[..., 0]).save(source / f"{index}_depth.png")
    flags = ["--config", "paper", "--placement", "processes", "--pattern", "*_color.png", "--json"]
    completed = run_cli("bench", "latency", source, *flags, *QUICK_FLAGS)
    (result,) = json.loads(completed.stdout)["results"]
    assert (result["size"], result["placement"]) == ("16x12", "processes")
    assert result["untrained"] == ["sr", "trust", "enhance"] and result["backend"] == "eager"
    assert len(result["throughput"]["rows"]) == 3 and "CANARY" not in completed.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--size", "180"], "should be like 180x144"),
        (["--streams", "999"], "from 1 to 64"),
        (["--backend", "cpu,fast"], "backend = 'fast'"),
        (["--plot", "a.gif"], "end it in one of"),
        (["clip.mp4", "--report", "clip.mp4", "--overwrite"], "would overwrite the input"),
        (["clip.mp4", "--warm-up", 11], "needs 13 frames"),
        (["--peer", "clip.mp4"], "spandrel"),
    ],
    ids=str,
)
def test_invalid_arguments_are_rejected_before_timing(clip, flags, message):
    completed = run_cli("bench", "latency", *flags, cwd=clip.parent)
    assert (
        completed.returncode == 2
        and message in completed.stderr
        and completed.stderr.count("\n") == 1
    )


@pytest.mark.slow
def test_each_peer_is_timed_and_compared(shared, tmp_path):
    pytest.importorskip("spandrel")
    peers = sorted((shared / "peers").glob("*.safetensors"))
    flags = [part for peer in peers for part in ("--peer", peer)]
    completed = run_cli("bench", "latency", "--size", "32x24", *flags, *QUICK_FLAGS, "--json")
    pipeline_result, *peer_results = json.loads(completed.stdout)["results"]
    assert [result["name"] for result in peer_results] == [peer.stem for peer in peers]
    assert list(pipeline_result["speed_up"]) == [peer.stem for peer in peers]
    for result in (pipeline_result, *peer_results):
        rows = result["throughput"]["rows"]
        elapsed_ms = max(row["arrival_ms"] + row["latency_ms"] for row in rows)
        assert result["throughput"]["fps"] == pytest.approx(1000 * len(rows) / elapsed_ms)


def test_speed_up_compares_only_peers_of_equal_scale_and_stream_count():
    def create_result(name, fps, **overrides):
        return {"name": name, "scale": 4, "streams": 1, "throughput": {"fps": fps}} | overrides

    results = [
        create_result("one stream", 30),
        create_result("two streams", 50, streams=2),
        create_result("slow", 10, peer=True),
        create_result("fast", 60, peer=True),
        create_result("2x", 15, peer=True, scale=2),
    ]
    add_speed_ups(results)
    speed_ups = [result.get("speed_up") for result in results]
    assert speed_ups == [{"slow": 3, "fast": 0.5}, {}, None, None, None]
