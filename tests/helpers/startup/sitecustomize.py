"""The fork server's client. Python imports this at start-up, in every process that tests start.

If the process is one of `FORKED_PROGRAMS`, it does not run the program. It sends its arguments,
environment and descriptors to the server, forwards signals to the forked process, and exits with
that process's status. See `fork_server.py`.
"""

import os
import sys

FORKED_PROGRAMS = (
    "-m endostream",
    "-m pipeline.batch.task",
    "-m pipeline.runtime.launcher",
    "-c from multiprocessing.spawn import",
)


def list_inherited_descriptors():
    # The listing includes its own descriptor, which is closed by now.
    descriptors = map(int, os.listdir("/proc/self/fd"))  # noqa: PTH208
    return [fd for fd in descriptors if os.path.lexists(f"/proc/self/fd/{fd}")]


def run_in_fork_server(address, arguments):
    import marshal
    import signal
    import socket
    from contextlib import suppress

    def forward_signal(signal_number, _):
        with suppress(ProcessLookupError):
            os.kill(pid, signal_number)

    descriptors = list_inherited_descriptors()
    request = (arguments, os.getcwd(), dict(os.environ), descriptors)  # noqa: PTH109
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(address)
        socket.send_fds(connection, [marshal.dumps(request)], descriptors)
        pid = int(connection.recv(16))
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, forward_signal)
        exit_code = int(connection.recv(16))
    if exit_code < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.raise_signal(-exit_code)
    os._exit(exit_code)


def main():
    address = os.environ.get("FORK_SERVER_ADDRESS")
    arguments = [argument for argument in sys.orig_argv[1:] if argument != "-P"]
    if address and " ".join(arguments).startswith(FORKED_PROGRAMS):
        run_in_fork_server(address, arguments)


main()
