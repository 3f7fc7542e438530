"""A server that forks endostream's processes with PyTorch loaded, which saves seconds for each.

Commands, workers and batch studies are started as usual, but `startup/sitecustomize.py` turns each
into a proxy for a forked process. The proxy has the expected parent, command line, descriptors and
exit status. It forwards SIGINT, SIGTERM and SIGHUP, and killing it kills the forked process. It
cannot forward SIGSTOP, and the program's children are not the proxy's.
"""

import atexit
import gc
import marshal
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

ADDRESS_VARIABLE = "FORK_SERVER_ADDRESS"
PRELOADED_MODULES = (
    "endostream.api",
    "endostream.cli",
    "numba",
    "pipeline.batch.task",
    "pipeline.live.runner",
    "torch._dynamo",  # Every optimizer imports it.
)
MAX_REQUEST_BYTES = 1 << 18
MAX_DESCRIPTORS = 64
SPARE_DESCRIPTOR_START = 512


@contextmanager
def start_fork_server():
    """Fork the programs that start inside this context. It needs Linux."""
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        listener.bind(f"{directory}/socket")
        listener.listen()
        with subprocess.Popen(
            [sys.executable, __file__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=os.environ | {"OMP_NUM_THREADS": "1"},  # OpenMP's threads do not survive a fork.
            start_new_session=True,
        ):
            listener.close()  # If the server dies, clients fail instead of waiting.
            monkeypatch.setenv(ADDRESS_VARIABLE, f"{directory}/socket")
            monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("startup")), os.pathsep)
            yield


def wait_for_client(listener):
    """Return True when a client connects, or False when the test process has closed our stdin."""
    readable, _, _ = select.select([listener, sys.stdin], [], [])
    return sys.stdin not in readable


def preload_modules():
    gc.disable()
    for name in filter(find_spec, PRELOADED_MODULES):
        import_module(name)
    process_first_frame()
    gc.freeze()
    gc.enable()


def process_first_frame():
    """Fill the model cache, and trigger the lazy initialization that every run would repeat."""
    import cv2
    from model_cache import install_model_cache
    from support import generate_frames

    from endostream import Processor

    cv2.setNumThreads(1)  # Its threads would not survive a fork.
    install_model_cache(pytest.MonkeyPatch())
    Processor(device="cpu").push(generate_frames(1)[0])


def reap_children(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_for_each_client(listener):
    """Return the client's connection in each forked process. The server exits in here."""
    signal.signal(signal.SIGCHLD, reap_children)
    while wait_for_client(listener):
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def fork_and_report_exit(connection):
    """Return in a new process. This one sends that process's exit code to the client."""
    if pid := os.fork():
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):
            connection.send(b"%d" % exit_code)
        os._exit(0)


def exit_with_client(connection):
    """Make the kernel kill this process when the client's end of `connection` closes."""
    import fcntl  # Windows has no such module.

    descriptor = fcntl.fcntl(connection, fcntl.F_DUPFD_CLOEXEC, SPARE_DESCRIPTOR_START)
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
    try:
        connection.send(b"%d" % os.getpid())
    except OSError:
        os._exit(1)


def install_descriptors(received_descriptors, client_descriptors):
    """Give each received descriptor the number that it has in the client."""
    spare_descriptors = []
    for index, descriptor in enumerate(received_descriptors, SPARE_DESCRIPTOR_START + 1):
        spare_descriptors.append(os.dup2(descriptor, index))
        os.close(descriptor)
    for spare_descriptor, descriptor in zip(spare_descriptors, client_descriptors, strict=True):
        os.dup2(spare_descriptor, descriptor)
        os.close(spare_descriptor)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)


def run_program(option, program, *arguments):
    """Run `program` as `python -m` or `python -c` would."""
    sys.argv = [option, *arguments]
    if option == "-c":
        exec(program, {})
    else:
        if program != "endostream":  # A package is not run itself, so it can stay imported.
            del sys.modules[program]
        runpy.run_module(program, run_name="__main__", alter_sys=True)


def run_and_exit(arguments):
    """Run the program, and exit as the interpreter would, but without unloading the modules."""
    exit_code = 0
    try:
        run_program(*arguments)
    except SystemExit as error:
        exit_code = error.code or 0
    except BaseException:
        traceback.print_exc()
        exit_code = 1
    if not isinstance(exit_code, int):
        print(exit_code, file=sys.stderr)
        exit_code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(exit_code)


def main():
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        if not wait_for_client(listener):
            return
        preload_modules()
        connection = fork_for_each_client(listener)
    with connection:
        fork_and_report_exit(connection)
        request, descriptors, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, MAX_DESCRIPTORS)
        exit_with_client(connection)
    arguments, directory, environment, client_descriptors = marshal.loads(request)
    install_descriptors(descriptors, client_descriptors)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # It caches TMPDIR.
    run_and_exit(arguments)


if __name__ == "__main__":
    main()
