"""Feed `endostream run` over UDP, and time what comes out of it, as a packet or on a page."""

import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from bench.common.browser import open_browser_page
from bench.latency.inputs import Size, prepare_input
from bench.live.transport import PacketReceiver, send_stream
from pipeline.runtime.report import compute_percentiles
from stages.utils.errors import EndostreamError, InputError

WARM_UP_SECONDS = 3
LOOP_FRAMES = 150
PASS_THROUGH = ["--no-sr", "--no-enhance", "--no-overlay"]
RECORD_PAINTS_SCRIPT = """
    window.paints = [];
    addEventListener("painted", (event) => paints.push([event.detail.seconds, Date.now() / 1000]));
"""
Times = dict[float, float]


@dataclass(frozen=True)
class LiveTrial:
    """Sends `input_path` in a loop at `fps`, and times `seconds` of the output."""

    input_path: Path
    fps: float
    seconds: float
    sized: bool
    """Whether the sender writes each frame's length in its PES header."""
    browser: bool
    """Whether to time the viewer's paint instead of the output packet."""

    def time_pipeline(self, flags: list[str]) -> dict[str, float]:
        """Time `endostream run` with `flags`, and return its frame rate, drops and delays in ms."""
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        warm_up_count = round(WARM_UP_SECONDS * self.fps)
        frame_count = round(self.seconds * self.fps)
        with ExitStack() as stack:
            receiver = stack.enter_context(closing(PacketReceiver()))
            output = ["--view"] if self.browser else ["-o", "udp://{}:{}".format(*receiver.address)]
            startup_log = stack.enter_context(
                _start_pipeline([f"udp://127.0.0.1:{port}", *output, *flags])
            )
            get_arrival_times = (
                stack.enter_context(_record_paint_times(startup_log))
                if self.browser
                else receiver.times.copy
            )
            time.sleep(0.3)
            # The last frames push out those that a demuxer holds back, and are not counted.
            with ThreadPoolExecutor(1) as pool:
                send_future = pool.submit(
                    send_stream,
                    self.input_path,
                    port,
                    self.fps,
                    warm_up_count + frame_count + 3,
                    self.sized,
                )
                time.sleep(WARM_UP_SECONDS + self.seconds / 10)
                before = _read_resource_usage(startup_log)
                send_times = send_future.result()
            time.sleep(0.3)
            arrival_times = get_arrival_times()
            after = _read_resource_usage(startup_log)

        counted_indices = range(warm_up_count, warm_up_count + frame_count)
        row = self.summarize_delays(send_times, arrival_times, counted_indices)
        return row | {f"more_{name}": after[name] - before[name] for name in after}

    def summarize_delays(
        self, send_times: list[float], arrival_times: Times, indices: range
    ) -> dict[str, float]:
        """Return the frame rate, drop count and delays in ms of the frames at `indices`.

        `send_times` is by frame index and `arrival_times` by presentation time, all in seconds.
        """
        arrival_by_index = {
            round(seconds * self.fps): arrival for seconds, arrival in arrival_times.items()
        }
        delays = [
            1000 * (arrival_by_index[index] - send_times[index])
            for index in indices
            if index in arrival_by_index
        ]
        if len(delays) < 3:
            raise EndostreamError("too few frames came through to time; use a smaller --size")
        early, _, late = map(np.median, np.array_split(delays, 3))
        row = {"fps": len(delays) / self.seconds, "dropped": len(indices) - len(delays)}
        row |= {f"{name}_ms": value for name, value in compute_percentiles(delays).items()}
        row["growth_ms"] = float(late - early)
        return row


def run_live_benchmark(
    flags: list[str],
    size: Size,
    fps: float,
    seconds: float,
    *,
    sized: bool,
    browser: bool,
    pass_through: bool,
) -> dict[str, dict[str, dict[str, float]]]:
    """Return a table of the delays of `endostream run` with `flags`, on a generated stream.

    With `pass_through`, a second row times a run that changes no pixel. `LiveTrial` describes the
    other parameters.
    """
    flags_by_row = {"endostream": flags}
    if pass_through:
        flags_by_row["pass-through"] = PASS_THROUGH
    with tempfile.TemporaryDirectory(prefix="endostream-") as directory:
        input_path, _ = prepare_input(None, size, LOOP_FRAMES, False, Path(directory))
        trial = LiveTrial(input_path, fps, seconds, sized, browser)
        rows = {name: trial.time_pipeline(row_flags) for name, row_flags in flags_by_row.items()}
    return {"to the paint" if browser else "to the packet": rows}


@contextmanager
def _start_pipeline(arguments: list[str]) -> Iterator[str]:
    """Start `endostream run`, and yield its standard error up to the `Reading` line."""
    command = [sys.executable, "-P", "-m", "endostream", "run", *arguments, "--metrics", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stderr
            startup_log = ""
            while "Reading" not in startup_log:
                if not (line := process.stderr.readline()):
                    raise InputError(startup_log.rpartition("endostream: ")[2].strip())
                startup_log += line
            yield startup_log
        finally:
            process.terminate()
            process.communicate()


@contextmanager
def _record_paint_times(startup_log: str) -> Iterator[Callable[[], Times]]:
    with open_browser_page(
        re.findall(r"Viewer: (\S+)", startup_log)[0], RECORD_PAINTS_SCRIPT
    ) as page:
        yield lambda: dict(page.evaluate("paints"))


def _read_resource_usage(startup_log: str) -> dict[str, float]:
    """Return the resident memory in MB and the open file count. Empty except on Linux."""
    with closing(
        HTTPConnection(re.findall(r"Metrics: http://([^/]+)", startup_log)[0])
    ) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    metrics = {
        family.name: family.samples[0].value
        for family in text_string_to_metric_families(text)
        if family.samples
    }
    units = {"mb": ("process_resident_memory_bytes", 1e6), "files": ("process_open_fds", 1)}
    return {name: metrics[key] / unit for name, (key, unit) in units.items() if key in metrics}
