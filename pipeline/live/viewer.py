"""The viewer's server. A page requests each frame, so a slow one builds no backlog."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web

from pipeline.chain.view_branch import retain_frame
from pipeline.config.view_choices import PictureChoices, ViewChoices
from pipeline.live.monitor import Monitor
from pipeline.live.sinks import AsyncSink
from pipeline.live.view_sources import ViewSource
from pipeline.web.app import Site, create_session_route
from pipeline.web.frame_message import FramePayload, encode_message
from pipeline.web.snapshots import SnapshotKind, encode_snapshot
from stages.core.frame import Frame
from stages.draw.renderer import Renderer
from stages.utils.config import Config
from stages.utils.errors import InputError, describe_error
from stages.utils.parsing import parse_json_object

RESPONSE_TIMEOUT_SECONDS = 0.2  # Without a new frame by then, only the header is sent.
MAX_CLIENTS = 16
SHOWN_FRAME_COUNT = 2  # A page shows the last frame that it was sent, or the one before.
MAX_CACHED_PAYLOADS = 4


class _Snapshot(Config):
    index: int
    kind: SnapshotKind


class _PageRequest(Config):
    """A request for the next frame, or for a `snapshot` of a frame that the page was sent."""

    choices: ViewChoices
    snapshot: _Snapshot | None = None


@dataclass(eq=False)
class _Client:
    socket: web.WebSocketResponse
    frames: deque[Frame] = field(default_factory=lambda: deque(maxlen=SHOWN_FRAME_COUNT))
    """The frames that it was sent last."""
    picture: PictureChoices | None = None
    """The choices for which it was sent the last frame."""

    def has_view(self, frame: Frame, picture: PictureChoices) -> bool:
        return bool(self.frames) and self.frames[-1] is frame and self.picture == picture


class Viewer:
    """Serves views of the latest frame to WebSocket clients, each for its own choices.

    Args:
        sinks: The run's outputs, which the page lists.
        renderer: The run's, whose input tags and options apply to snapshots too.
    """

    def __init__(
        self,
        address: str,
        initial_choices: ViewChoices,
        view_source: ViewSource,
        monitor: Monitor,
        sinks: Sequence[AsyncSink[Any]],
        renderer: Renderer,
    ) -> None:
        self._view_source = view_source
        self._monitor = monitor
        self._sinks = sinks
        self._renderer = renderer
        self._latest_frame: Frame | None = None
        self._payloads: dict[tuple[int, PictureChoices], FramePayload] = {}
        self._clients: set[_Client] = set()
        self._frame_event = asyncio.Event()
        self._view_executor = ThreadPoolExecutor(1, "viewer")
        routes = [create_session_route(initial_choices), web.get("/stream", self._handle_stream)]
        self.site = Site("live", address, routes, [self._close_clients])

    def publish_frame(self, frame: Frame) -> None:
        """Make `frame`, which has passed the draw stage, the latest. No view is computed here."""
        self._latest_frame = retain_frame(frame, self._latest_frame)
        if self._clients:
            self.site.server.loop.call_soon_threadsafe(self._notify_clients)

    def close(self) -> None:
        self.site.close()
        self._view_executor.shutdown(cancel_futures=True)
        self._view_source.close()

    def _notify_clients(self) -> None:
        self._frame_event.set()
        self._frame_event = asyncio.Event()

    async def _handle_stream(self, request: web.Request) -> web.WebSocketResponse:
        if len(self._clients) >= MAX_CLIENTS:
            raise web.HTTPServiceUnavailable(text="too many pages")
        client = _Client(web.WebSocketResponse(compress=False, max_msg_size=1024, heartbeat=10))
        await client.socket.prepare(request)
        self._clients.add(client)
        snapshot_task: asyncio.Task[None] | None = None
        try:
            with suppress(ConnectionError):
                async for message in client.socket:
                    if message.type != WSMsgType.TEXT:
                        break
                    try:
                        values = parse_json_object(message.data, "the request")
                        page_request = _PageRequest.parse(values, "bad request")
                    except InputError as error:
                        await client.socket.send_bytes(encode_message({"refused": str(error)}))
                        continue
                    if page_request.snapshot is None:
                        await self._send_frame(client, page_request.choices.picture)
                        continue
                    frames = list(client.frames)
                    if snapshot_task:  # Snapshots are answered in order.
                        await snapshot_task
                    # Frames continue while the PNG is encoded.
                    snapshot_task = asyncio.create_task(
                        self._send_snapshot(
                            client, frames, page_request.snapshot, page_request.choices
                        )
                    )
        finally:
            self._clients.discard(client)
            if snapshot_task:
                snapshot_task.cancel()
        return client.socket

    async def _send_frame(self, client: _Client, picture: PictureChoices) -> None:
        """Send the header, and the latest frame's view unless `client` has it."""
        request_seconds = time.perf_counter()
        if not self._latest_frame or client.has_view(self._latest_frame, picture):
            await self._wait_for_frame()
        frame = self._latest_frame
        payload = None
        header: dict[str, Any] = {}
        if frame and not client.has_view(frame, picture):
            try:
                payload = await self._call_in_view_thread(self._encode_payload, frame, picture)
            except Exception as error:  # A page's choices must not end the run.
                header["refused"] = describe_error(error)
            if not payload:
                await self._wait_for_frame()
        header["health"] = asdict(self._monitor.get_health())
        header["outputs"] = [sink.get_state() for sink in self._sinks]
        if not (frame and payload):
            await client.socket.send_bytes(encode_message(header))
            return
        if frame not in client.frames:
            client.frames.append(frame)
        client.picture = picture
        # This is relative to the request, so the page can convert it to its own clock.
        header["arrived_ms"] = (frame.arrival_seconds - request_seconds) * 1000
        await client.socket.send_bytes(payload.encode_message(**header))

    async def _wait_for_frame(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._frame_event.wait(), RESPONSE_TIMEOUT_SECONDS)

    async def _call_in_view_thread[T](
        self, function: Callable[[Frame, PictureChoices], T], frame: Frame, picture: PictureChoices
    ) -> T:
        return await asyncio.wrap_future(self._view_executor.submit(function, frame, picture))

    def _encode_payload(self, frame: Frame, picture: PictureChoices) -> FramePayload | None:
        """Return the payload, which pages with equal choices share."""
        key = (frame.index, picture)
        if key not in self._payloads:
            if not (view := self._view_source.encode_view(frame, picture)):
                return None
            if len(self._payloads) == MAX_CACHED_PAYLOADS:
                del self._payloads[next(iter(self._payloads))]
            payload = FramePayload.from_source(frame, self._renderer.input_tags)
            self._payloads[key] = payload.with_view(view, picture)
        return self._payloads[key]

    async def _send_snapshot(
        self, client: _Client, frames: list[Frame], snapshot: _Snapshot, choices: ViewChoices
    ) -> None:
        try:
            file = await self._create_snapshot(frames, snapshot, choices)
            message = encode_message({"snapshot": snapshot.index}, [file])
        except Exception as error:  # A page's choices must not end the run.
            message = encode_message({"snapshot": snapshot.index, "refused": describe_error(error)})
        with suppress(ConnectionError):
            await client.socket.send_bytes(message)

    async def _create_snapshot(
        self, frames: list[Frame], snapshot: _Snapshot, choices: ViewChoices
    ) -> bytes:
        frame = next((frame for frame in frames if frame.index == snapshot.index), None)
        view = None
        if frame:
            render_view = self._view_source.render_view
            view = await self._call_in_view_thread(render_view, frame, choices.picture)
        if not (frame and view):
            raise InputError(f"frame {snapshot.index} is no longer available")
        return await asyncio.to_thread(
            encode_snapshot, snapshot.kind, frame, view, choices, self._renderer
        )

    async def _close_clients(self, _: web.Application) -> None:
        for client in list(self._clients):
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    client.socket.close(code=WSCloseCode.GOING_AWAY), RESPONSE_TIMEOUT_SECONDS
                )
