"""Launching a worker as a thread or a process. This module is the process's entry point."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from pipeline.chain.model_store import ModelStore
from pipeline.messaging.channel import Transport
from pipeline.runtime.endpoints import Endpoints, create_file_endpoints
from pipeline.runtime.worker import Worker, WorkerSpec
from stages.backends.devices import tune_process


class WorkerThread:
    """A worker in a daemon thread of the supervisor's process."""

    def __init__(
        self, spec: WorkerSpec, transport: Transport, models: ModelStore, endpoints: Endpoints
    ) -> None:
        serve = Worker(spec, transport, models, endpoints).run_until_exit
        self.thread = threading.Thread(target=serve, name=spec.name, daemon=True)
        self.thread.start()

    def get_exit_reason(self) -> str | None:
        """Return why the worker has exited, or None while it runs."""
        return None if self.thread.is_alive() else "ended unexpectedly"

    def wait_for_exit(self, timeout_seconds: float) -> bool:
        """Wait for the thread, which cannot be killed, and return whether it has exited."""
        self.thread.join(timeout_seconds)
        return not self.thread.is_alive()


class WorkerProcess:
    """A worker in a child process, which reads its `WorkerSpec` from standard input."""

    def __init__(self, spec: WorkerSpec) -> None:
        # -P keeps a user's own pipeline.py off the path. In its own session the worker does not
        # get the terminal's Ctrl-C, and is stopped by the supervisor instead.
        command = [sys.executable, "-P", "-m", __name__, spec.name]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `get_exit_reason` will report it.
            self.process.stdin.write(json.dumps(spec.model_dump()).encode() + b"\n")
            self.process.stdin.flush()

    def get_exit_reason(self) -> str | None:
        """Return why the worker has exited, or None while it runs."""
        return_code = self.process.poll()
        if return_code is None:
            return None
        return (
            f"died ({signal.strsignal(-return_code)})"
            if return_code < 0
            else f"exited with status {return_code}"
        )

    def wait_for_exit(self, timeout_seconds: float) -> bool:
        """Wait for the process, kill it after `timeout_seconds`, and return True."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout_seconds)
        self.process.kill()
        self.process.communicate()
        return True


def exit_with_parent(prefix: str = "") -> None:
    """Exit when standard input closes, which happens however the parent process terminates."""

    def wait_for_parent_exit() -> None:
        os.read(sys.stdin.fileno(), 1)
        if prefix.startswith("ipc://"):
            shutil.rmtree(prefix.removeprefix("ipc://"), ignore_errors=True)
        os._exit(1)

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


def _main() -> None:
    spec = WorkerSpec.model_validate(json.loads(sys.stdin.readline()))
    exit_with_parent(spec.prefix)
    tune_process()
    sys.stdout = sys.stderr  # A user's stage may print, and video may be going there.
    # The endpoints of a live run stay in the supervisor's process.
    endpoints = create_file_endpoints(spec.job) if spec.job.input else None
    Worker(spec, Transport(spec.prefix), ModelStore(), endpoints).run_until_exit()
    os._exit(0)  # Everything is closed, and unloading PyTorch takes half a second.


if __name__ == "__main__":
    _main()
