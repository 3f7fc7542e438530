"""Loopback video senders, and helpers that start and observe live runs."""

import json
import logging
import os
import re
import signal
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import count

import av
from support import COMMAND, FORKED_COMMAND, generate_frames

import endostream

TIMEOUT_SECONDS = 40  # No test asserts on timing; this only ends one that hangs.
FRAMES = generate_frames(60, 64, 48, noise=4)


def find_free_port(socket_type=socket.SOCK_STREAM):
    with socket.socket(socket.AF_INET, socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition):
    """Poll `condition` and return its first truthy result."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met in {TIMEOUT_SECONDS} s"
        time.sleep(0.02)
    return result


def http_get(url, **headers):
    """Return the status code and the body of a GET request that bypasses any proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(
            urllib.request.Request(url, headers=headers), timeout=TIMEOUT_SECONDS
        ) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


@contextmanager
def send_video(
    target, muxer="mpegts", frames=FRAMES, codec="libx264", options=None, rate=25, **settings
):
    """Send `frames` in a loop at `rate` to a URL or a file object, retrying on errors."""
    stop = threading.Event()

    def send_frames():
        with av.open(
            target, "w", muxer, options={"flush_packets": "1"} | settings, timeout=1
        ) as container:
            default_options = (
                {"tune": "zerolatency", "g": "10", "qp": "8"} if codec == "libx264" else {}
            )
            stream = container.add_stream(codec, rate, default_options | (options or {}))
            context = stream.codec_context
            context.height, context.width, _ = frames[0].shape
            context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            for index in count():
                frame = av.VideoFrame.from_ndarray(frames[index % len(frames)])
                frame.pts = index
                frame.time_base = Fraction(1, rate)
                container.mux(stream.encode(frame))
                if stop.wait(1 / rate):
                    return

    def send_with_retries():
        while not stop.wait(0.05):
            with suppress(av.FFmpegError, OSError):
                send_frames()

    thread = threading.Thread(target=send_with_retries, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def serve_file_over_tcp(path):
    """Yield the URL of a TCP server that sends the file to each client and disconnects."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve_file():
            with suppress(OSError):
                while True:
                    with server.accept()[0] as peer:
                        peer.sendall(path.read_bytes())

        threading.Thread(target=serve_file, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"


def allocate_udp_url():
    return f"udp://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"


class RunObserver:
    """Collects a run's log in `text`, and queries its metrics server."""

    def __init__(self):
        self.text = ""

    def wait_for_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.text))

    def fetch_path(self, path):
        return http_get(self.wait_for_log(r"Metrics: (\S+)/metrics")[1] + path)

    def get_health(self):
        return json.loads(self.fetch_path("/health")[1])

    def wait_for_signal(self, expected_signal):
        wait_until(lambda: self.get_health()["signal"] == expected_signal)

    def wait_for_frames(self, frame_count=10):
        target_count = self.get_health()["frames_out"] + frame_count
        wait_until(lambda: self.get_health()["frames_out"] >= target_count)


def run_live(scenario, source, output=None, **settings):
    """Run in this process, which is quick to start, and send SIGINT once `scenario` returns."""
    observer = RunObserver()
    run_ended = threading.Event()
    log = logging.getLogger("endostream")
    handler = logging.Handler()
    handler.emit = lambda record: setattr(
        observer, "text", f"{observer.text}{record.getMessage()}\n"
    )

    def run_scenario():
        try:
            scenario(observer)
        finally:
            wait_until(lambda: "Reading" in observer.text or run_ended.is_set())
            if not run_ended.is_set():
                os.kill(os.getpid(), signal.SIGINT)

    log.addHandler(handler)
    log.setLevel(logging.INFO)
    with ThreadPoolExecutor(1) as pool:
        scenario_future = pool.submit(run_scenario)
        try:
            report = endostream.run(source, output, **{"metrics": 0} | settings)
        finally:
            run_ended.set()
            log.removeHandler(handler)
            log.setLevel(logging.NOTSET)
        scenario_future.result()
    return report


@contextmanager
def start_command(*arguments, suspendable=False, **options):
    """Start `endostream`, and yield its process and its `RunObserver`.

    Args:
        suspendable: Start the installed program, because a proxy cannot forward SIGSTOP.
    """
    command = [COMMAND] if suspendable else [*FORKED_COMMAND]
    command += map(str, arguments)
    observer = RunObserver()
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as process:

        def read_stderr():
            for line in process.stderr:
                observer.text += line.decode()

        thread = threading.Thread(target=read_stderr, daemon=True)
        thread.start()
        try:
            yield process, observer
        finally:
            process.kill()
            thread.join()


@contextmanager
def redirect_stdin(path):
    """Make the file `path`, or a descriptor, this process's standard input."""
    saved_descriptor = os.dup(0)
    with open(path, "rb") as file:  # noqa: PTH123
        os.dup2(file.fileno(), 0)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, 0)
        os.close(saved_descriptor)


@contextmanager
def pipe_to_stdin(chunks):
    """Write `chunks`, an iterable of bytes, to this process's standard input from a thread."""
    read_descriptor, write_descriptor = os.pipe()

    def write_chunks():
        with suppress(BrokenPipeError), os.fdopen(write_descriptor, "wb", buffering=0) as pipe:
            for chunk in chunks:
                pipe.write(chunk)

    thread = threading.Thread(target=write_chunks, daemon=True)
    thread.start()
    with redirect_stdin(read_descriptor):
        yield
    thread.join()


def receive_frames(url, frame_count, **options):
    """Decode and return the first `frame_count` frames of the stream at `url`."""
    with av.open(
        url, options={"analyzeduration": "200000"} | options, timeout=TIMEOUT_SECONDS
    ) as stream:
        return [frame for frame, _ in zip(stream.decode(video=0), range(frame_count), strict=False)]
