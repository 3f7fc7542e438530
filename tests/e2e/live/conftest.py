import subprocess
from contextlib import contextmanager
from pathlib import Path

import live
import pytest
from live import find_free_port


@pytest.fixture
def rtsp():
    """Return a context manager for an RTSP server that writes published video to its stdout."""
    port = find_free_port()
    script = Path(live.__file__).with_name("rtsp_server.py")

    @contextmanager
    def start_server():
        command = ["/usr/bin/python3", "-I", script, str(port), "nurse", "CANARY"]
        if not Path(command[0]).exists():
            pytest.skip("the RTSP server needs the system's Python")
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
            try:
                if not any(line == b"ready\n" for line in server.stderr):
                    pytest.skip("GStreamer's RTSP server is not installed; see .ci/run")
                yield server
            finally:
                server.kill()

    start_server.url = f"rtsp://nurse:CANARY@127.0.0.1:{port}"
    return start_server
