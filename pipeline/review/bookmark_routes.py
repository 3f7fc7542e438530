"""The routes that list and edit bookmarks."""

import asyncio
from contextlib import suppress
from typing import Any

from aiohttp import web

from pipeline.review.bookmark import Bookmark, BookmarkEdit
from pipeline.review.bookmarks import Bookmarks
from pipeline.review.frames import FrameRoutes
from pipeline.review.landmarks import compute_transits
from pipeline.review.study import Study
from pipeline.web.app import translate_errors
from stages.utils.errors import InputError
from stages.utils.parsing import parse_json_object


class BookmarkRoutes:
    """Every response holds all the bookmarks, unless the query's `known` is their revision."""

    def __init__(self, study: Study, bookmarks: Bookmarks, frames: FrameRoutes) -> None:
        self._study = study
        self._bookmarks = bookmarks
        self._frames = frames
        self.routes = [
            web.get("/bookmarks", translate_errors(self._list_bookmarks)),
            web.patch(r"/bookmarks/{frame:\d{1,9}}", translate_errors(self._edit_bookmark)),
            web.delete(r"/bookmarks/{frame:\d{1,9}}", translate_errors(self._remove_bookmark)),
        ]

    async def _list_bookmarks(self, request: web.Request) -> web.Response:
        self._check_study(request)
        known_revision = request.query.get("known")
        return web.json_response(await asyncio.to_thread(self._describe_bookmarks, known_revision))

    async def _edit_bookmark(self, request: web.Request) -> web.Response:
        self._check_study(request)
        index = self._frames.parse_frame_index(request)
        values = parse_json_object(await request.read(), "the request")
        edit = BookmarkEdit.parse(values, "bad bookmark")
        choices = self._frames.parse_choices(request)
        initial = (await asyncio.to_thread(self._bookmarks.load_bookmarks)).by_frame.get(index)
        if initial is None:
            processed = None
            with suppress(Exception):  # A note must be saved even if its frame fails.
                processed = await self._frames.render_frame(index, choices)
            initial = Bookmark(frame=index).with_measurements(processed, choices)
        await asyncio.to_thread(self._bookmarks.edit_bookmark, initial, edit)
        return await self._list_bookmarks(request)

    async def _remove_bookmark(self, request: web.Request) -> web.Response:
        self._check_study(request)
        index = self._frames.parse_frame_index(request)
        revision = request.query.get("revision", "")
        await asyncio.to_thread(self._bookmarks.remove_bookmark, index, revision)
        return await self._list_bookmarks(request)

    def _check_study(self, request: web.Request) -> None:
        """Reject a page that was loaded for other content, whose indices mean other frames."""
        content_key = self._bookmarks.content_key
        if request.query.get("study", content_key) != content_key:
            raise InputError("this page is for another study; reload it")

    def _describe_bookmarks(self, known_revision: str | None) -> dict[str, Any]:
        revision = self._bookmarks.compute_revision()
        if revision == known_revision:
            return {"revision": revision}
        by_frame, orphans = self._bookmarks.load_bookmarks()
        transits = compute_transits(self._study, by_frame.values())
        return {
            "revision": revision,
            "bookmarks": [
                bookmark.model_dump(exclude={"file"}) | {"revision": bookmark.revision}
                for bookmark in by_frame.values()
            ],
            "orphans": [bookmark.model_dump() for bookmark in orphans],
            "transits": [transit._asdict() for transit in transits],
        }
