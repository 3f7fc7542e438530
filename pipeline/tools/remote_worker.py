"""`endostream worker`: runs the networks for clients on its allow-list."""

import logging
from collections import OrderedDict, deque
from pathlib import Path
from typing import Any

import zmq

from pipeline.chain.builder import build_stages
from pipeline.chain.model_store import ModelStore
from pipeline.chain.parity import select_verified_backend
from pipeline.chain.plan import SourceInfo
from pipeline.chain.planner import create_plan, find_calibration, override_settings
from pipeline.chain.resolver import validate_plan
from pipeline.chain.view_branch import ViewBranch, retain_frame
from pipeline.config.modes import Mode, check_settings
from pipeline.config.settings import REMOTE_SETTINGS, Settings
from pipeline.config.stage_registry import PROCESSING_STAGES
from pipeline.config.view_choices import PictureChoices
from pipeline.messaging import protocol
from pipeline.messaging.channel import Socket
from pipeline.remote.authenticator import start_authenticator
from pipeline.remote.keys import ALLOWED, WORKER, parse_tcp_address, read_key
from pipeline.remote.transport import decode_message, enable_heartbeats, encode_message
from pipeline.web.frame_message import EncodedView
from stages.analysis.field_of_view import FieldOfView
from stages.backends.devices import keep_freed_pages
from stages.core.frame import MAX_PIXELS, RENDERED_KEYS, Frame, check_size
from stages.core.stage import StageState, run_stages
from stages.utils.errors import InputError, describe_error

MAX_SESSION_COUNT = 8  # The least recently used session is evicted beyond this.
MAX_REQUEST_BYTES = 3 * MAX_PIXELS + 1024
HEARTBEAT_TIMEOUT_MS = 16_000
FINGERPRINTS_KEY = "fingerprints"
# For a client with a viewer, the worker keeps its latest frames, and those that a page may show.
LATEST_FRAME_COUNT = 3
VIEWED_FRAME_COUNT = 4

log = logging.getLogger("endostream")


class _Session:
    """One client's stages, which hold its recurrent state."""

    def __init__(self, settings: Settings, models: ModelStore, request: protocol.Request) -> None:
        """Build the stages from the worker's `settings`, overridden by those of `request`."""
        self.configuration = _get_configuration(request)
        settings = override_settings(settings, request.settings, REMOTE_SETTINGS)
        field_of_view = None
        if request.field_of_view:
            field_of_view = FieldOfView.parse(request.field_of_view["field"], "bad field of view")
            check_size(*field_of_view.size, "the field of view")
            # The client has cropped the frames already, so this only crops the field of view.
            crop = request.field_of_view["crop"]
            settings = override_settings(settings, {"crop": crop}, ["crop"])
        self.view_key = request.view_key or None
        source = SourceInfo(field_of_view=field_of_view, is_live=bool(self.view_key))
        plan = create_plan(settings, models, source).with_yuv_output(bool(request.yuv))
        self.branch = None
        if self.view_key:
            plan = plan.with_view_branch(self.view_key)
            self.branch = ViewBranch(plan, models)
            self.branch.warm_up()
        self.latest_frames: deque[Frame] = deque(maxlen=LATEST_FRAME_COUNT)
        self.viewed_frames: deque[Frame] = deque(maxlen=VIEWED_FRAME_COUNT)
        self.stages = build_stages(plan, models, PROCESSING_STAGES)
        self.fingerprints = tuple(plan.fingerprints.values())

    def process_frame(self, frame: Frame) -> None:
        run_stages(self.stages, frame)
        if self.branch:
            self.latest_frames.append(retain_frame(frame, None))

    def encode_view(self, request: protocol.ViewRequest) -> EncodedView | None:
        """Return the view, or None if this session does not have the frame."""
        if not self.branch or request.view_key != self.view_key:
            return None
        frames = (*self.latest_frames, *self.viewed_frames)
        if not (frame := next((frame for frame in frames if frame.index == request.index), None)):
            return None
        if frame not in self.viewed_frames:
            self.viewed_frames.append(frame)
        view = self.branch.render_view(frame, PictureChoices.parse(request.picture, "bad choice"))
        return EncodedView.from_view(view, request.is_lossless)

    def save_state(self) -> StageState:
        state: StageState = {FINGERPRINTS_KEY: self.fingerprints}
        for stage in self.stages:
            state |= stage.state_dict()
        return state

    def restore_state(self, state: StageState) -> None:
        if state[FINGERPRINTS_KEY] != self.fingerprints:
            raise InputError(
                "the run's state was saved with other weights; start the worker with those, "
                "or replace --resume with --overwrite"
            )
        for stage in self.stages:
            stage.load_state_dict(state)


