"""Launching, monitoring and shutting down workers."""

import math
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType

import torch
import zmq

from pipeline.chain.model_store import ModelStore
from pipeline.messaging import protocol
from pipeline.messaging.channel import Socket, Transport, open_address_prefix
from pipeline.runtime.endpoints import Endpoints
from pipeline.runtime.job import Job
from pipeline.runtime.launcher import WorkerProcess, WorkerThread
from pipeline.runtime.thread_allocation import allocate_threads
from pipeline.runtime.worker import WorkerSpec
from stages.backends.devices import measure_peak_memory_mb
from stages.media.readers.base import FrameRange
from stages.utils.errors import EndostreamError, InputError

POLL_INTERVAL_MS = 100
# The time that the other workers get to close their outputs after one has died.
SHUTDOWN_TIMEOUT_SECONDS = 4


@dataclass(frozen=True)
class Observer:
    """Callbacks that run in the supervisor's thread."""

    on_frame: Callable[[protocol.FrameCompleted], object] = lambda frame: None
    on_warm: Callable[[], object] = lambda: None
    """Called once a paced run's warm-up frames are delivered. It blocks the next frame."""
    on_tick: Callable[[], object] = lambda: None
    """Called at least ten times a second."""


@dataclass
class SupervisorResult:
    """How the workers of a run ended."""

    frames_in: int = 0
    error: EndostreamError | None = None
    interrupted: bool = False
    corrupt_ranges: list[FrameRange] = field(default_factory=list)
    peak_memory_mb: Counter[str] = field(default_factory=Counter)
    """Summed over the run's processes."""


def supervise_workers(
    job: Job, models: ModelStore, endpoints: Endpoints, observer: Observer
) -> SupervisorResult:
    """Run `job` in its workers. Those that are threads share `models` and `endpoints`.

    No process or socket file is left, nor a thread unless Ctrl-C came twice.
    """
    uses_processes = job.plan.settings.placement == "processes"
    original_thread_count = torch.get_num_threads()
    with _capture_signals() as signals, open_address_prefix(uses_processes) as prefix:
        supervisor = _Supervisor(Transport(prefix), observer)
        try:
            supervisor.launch_workers(job, models, endpoints)
            supervisor.monitor_workers(signals)
        finally:
            supervisor.shutdown_workers()
            # A worker's thread count has become the default for new threads.
            torch.set_num_threads(original_thread_count)
    supervisor.result.peak_memory_mb.update(measure_peak_memory_mb())
    return supervisor.result


