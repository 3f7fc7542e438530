"""One live run, from argument validation to the final report."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan, SourceInfo
from pipeline.chain.planner import load_classifier
from pipeline.chain.resolver import resolve_plan
from pipeline.config.modes import Mode, check_deinterlace, check_settings
from pipeline.config.settings import Settings
from pipeline.config.view_choices import ViewChoices
from pipeline.live import publisher
from pipeline.live.frame_buffer import LatestFrameBuffer, play_file
from pipeline.live.input_tags import InputTagObserver
from pipeline.live.metrics import create_metrics_app
from pipeline.live.monitor import Monitor
from pipeline.live.sinks import AsyncSink, ImageSink, SourceSink
from pipeline.live.tuner import SettingsTuner
from pipeline.live.view_sources import create_view_source
from pipeline.live.viewer import Viewer
from pipeline.messaging.protocol import FrameCompleted
from pipeline.offline.resume import discard_stale_record, list_partial_videos
from pipeline.runtime.classification import create_live_csv_writer
from pipeline.runtime.endpoints import Endpoints, SourceContext
from pipeline.runtime.finalization import finalize_run
from pipeline.runtime.job import Job, OutputPaths
from pipeline.runtime.outputs import list_outputs, list_settings_files
from pipeline.runtime.redaction import PathRedactor
from pipeline.runtime.report import OutputReport, Report, StatsCollector, compute_percentiles
from pipeline.runtime.supervisor import Observer, SupervisorResult, supervise_workers
from pipeline.web.server import Server
from stages.core.frame import Frame
from stages.draw.renderer import Renderer
from stages.encode.stage import EncodeStage, Writer, create_writer
from stages.media.readers.base import Recording
from stages.media.readers.connect import CaptureOptions, check_source, is_camera, is_live
from stages.media.readers.factory import open_recording
from stages.media.readers.live import Stream
from stages.media.readers.pipe import is_redirected
from stages.media.writers.images import DirectoryWriter
from stages.media.writers.source_files import SourceRecordings
from stages.media.writers.tags import Tags, read_input_tags
from stages.utils.errors import EndostreamError, InputError
from stages.utils.outputs import Reservation, reserve_outputs
from stages.utils.urls import PIPE, get_url_scheme, is_stream, redact_url

STDIN_DESCRIPTOR = 0

log = logging.getLogger("endostream")


def run_live(
    source: str,
    targets: OutputPaths,
    settings: Settings,
    *,
    overwrite: bool = False,
    extra_inputs: Sequence[Path] = (),
) -> Report:
    """Run until it is stopped, its `duration` is up, or a pipe or a played file ends.

    `extra_inputs`, such as a settings file, are protected like the input.
    """
    _validate_arguments(source, targets, settings)
    recording = None if is_live(source) else open_recording(Path(source), pattern=settings.pattern)
    if recording:
        check_deinterlace(settings, recording)
    inputs = _list_input_files(source, recording)
    stdin = STDIN_DESCRIPTOR if source == PIPE else None
    file_targets = targets.model_copy(update={"outputs": _exclude_zeromq(targets.outputs)})
    outputs = list_outputs(file_targets, settings, recording)
    source_recordings = None if recording else _plan_source_recordings(source, targets, settings)
    with reserve_outputs(
        [*outputs, *list_partial_videos(targets), source_recordings],
        [stdin, *inputs, *list_settings_files(settings), *extra_inputs],
        overwrite,
    ) as reservation:
        models = ModelStore()
        tags = read_input_tags(recording) if recording else Tags()
        plan = resolve_plan(settings, models, SourceInfo(tags=tags, is_live=True))
        plan.check_outputs(targets.masks, targets.csv)
        with ExitStack() as stack:
            session = _Session(source, targets, source_recordings, reservation, plan, models, stack)
            job = Job(plan=session.worker_plan)
            observer = Observer(session.on_frame, on_tick=session.monitor.log_changes)
            endpoints = Endpoints(source=session, sink=session)
            outcome = supervise_workers(job, models, endpoints, observer)
        error = session.find_error(outcome)
        plan = session.tuner.create_tuned_plan()
        report = session.complete_report(session.tally.report(outcome, plan, error))
        redactor = PathRedactor(inputs, targets, settings)
        return finalize_run(report, error, targets, reservation, redactor)


def _validate_arguments(source: str, targets: OutputPaths, settings: Settings) -> None:
    check_source(source)
    check_settings(settings, _get_mode(source))
    outputs = targets.outputs
    if settings.side_by_side and (settings.viewing or _exclude_zeromq(outputs) != outputs):
        raise InputError(
            "--side-by-side cannot go with a ZeroMQ output, nor --view, which has its own split"
        )


def _get_mode(source: str) -> Mode:
    if source == PIPE:
        return Mode.PIPE
    if is_camera(source):
        return Mode.CAMERA
    return Mode.STREAM if is_live(source) else Mode.PLAY


def _is_piped(source: str) -> bool:
    return source == PIPE and not is_redirected()


def _exclude_zeromq(outputs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in outputs if get_url_scheme(name) not in publisher.SCHEMES)


def _list_input_files(source: str, recording: Recording | None) -> list[Path]:
    if recording:
        return [Path(source), *recording.files]
    if source == PIPE:
        # Linux names a redirected file, whose directory the report must leave out too.
        redirected_path = Path(f"/proc/self/fd/{STDIN_DESCRIPTOR}").resolve()
        return [redirected_path] if redirected_path.is_file() else []
    is_session_description = not is_stream(source) and Path(source).is_file()
    return [Path(source)] if is_session_description else []


def _plan_source_recordings(
    source: str, targets: OutputPaths, settings: Settings
) -> SourceRecordings | None:
    """Return where the source's packets are recorded, if they are."""
    output_paths = [Path(name) for name in targets.outputs if not is_stream(name)]
    # The source's own packets would hold what is blanked.
    if settings.blank or not (output_paths and settings.record_source):
        return None
    is_piped = _is_piped(source)
    return SourceRecordings(output_paths[0], is_live=not settings.keep_all, is_piped=is_piped)


