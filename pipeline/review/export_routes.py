"""The routes that export tables, stills and the report, for the choices of the page that asks."""

import asyncio
import tempfile
from collections.abc import Callable
from functools import partial
from zipfile import ZipFile

from aiohttp import web

from pipeline.config.view_choices import ViewChoices
from pipeline.review.bookmarks import BookmarkList, Bookmarks
from pipeline.review.exports import add_stills, encode_bookmark_table, encode_frame_table
from pipeline.review.frames import FrameRoutes
from pipeline.review.report import Pictures, render_report
from pipeline.review.study import Study
from pipeline.review.timeline import Timeline
from pipeline.web.app import translate_errors
from stages.core.rendered_frame import RenderedFrame


class ExportRoutes:
    def __init__(
        self, study: Study, timeline: Timeline, bookmarks: Bookmarks, frames: FrameRoutes
    ) -> None:
        self._study = study
        self._timeline = timeline
        self._bookmarks = bookmarks
        self._frames = frames
        self.routes = [
            web.get("/exports/bookmarks", translate_errors(self._export_bookmark_table)),
            web.get("/exports/frames", translate_errors(self._export_frame_table)),
            web.get("/exports/stills", translate_errors(self._export_stills)),
            web.get("/exports/report", translate_errors(self._export_report)),
        ]

    async def _export_bookmark_table(self, _: web.Request) -> web.Response:
        bookmarks = await asyncio.to_thread(self._bookmarks.load_bookmarks)
        table = encode_bookmark_table(self._study, bookmarks)
        return web.Response(body=table, content_type="text/csv")

    async def _export_frame_table(self, request: web.Request) -> web.Response:
        bands = self._timeline.list_bands(self._frames.parse_choices(request))
        table = await asyncio.to_thread(encode_frame_table, self._study, bands)
        return web.Response(body=table, content_type="text/csv")

    async def _export_stills(self, request: web.Request) -> web.Response:
        choices = self._frames.parse_choices(request)
        file = tempfile.TemporaryFile()  # noqa: SIM115  The response closes it.
        with ZipFile(file, "w") as archive:
            bookmarks = await self._render_bookmarks(choices, partial(add_stills, archive))
            archive.writestr("bookmarks.csv", encode_bookmark_table(self._study, bookmarks))
        file.seek(0)
        return web.Response(body=file, content_type="application/zip")

    async def _export_report(self, request: web.Request) -> web.Response:
        choices = self._frames.parse_choices(request)
        pictures: dict[int, Pictures] = {}

        def add_pictures(frame: RenderedFrame) -> None:
            pictures[frame.index] = Pictures.from_frame(frame)

        bookmarks = await self._render_bookmarks(choices, add_pictures)
        plan = self._study.plan
        settings = plan.settings.model_copy(update=choices.model_dump())
        report = await asyncio.to_thread(
            render_report,
            self._study,
            plan.model_copy(update={"settings": settings}),
            bookmarks,
            pictures,
            self._timeline.list_bands(choices),
        )
        return web.Response(body=report, content_type="text/html", charset="utf-8")

    async def _render_bookmarks(
        self, choices: ViewChoices, on_frame: Callable[[RenderedFrame], None]
    ) -> BookmarkList:
        """Pass each bookmarked frame to `on_frame`, and return bookmarks that describe those."""
        bookmarks = await asyncio.to_thread(self._bookmarks.load_bookmarks)
        for index, bookmark in bookmarks.by_frame.items():
            processed = await self._frames.render_frame(index, choices)
            bookmarks.by_frame[index] = bookmark.with_measurements(processed, choices)
            if processed:
                await asyncio.to_thread(on_frame, processed)
        return bookmarks