class _Supervisor:
    def __init__(self, transport: Transport, observer: Observer) -> None:
        self.transport = transport
        self.observer = observer
        self.result = SupervisorResult()
        self.socket: Socket = transport.create_socket(zmq.ROUTER)
        self.socket.rcvhwm = 0
        self.workers: dict[str, WorkerThread | WorkerProcess] = {}
        self.addresses: dict[str, str | None] = {}
        self.finished_names: set[str] = set()
        self.deadline = math.inf
        self.delivered_count = 0
        self.pending_pause: protocol.Paused | None = None

    @property
    def are_all_ready(self) -> bool:
        return len(self.addresses) == len(self.workers)

    def launch_workers(self, job: Job, models: ModelStore, endpoints: Endpoints) -> None:
        worker_groups = job.plan.worker_groups
        address = self.transport.bind_socket(self.socket, "supervisor")
        thread_counts, encoder_thread_count = allocate_threads(
            worker_groups, torch.get_num_threads(), job.plan.settings.device == "cpu"
        )
        for rank, stages in enumerate(worker_groups):
            spec = WorkerSpec(
                job=job,
                stages=stages,
                thread_count=thread_counts[rank],
                encoder_thread_count=encoder_thread_count,
                rank=rank,
                worker_count=len(worker_groups),
                supervisor_address=address,
                prefix=self.transport.prefix,
            )
            # A live run's endpoints hold sockets and threads, which cannot leave this process.
            has_endpoint = "decode" in stages or "encode" in stages
            is_thread = self.transport.by_reference or (job.plan.source.is_live and has_endpoint)
            self.workers[spec.name] = (
                WorkerThread(spec, self.transport, models, endpoints)
                if is_thread
                else WorkerProcess(spec)
            )

    def monitor_workers(self, signals: list[int]) -> None:
        names = list(self.workers)
        while len(self.finished_names) < len(names) and time.monotonic() < self.deadline:
            if self.socket.poll(POLL_INTERVAL_MS):
                sender, header = self.socket.recv_multipart()
                self._handle_message(sender.decode(), protocol.unpack_header(header))
            self.observer.on_tick()
            if signals and not self.result.interrupted:
                self.result.interrupted = True
                self._stop_workers(names[:1])  # Frames in flight are still delivered.
            if len(signals) > 1:
                self.deadline = 0
            for name in set(names) - self.finished_names:
                if exit_reason := self.workers[name].get_exit_reason():
                    self._record_error(EndostreamError(f"the {name} worker {exit_reason}"))
                    self.finished_names.add(name)
                    self.deadline = min(self.deadline, time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS)
                    self._stop_workers(names)

    def shutdown_workers(self) -> None:
        for name in self.workers:
            self._send_message(name, protocol.Stop())
            self._send_message(name, protocol.Exit())
        self.deadline = min(self.deadline, time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS)
        exited = [
            worker.wait_for_exit(max(0.1, self.deadline - time.monotonic()))
            for worker in self.workers.values()
        ]
        self.socket.close()
        if all(exited):
            self.transport.context.term()

    def _handle_message(self, name: str, message: protocol.Message) -> None:
        names = list(self.workers)
        match message:
            case protocol.FrameCompleted():
                self.delivered_count += 1
                self.observer.on_frame(message)
            case protocol.Paused():
                self.pending_pause = message
            case protocol.Ready() if self.result.error or self.result.interrupted:
                self._send_message(name, protocol.Stop())
            case protocol.Ready():
                self.addresses[name] = message.address
                if self.are_all_ready:
                    for sender, receiver in zip(names, [*names[1:], ""], strict=True):
                        self._send_message(sender, protocol.Start(self.addresses.get(receiver)))
            case protocol.WorkerFinished():
                self.finished_names.add(name)
                if isinstance(self.workers[name], WorkerProcess):
                    self.result.peak_memory_mb.update(message.peak_memory_mb)
                if name == names[0]:
                    self.result.frames_in = message.frame_count
                    self.result.corrupt_ranges = message.corrupt_ranges
                if message.error is not None:
                    error_type = InputError if message.is_input_error else EndostreamError
                    error = error_type(message.error)
                    error.add_note(f"In the {name} worker:\n{message.traceback}")
                    self._record_error(error)
                    # Downstream workers drain their queued frames, up to the end of stream.
                    self._stop_workers(names[: names.index(name)])
        if self.pending_pause and self.delivered_count >= self.pending_pause.frame_count:
            self.pending_pause = None
            self.observer.on_warm()
            self._send_message(names[0], protocol.Resume())

    def _record_error(self, error: EndostreamError) -> None:
        # An output failure takes precedence over corrupt input, which would otherwise hide it.
        if self.result.error is None or error.exit_status < self.result.error.exit_status:
            self.result.error = error

    def _stop_workers(self, names: list[str]) -> None:
        for name in names if self.are_all_ready else self.workers:
            self._send_message(name, protocol.Stop())

    def _send_message(self, name: str, message: protocol.Message) -> None:
        self.socket.send_multipart([name.encode(), protocol.pack_header(message)])


@contextmanager
def _capture_signals() -> Iterator[list[int]]:
    """Record termination signals in the yielded list, so that none interrupts a message."""
    received_signals: list[int] = []

    def record_signal(signal_number: int, _: FrameType | None) -> None:
        received_signals.append(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {}
    for signal_number in signal.Signals:
        if not is_main_thread or signal_number.name not in ("SIGINT", "SIGTERM", "SIGHUP"):
            continue
        # `nohup` ignores SIGHUP, and it must stay ignored.
        if signal_number.name == "SIGHUP" and signal.getsignal(signal_number) == signal.SIG_IGN:
            continue
        previous_handlers[signal_number] = signal.signal(signal_number, record_signal)
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