def _create_worker_plan(plan: PipelinePlan, targets: OutputPaths) -> PipelinePlan:
    """Return `plan` with what its viewer needs, if it has one."""
    if not plan.settings.viewing:
        return plan
    if not targets.outputs:
        # The page draws its own overlay, so it can use the run's image if that has none.
        settings = plan.settings.model_copy(update={"overlay": False})
        plan = plan.model_copy(update={"settings": settings})
    return plan.with_view_branch()


class _LiveEncodeStage(EncodeStage):
    """Passes each frame to any viewer too, which needs its tensors and not a rendered image."""

    viewer: Viewer | None = None

    def process(self, frame: Frame) -> None:
        super().process(frame)
        if self.viewer:
            self.viewer.publish_frame(frame)


class _Session:
    """A live run's input, outputs and servers. It is the workers' `FrameSource` and `FrameSink`.

    Each part is closed with the `stack`.
    """

    def __init__(
        self,
        source: str,
        targets: OutputPaths,
        source_recordings: SourceRecordings | None,
        reservation: Reservation,
        plan: PipelinePlan,
        models: ModelStore,
        stack: ExitStack,
    ) -> None:
        self.plan = plan
        self.tuner = SettingsTuner(plan, models)
        self.stack = stack
        settings = plan.settings
        self.source = source
        self.reservation = reservation
        self.tally = StatsCollector()
        self.monitor = Monitor(settings)
        self.sinks: list[AsyncSink[Any]] = []
        self.image_sinks = [self._open_output(name) for name in targets.outputs]
        writers: list[Writer] = [*self.image_sinks]
        masks = targets.masks
        mask_writer = (
            self._create_image_sink(masks, DirectoryWriter(Path(masks))) if masks else None
        )

        table = None
        if csv := targets.csv:
            table_writer = create_live_csv_writer(
                Path(csv), load_classifier(plan, models), self._is_recording
            )
            table = self._create_image_sink(csv, table_writer)
        for sink in filter(None, (mask_writer, table)):
            sink.has_pictures = False

        self.recorder = None
        if source_recordings:
            self.recorder = SourceSink(source_recordings, self._is_recording)
            self.sinks.append(stack.enter_context(closing(self.recorder)))
            log.info(
                "The source is recorded whole beside %s; --no-record-source stops it.",
                source_recordings.output_path,
            )
        capture = CaptureOptions(
            settings.capture_size, settings.capture_rate, settings.capture_format
        )
        worker_plan = _create_worker_plan(plan, targets)
        renderer = worker_plan.create_renderer()
        on_packet = InputTagObserver(renderer).inspect_packet
        self.stream = Stream(
            source, capture, settings.deinterlace, self.recorder, settings.keep_all, on_packet
        )
        read_file = partial(play_file, Path(source), settings.deinterlace, settings.pattern)
        self.frame_buffer = LatestFrameBuffer(
            self.stream.iterate_arrivals if is_live(source) else read_file, settings.duration
        )
        stack.callback(self.frame_buffer.close)

        self.encode = _LiveEncodeStage(writers, mask_writer, renderer, table)
        # Without outputs, 4:2:0 halves the size of a remote worker's unused image.
        takes_yuv = self.encode.accepts_yuv if writers else bool(settings.remote)
        self.worker_plan = worker_plan.with_yuv_output(takes_yuv)
        if settings.viewing:
            self.encode.viewer = self._start_viewer(models, renderer)
        if settings.metrics:
            app = create_metrics_app(self.monitor, self.sinks, self._get_source_counts)
            metrics_server = stack.enter_context(closing(Server(app, settings.metrics)))
            log.info("Metrics: %s/metrics", metrics_server.url)

    def read_frames(self, context: SourceContext) -> Iterator[Frame]:
        log.info("Reading %s.", self.stream.label)
        for frame in self.frame_buffer.read_frames(context.is_stop_requested):
            frame.settings_overrides = self.tuner.get_overrides(frame, self._is_recording())
            yield frame

    def create_encode_stage(self, thread_count: int) -> EncodeStage:
        """Return the stage that feeds the outputs, which encode in threads of their own."""
        return self.encode

    def on_frame(self, frame: FrameCompleted) -> None:
        self.tally.add(frame)
        self.monitor.add_frame(frame)

    def find_error(self, outcome: SupervisorResult) -> BaseException | None:
        """Return why the run failed, if it did."""
        settings = self.plan.settings
        frame_count = len(self.tally.latency_ms)
        # A stream may fail while others go on, but a run that output no image has failed.
        has_output = settings.viewing or any(sink.written for sink in self.image_sinks)
        required_sinks = [sink for sink in self.sinks if sink.is_essential or not has_output]
        messages = [sink.error for sink in required_sinks if sink.error]
        # A lost output matters more than a damaged input.
        if messages and (outcome.error is None or isinstance(outcome.error, InputError)):
            return EndostreamError(messages[0])
        if outcome.error:
            return outcome.error
        if outcome.interrupted:
            message = f"interrupted after {frame_count} frames"
            return KeyboardInterrupt(message) if settings.keep_all else None
        if not frame_count:
            return EndostreamError(f"no picture came through from {redact_url(self.source)}")
        if (
            settings.keep_all
            and not settings.duration
            and frame_count < self.frame_buffer.frame_count
        ):
            lost_count = self.frame_buffer.frame_count - frame_count
            return EndostreamError(
                f"{lost_count} of {self.frame_buffer.frame_count} frames were not processed"
            )
        return None

    def complete_report(self, report: Report) -> Report:
        """Return `report` with the sinks' and the source's statistics added."""
        outputs = [
            OutputReport(sink.name, sink.written, sink.dropped, sink.error) for sink in self.sinks
        ]
        report_fields: dict[str, Any] = {"outputs": outputs, "source": self._get_source_counts()}
        first_sink = next(
            (sink for sink in self.sinks if isinstance(sink, ImageSink) and sink.written), None
        )
        if first_sink:
            report_fields |= {
                "latency_ms": compute_percentiles(first_sink.latency_ms),
                "codecs": report.codecs | first_sink.codecs,
            }
        return replace(report, **report_fields)

    def _start_viewer(self, models: ModelStore, renderer: Renderer) -> Viewer:
        settings = self.plan.settings
        viewer = Viewer(
            settings.view_at or "0",
            ViewChoices.from_settings(settings),
            create_view_source(self.worker_plan, models),
            self.monitor,
            self.sinks,
            renderer,
        )
        self.stack.enter_context(closing(viewer))
        log.warning("Viewer: %s", viewer.site.url)
        return viewer

    def _is_recording(self) -> bool:
        return self.stream.is_recording

    def _open_output(self, name: str) -> ImageSink:
        if get_url_scheme(name) in publisher.SCHEMES:
            return self._create_image_sink(name, publisher.Publisher(name), is_file=False)
        return self._create_image_sink(
            name, create_writer(name, self.plan.encoder), not is_stream(name)
        )

    def _create_image_sink(self, name: str, writer: Writer, is_file: bool = True) -> ImageSink:
        def is_signal_lost() -> bool:
            return self.monitor.get_health().signal == "lost"

        def prepare_output() -> None:
            if is_file:
                self.reservation.prepare_file(Path(name), _is_piped(self.source))
                discard_stale_record(name)

        sink = ImageSink(
            redact_url(name), is_file, writer, self._is_recording, is_signal_lost, prepare_output
        )
        self.sinks.append(sink)
        return self.stack.enter_context(closing(sink))

    def _get_source_counts(self) -> dict[str, int]:
        stream = self.stream
        return {
            "reconnections": max(0, stream.connections - 1),
            "damaged_packets": stream.decoder.damaged_packets,
        }
