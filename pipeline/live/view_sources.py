"""Where a live viewer gets its views: from a branch in this process, or from the remote worker."""

from typing import Any, Protocol

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import apply_overrides
from pipeline.chain.view_branch import ViewBranch
from pipeline.config.view_choices import PictureChoices
from pipeline.messaging import protocol
from pipeline.remote.client import read_client_keys
from pipeline.remote.connection import Connection, WorkerLost
from pipeline.remote.keys import parse_tcp_address
from pipeline.web.frame_message import EncodedView
from stages.core.frame import Frame
from stages.core.view import View, ViewInfo
from stages.utils.errors import InputError

CONNECT_TIMEOUT_SECONDS = 0.5


class ViewSource(Protocol):
    """Computes views of the results of `retain_frame`. One thread at a time may use it."""

    def encode_view(self, frame: Frame, picture: PictureChoices) -> EncodedView | None:
        """Return the view with a JPEG image, or None if `frame` is no longer available."""

    def render_view(self, frame: Frame, picture: PictureChoices) -> View | None:
        """Return the lossless view, or None if `frame` is no longer available."""

    def close(self) -> None: ...


def create_view_source(plan: PipelinePlan, models: ModelStore) -> ViewSource:
    """Return the source for the frames of a run of `plan`."""
    return _RemoteViewSource(plan) if plan.settings.remote else _LocalViewSource(plan, models)


class _LocalViewSource:
    def __init__(self, plan: PipelinePlan, models: ModelStore) -> None:
        self._plan = plan
        self._models = models
        self._overrides: dict[str, Any] = {}
        self._branch = ViewBranch(plan, models)
        self._branch.warm_up()

    def encode_view(self, frame: Frame, picture: PictureChoices) -> EncodedView:
        return EncodedView.from_view(self.render_view(frame, picture), is_lossless=False)

    def render_view(self, frame: Frame, picture: PictureChoices) -> View:
        if frame.settings_overrides != self._overrides:  # Another scale has another calibration.
            plan = apply_overrides(self._plan, self._models, frame.settings_overrides)
            self._branch = ViewBranch(plan, self._models)
            self._overrides = frame.settings_overrides
        return self._branch.render_view(frame, picture)

    def close(self) -> None:
        pass


class _RemoteViewSource:
    """It has its own connection, so the run's frames never wait for a view to be transferred."""

    def __init__(self, plan: PipelinePlan) -> None:
        assert plan.settings.remote and plan.view_key
        self._address = parse_tcp_address(plan.settings.remote)
        self._keys = read_client_keys(plan.settings)
        self._view_key = plan.view_key
        self._connection: Connection | None = None

    def encode_view(self, frame: Frame, picture: PictureChoices) -> EncodedView | None:
        return self._request_view(frame, picture, is_lossless=False)

    def render_view(self, frame: Frame, picture: PictureChoices) -> View | None:
        encoded_view = self._request_view(frame, picture, is_lossless=True)
        return encoded_view.decode_view(frame) if encoded_view else None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _request_view(
        self, frame: Frame, picture: PictureChoices, is_lossless: bool
    ) -> EncodedView | None:
        self._connection = self._connection or Connection(self._address, self._keys)
        if not self._connection.wait_until_connected(CONNECT_TIMEOUT_SECONDS):
            return None
        request = protocol.ViewRequest(
            self._view_key, frame.index, picture.model_dump(), is_lossless
        )
        try:
            response, parts = self._connection.send_request(request)
        except WorkerLost:
            self.close()
            return None
        if isinstance(response, protocol.ErrorResponse):
            raise InputError(f"the worker at {self._address} refused: {response.reason}")
        assert isinstance(response, protocol.ViewResponse)
        if response.info is None:
            return None
        image, *ranks = parts
        info = ViewInfo.parse(response.info, "bad view from the worker")
        return EncodedView(info, bytes(image), b"".join(ranks))