def _get_configuration(request: protocol.Request) -> tuple[object, ...]:
    """Return the values that a session's stages are built from."""
    return request.settings, bool(request.yuv), request.field_of_view, request.view_key


def serve_clients(address: str, keys: Path, settings: Settings) -> None:
    """Serve requests until interrupted. The models are this host's: a client cannot name a file."""
    check_settings(settings, Mode.WORKER)
    key_pair = read_key(keys / f"{WORKER}.key_secret")
    address = parse_tcp_address(address)
    models = ModelStore()
    settings = _resolve_worker_settings(settings, models)
    context = zmq.Context()
    start_authenticator(context, keys / ALLOWED)
    try:
        with context.socket(zmq.ROUTER) as socket:
            socket.curve_publickey, socket.curve_secretkey = key_pair
            socket.curve_server = True
            socket.ipv6 = "[" in address
            socket.linger = 0
            socket.maxmsgsize = MAX_REQUEST_BYTES
            socket.hwm = 4
            enable_heartbeats(socket, HEARTBEAT_TIMEOUT_MS)
            try:
                socket.bind(address)
            except zmq.ZMQError as error:
                cause = zmq.strerror(error.errno or 0)
                raise InputError(f"cannot listen at {address}: {cause}") from error
            log.info("Listening at %s", socket.getsockopt_string(zmq.LAST_ENDPOINT))
            _serve_requests(socket, settings, models)
    finally:
        context.term()


def _resolve_worker_settings(settings: Settings, models: ModelStore) -> Settings:
    """Check this host's files, and return `settings` with a verified back end.

    The scale and the mask's target miss rate are checked for each client.
    """
    keep_freed_pages()
    plan = create_plan(select_verified_backend(settings, models), models, masking=False)
    validate_plan(plan, models)
    if plan.error_network_name or settings.calibration:
        plan.require_error_network()
        find_calibration(plan, models)
    else:
        log.warning("Frames are unchecked: %s.", plan.explain_missing_mask())
    return plan.settings


def _serve_requests(socket: Socket, settings: Settings, models: ModelStore) -> None:
    sessions: OrderedDict[bytes, _Session] = OrderedDict()
    while True:
        sender, *frames = socket.recv_multipart(copy=False)
        try:
            response = _answer_request(frames, sender.bytes, sessions, settings, models)
        except Exception as error:  # One client's request must not stop the server.
            response = encode_message(protocol.ErrorResponse(describe_error(error)))
        if sender.bytes in sessions:
            sessions.move_to_end(sender.bytes)
        if len(sessions) > MAX_SESSION_COUNT:
            sessions.popitem(last=False)
        socket.send_multipart([sender, *response], copy=False)


def _answer_request(
    frames: list[zmq.Frame],
    client: bytes,
    sessions: dict[bytes, _Session],
    settings: Settings,
    models: ModelStore,
) -> list[Any]:
    request, parts = decode_message(frames)
    session = sessions.get(client)
    if isinstance(request, protocol.StateRequest):
        return encode_message(*protocol.serialize_state(session.save_state() if session else {}))
    if isinstance(request, protocol.ViewRequest):
        return _answer_view_request(request, sessions)
    if not isinstance(request, protocol.Request) or list(request.arrays) != ["source"]:
        raise InputError(f"expected a Request with the array source, got {type(request).__name__}")
    received_frame = protocol.deserialize_frame(
        protocol.FrameHeader(request.fields, request.arrays), parts[:1]
    )
    frame = Frame(
        received_frame.index,
        0,
        received_frame.source,
        reset=bool(received_frame.reset),
        source_has_square_fov=bool(received_frame.source_has_square_fov),
        notice=received_frame.notice,
    )
    if session is None or session.configuration != _get_configuration(request):
        session = sessions[client] = _Session(settings, models, request)
    if request.state:
        session.restore_state(
            protocol.deserialize_state(protocol.State(**request.state), parts[1:])
        )
    session.process_frame(frame)
    return encode_message(*protocol.serialize_frame(frame, RENDERED_KEYS))


def _answer_view_request(
    request: protocol.ViewRequest, sessions: dict[bytes, _Session]
) -> list[Any]:
    for session in sessions.values():
        if view := session.encode_view(request):
            response = protocol.ViewResponse(view.info.model_dump(mode="json"))
            return encode_message(response, [view.image, view.ranks])
    return encode_message(protocol.ViewResponse(None))
