"""The review server's routes for frames and snapshots."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from typing import get_args

from aiohttp import web

from pipeline.chain.builder import build_stages
from pipeline.config.view_choices import ViewChoices
from pipeline.review.prefetcher import FramePrefetcher
from pipeline.web.app import create_session_route, translate_errors
from pipeline.web.frame_message import FramePayload, encode_message
from pipeline.web.snapshots import SnapshotKind, encode_snapshot, render_choices
from stages.core.rendered_frame import RenderedFrame
from stages.utils.errors import InputError

DISCONNECT_POLL_SECONDS = 0.02
SNAPSHOT_KINDS: dict[str, SnapshotKind] = {kind: kind for kind in get_args(SnapshotKind)}


class FrameRoutes:
    """Serves the frames of `prefetcher`, each for the choices in the request's query."""

    def __init__(self, prefetcher: FramePrefetcher) -> None:
        plan = prefetcher.plan
        self._prefetcher = prefetcher
        self._initial_choices = ViewChoices.from_settings(plan.settings)
        self._renderer = plan.create_renderer()
        self._preprocess_stage = build_stages(plan, prefetcher.models, ["decode"])[0]
        # Sources have their own thread, so that they never wait for a network.
        self._source_executor = ThreadPoolExecutor(1, "sources")
        self.routes = [
            create_session_route(self._initial_choices),
            web.get(r"/frames/{frame:\d{1,9}}", translate_errors(self._get_frame)),
            web.get(r"/snapshots/{frame:\d{1,9}}", translate_errors(self._get_snapshot)),
        ]

    def close(self) -> None:
        self._source_executor.shutdown(cancel_futures=True)

    def parse_choices(self, request: web.Request) -> ViewChoices:
        """Return the choices in the query of `request`. A missing one has the command's value."""
        initial_values = self._initial_choices.model_dump()
        values = {name: request.query.get(name, value) for name, value in initial_values.items()}
        return ViewChoices.parse(values, "bad choice")

    def parse_frame_index(self, request: web.Request) -> int:
        """Return the route's variable `frame`, or raise InputError if the recording lacks it."""
        frame_count = self._prefetcher.count
        if (index := int(request.match_info["frame"])) >= frame_count:
            raise InputError(f"there is no frame {index}; the last is {frame_count - 1}")
        return index

    async def render_frame(self, index: int, choices: ViewChoices) -> RenderedFrame | None:
        """Return frame `index` losslessly, as a run with `choices` would, or None if it fails."""
        try:
            result = await asyncio.wrap_future(
                self._prefetcher.request_view(index, choices.picture)
            )
        except InputError:
            if self._prefetcher.has_frame(index):  # The error is in `choices`.
                raise
            return None
        if result is None:
            return None
        frame, view = result
        return await asyncio.to_thread(render_choices, frame, view, choices, self._renderer)

    async def _get_frame(self, request: web.Request) -> web.Response:
        """With `source_first` in the query, a frame that is not yet processed has no view."""
        index = self.parse_frame_index(request)
        picture = self.parse_choices(request).picture
        if "source_first" in request.query and not self._prefetcher.has_frame(index):
            future = self._source_executor.submit(self._encode_source, index)
        else:
            future = self._prefetcher.seek_frame(index, picture)
        return web.Response(body=await _wait_while_connected(request, future))

    async def _get_snapshot(self, request: web.Request) -> web.Response:
        index = self.parse_frame_index(request)
        choices = self.parse_choices(request)
        kind_name = request.query.get("kind", "processed")
        if not (kind := SNAPSHOT_KINDS.get(kind_name)):
            raise InputError(f"kind = {kind_name!r:.40}: should be one of {list(SNAPSHOT_KINDS)}")
        result = await asyncio.wrap_future(self._prefetcher.request_view(index, choices.picture))
        if result is None:
            raise InputError(f"frame {index} is damaged")
        frame, view = result
        file = await asyncio.to_thread(encode_snapshot, kind, frame, view, choices, self._renderer)
        content_type = "application/octet-stream" if kind == "layers" else "image/png"
        return web.Response(body=file, content_type=content_type)

    def _encode_source(self, index: int) -> bytes:
        if not (frame := self._prefetcher.peek_source(index)):
            return encode_message({"damaged": index})
        self._preprocess_stage.process(frame)
        return FramePayload.from_source(frame, self._renderer.input_tags).encode_message()


async def _wait_while_connected(request: web.Request, future: Future[bytes]) -> bytes:
    """Return the result of `future`. Cancel it if the page aborts `request` for another jump."""
    task = asyncio.wrap_future(future)
    while not task.done():
        await asyncio.wait([task], timeout=DISCONNECT_POLL_SECONDS)
        if request.transport is None and future.cancel():
            return b""
    return task.result()
