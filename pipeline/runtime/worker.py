"""A worker runs consecutive stages between two channels, in a thread or in a process."""

import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pipeline.chain.builder import build_stages
from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import apply_overrides
from pipeline.messaging import protocol
from pipeline.messaging.channel import Receiver, Sender, Socket, StopRequested, Transport
from pipeline.runtime.checkpoint import CheckpointStage, CheckpointStore
from pipeline.runtime.endpoints import Endpoints, SourceContext
from pipeline.runtime.job import Job
from stages.backends.devices import measure_peak_memory_mb, set_thread_count
from stages.core.frame import Frame
from stages.core.stage import FrameDropped, run_stages
from stages.encode.stage import EncodeStage
from stages.media.readers.base import FrameRange
from stages.utils.config import Config
from stages.utils.errors import EndostreamError, InputError, format_error


class WorkerSpec(Config):
    """Everything that one worker needs to start."""

    job: Job
    stages: tuple[str, ...]
    thread_count: int
    """The size of PyTorch's thread pool."""
    encoder_thread_count: int
    rank: int
    """The worker's index in pipeline order, in [0, `worker_count`)."""
    worker_count: int
    supervisor_address: str
    prefix: str

    @property
    def name(self) -> str:
        return "+".join(self.stages)


class Worker:
    def __init__(
        self,
        spec: WorkerSpec,
        transport: Transport,
        models: ModelStore,
        endpoints: Endpoints | None,
    ) -> None:
        """Only a worker that runs decode or encode needs `endpoints`."""
        self.plan = spec.job.plan
        self.models = models
        self.spec = spec
        self.transport = transport
        self.endpoints = endpoints
        self.frame_count = 0
        self.corrupt_ranges: list[FrameRange] = []
        self.first_index = spec.job.resume_index or self.plan.settings.first

    def run_until_exit(self) -> None:
        """Process frames, report the result to the supervisor, and wait for its `Exit`."""
        with self.transport.create_socket() as control, ExitStack() as channels:
            control.identity = self.spec.name.encode()
            control.connect(self.spec.supervisor_address)
            try:
                # Exiting `cleanup` closes the stages and ends the stream, even after an error.
                with ExitStack() as cleanup, suppress(StopRequested):
                    self._process_frames(control, channels, cleanup)
                finished = protocol.WorkerFinished(
                    self.frame_count, peak_memory_mb=measure_peak_memory_mb()
                )
            except Exception as error:
                finished = self._create_failure_message(error)
            control.send(
                protocol.pack_header(replace(finished, corrupt_ranges=self.corrupt_ranges))
            )
            while not isinstance(protocol.unpack_header(control.recv()), protocol.Exit):
                pass

    def _process_frames(self, control: Socket, channels: ExitStack, cleanup: ExitStack) -> None:
        spec = self.spec
        job = spec.job
        set_thread_count(spec.thread_count)
        plan = self.plan
        stage_names = spec.stages
        sink_stages = [self._create_encode_stage()] if "encode" in stage_names else []
        stages = [*build_stages(plan, self.models, stage_names), *sink_stages]
        for stage in stages:
            cleanup.enter_context(closing(stage))
        # The decode stage holds the input's history, so it is not rebuilt when settings change.
        retained_stages = stages[:1] if "decode" in stage_names else []
        if job.checkpoint_directory:
            checkpoint_stage = CheckpointStage(
                CheckpointStore(Path(job.checkpoint_directory)),
                spec.rank,
                spec.worker_count,
                [*stages],
                self.corrupt_ranges,
                job.resume_index,
            )
            stages.insert(len(retained_stages), checkpoint_stage)

        frames: Iterator[Frame]
        if "decode" in stage_names:
            frames = self._open_source(control)
            address = None
        else:
            receiver = Receiver(self.transport, control, spec.stages[0])
            channels.enter_context(closing(receiver))
            frames = receiver.receive_frames()
            address = receiver.address
        control.send(protocol.pack_header(protocol.Ready(address)))
        start = protocol.unpack_header(control.recv())
        if not isinstance(start, protocol.Start):
            raise StopRequested

        sender = None
        if start.address:
            sender = Sender(self.transport, control, start.address, plan.settings.credits)
            channels.enter_context(closing(sender))
            cleanup.callback(sender.end_stream)
        overrides: dict[str, Any] = {}
        for frame in frames:
            if frame.settings_overrides != overrides:
                overrides = frame.settings_overrides
                changed_plan = apply_overrides(plan, self.models, overrides)
                new_stages = build_stages(changed_plan, self.models, stage_names)
                stages = [*retained_stages, *new_stages[len(retained_stages) :], *sink_stages]
            with suppress(FrameDropped):
                run_stages(stages, frame)
                self.frame_count = frame.index + 1 - self.first_index
                if sender:
                    sender.send_frame(frame)
                    sender.wait_for_credit()
                else:
                    encode = sink_stages[0]
                    message = protocol.create_delivered_message(
                        frame, encode.last_status, encode.last_reason
                    )
                    control.send(protocol.pack_header(message))
            if control.poll(0):
                raise StopRequested

    def _open_source(self, control: Socket) -> Iterator[Frame]:
        assert self.endpoints
        context = SourceContext(
            first_index=self.first_index,
            corrupt_ranges=self.corrupt_ranges,
            is_stop_requested=lambda: bool(control.poll(0)),
            wait_until_drained=lambda: self._wait_until_drained(control),
        )
        return self.endpoints.source.read_frames(context)

    def _create_encode_stage(self) -> EncodeStage:
        assert self.endpoints
        return self.endpoints.sink.create_encode_stage(self.spec.encoder_thread_count)

    def _wait_until_drained(self, control: Socket) -> None:
        control.send(protocol.pack_header(protocol.Paused(self.frame_count)))
        if not isinstance(protocol.unpack_header(control.recv()), protocol.Resume):
            raise StopRequested

    def _create_failure_message(self, error: Exception) -> protocol.WorkerFinished:
        message = str(error)
        if not isinstance(error, EndostreamError):
            message = f"the {self.spec.name} worker failed: {format_error(error)}"
        return protocol.WorkerFinished(
            self.frame_count, message, isinstance(error, InputError), traceback.format_exc()
        )
