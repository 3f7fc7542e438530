"""The routes that describe a study: its facts, bands and thumbnails."""

import asyncio
import re
from typing import Any

from aiohttp import web

from pipeline.offline.input_hash import hash_json
from pipeline.review.bookmark import MAX_NOTE_LENGTH, MAX_SHAPE_COUNT
from pipeline.review.bookmarks import Bookmarks
from pipeline.review.frames import FrameRoutes
from pipeline.review.landmarks import LANDMARK_LABELS
from pipeline.review.study import Study
from pipeline.review.thumbnails import ThumbnailReader
from pipeline.review.timeline import Timeline
from pipeline.web.app import translate_errors
from stages.utils.errors import InputError

MAX_THUMBNAIL_COUNT = 64


class StudyRoutes:
    def __init__(
        self, study: Study, timeline: Timeline, bookmarks: Bookmarks, frames: FrameRoutes
    ) -> None:
        self._study = study
        self._timeline = timeline
        self._frames = frames
        # Scattered requests have their own decoder, so that playback never has to seek back.
        self._readers = {access: ThumbnailReader(study) for access in ("sequential", "random")}
        self._facts: dict[str, Any] = {
            "name": study.name,
            "id": bookmarks.key,
            "content_key": bookmarks.content_key,
            "count": study.frame_count,
            "frame_rate": study.frame_rate,
            "clock": study.clock_description,
            "crop": study.crop_fractions,
            "file_names": study.file_names,
            "landmark_labels": LANDMARK_LABELS,
            "max_note_length": MAX_NOTE_LENGTH,
            "max_shape_count": MAX_SHAPE_COUNT,
        }
        self._revision = hash_json(self._facts | {"id": None})
        self.routes = [
            web.get("/study", translate_errors(self._get_study)),
            web.get("/bands", translate_errors(self._list_bands)),
            web.get("/bands/{key}", translate_errors(self._get_band_values)),
            web.get(
                "/thumbnails/{access:sequential|random}", translate_errors(self._get_thumbnails)
            ),
        ]

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    async def _get_study(self, _: web.Request) -> web.Response:
        return web.json_response(self._facts | {"revision": self._revision})

    async def _list_bands(self, request: web.Request) -> web.Response:
        """Return the bands without their values. `study` tells a page that it must reload."""
        bands = self._timeline.list_bands(self._frames.parse_choices(request))
        descriptions = [band.build_description() for band in bands]
        return web.json_response({"study": self._revision, "bands": descriptions})

    async def _get_band_values(self, request: web.Request) -> web.Response:
        """Return one little-endian float32 for each frame."""
        key = request.match_info["key"]
        for band in self._timeline.list_bands(self._frames.parse_choices(request)):
            if band.key == key:
                return web.Response(body=band.get_values().astype("<f4").tobytes())
        raise InputError(f"there is no band {key!r:.40}")

    async def _get_thumbnails(self, request: web.Request) -> web.Response:
        """Return the JPEGs of the query's `frames`, concatenated, and their lengths in a header."""
        text = request.query.get("frames", "")
        pattern = rf"[0-9]{{1,9}}(,[0-9]{{1,9}}){{0,{MAX_THUMBNAIL_COUNT - 1}}}"
        indices = list(map(int, text.split(","))) if re.fullmatch(pattern, text) else []
        if not indices or max(indices) >= self._study.frame_count:
            raise InputError(
                f"frames = {text!r:.40}: should be up to {MAX_THUMBNAIL_COUNT} numbers from 0 to "
                f"{self._study.frame_count - 1}"
            )
        reader = self._readers[request.match_info["access"]]
        images = await asyncio.wrap_future(reader.request_images(indices))
        lengths = ",".join(str(len(image)) for image in images)
        return web.Response(body=b"".join(images), headers={"Image-Lengths": lengths})
