"""The stage that is a proxy for the stages from sr to draw on another host."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from msgspec import UNSET
from msgspec.structs import asdict

from pipeline.config.settings import REMOTE_SETTINGS, Settings
from pipeline.messaging import protocol
from pipeline.remote.connection import Connection, WorkerLost
from pipeline.remote.keys import CLIENT, WORKER, parse_tcp_address, read_key
from stages.analysis.field_of_view import Box, FieldOfView
from stages.core.frame import Frame
from stages.core.stage import FrameDropped, Stage, StageState
from stages.utils.errors import EndostreamError, InputError

LIVE_CONNECT_TIMEOUT_SECONDS = 0.1
FILE_CONNECT_TIMEOUT_SECONDS = 10
STATE_KEY = "remote state"

log = logging.getLogger("endostream")


def read_client_keys(settings: Settings) -> tuple[bytes, ...]:
    """Return the keys that a `Connection` takes, from the directory `settings.keys`."""
    assert settings.keys
    key_directory = Path(settings.keys)
    worker_key, _ = read_key(key_directory / f"{WORKER}.key")
    return (*read_key(key_directory / f"{CLIENT}.key_secret"), worker_key)


class RemoteStage(Stage):
    """Keeps one frame in flight at a time, so that none becomes stale in a socket's buffer."""

    name = "remote"

    def __init__(
        self,
        settings: Settings,
        yuv: bool,
        live: bool,
        field: FieldOfView | None,
        crop: Box | None,
        view_key: str | None = None,
    ) -> None:
        """`field` is the field of view of the frames before `crop` was applied to them."""
        assert settings.remote
        self.address = parse_tcp_address(settings.remote)
        self.keys = read_client_keys(settings)
        self.view_key = view_key
        self.settings = {name: getattr(settings, name) for name in REMOTE_SETTINGS}
        self.field_of_view = {"field": field.model_dump(), "crop": crop} if field else None
        self.yuv = yuv
        self.live = live
        self.connection: Connection | None = None
        self.restored_state: StageState = {}
        """From a checkpoint. It is sent with the next frame."""
        self.last_warning = ""

    def process(self, frame: Frame) -> None:
        if frame.repeat:
            return
        start = time.perf_counter()
        header, parts = protocol.serialize_frame(frame, ["source"])
        state, state_parts = protocol.serialize_state(self.restored_state)
        request = protocol.Request(
            self.settings,
            self.yuv,
            header.fields,
            header.arrays,
            self.field_of_view,
            asdict(state) if self.restored_state else None,
            self.view_key or UNSET,
        )
        response, response_parts = self._send_request(request, [*parts, *state_parts])
        assert isinstance(response, protocol.FrameHeader)
        result = protocol.deserialize_frame(response, response_parts, frame.source)
        frame.scale = result.scale
        frame.nbi_applied = result.nbi_applied
        frame.tensors = result.tensors
        frame.trust = result.trust
        # The worker has another clock.
        for stage, remote_start, remote_end in result.telemetry.spans:
            end = start + remote_end - remote_start
            frame.telemetry.spans.append((stage, start, end))
            start = end
        self.restored_state = {}
        self.last_warning = ""

    def state_dict(self) -> StageState:
        """Fetch the recurrent state that the worker holds for this client."""
        if self.connection is None:
            return {STATE_KEY: self.restored_state}
        response, parts = self._send_request(protocol.StateRequest())
        assert isinstance(response, protocol.State)
        return {STATE_KEY: protocol.deserialize_state(response, parts)}

    def load_state_dict(self, saved: StageState) -> None:
        self.restored_state = saved.get(STATE_KEY, {})

    def close(self) -> None:
        if self.connection:
            self.connection.close()
            self.connection = None

    def _send_request(
        self, request: protocol.Message, parts: Sequence[Any] = ()
    ) -> tuple[protocol.Message, list[memoryview]]:
        self.connection = self.connection or Connection(self.address, self.keys)
        timeout = LIVE_CONNECT_TIMEOUT_SECONDS if self.live else FILE_CONNECT_TIMEOUT_SECONDS
        if not self.connection.wait_until_connected(timeout):
            self._drop_frame_or_raise(
                f"the worker at {self.address} does not answer, or has another key"
            )
        try:
            response, response_parts = self.connection.send_request(request, parts)
        except WorkerLost:
            self.close()
            self._drop_frame_or_raise(f"the worker at {self.address} was lost")
        if isinstance(response, protocol.ErrorResponse):
            raise InputError(f"the worker at {self.address} refused: {response.reason}")
        return response, response_parts

    def _drop_frame_or_raise(self, message: str) -> NoReturn:
        if not self.live:
            raise EndostreamError(message)
        if message != self.last_warning:
            self.last_warning = message
            log.warning("No picture: %s.", message)
        raise FrameDropped
