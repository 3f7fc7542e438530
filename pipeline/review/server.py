"""The review page's server."""

import os
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from aiohttp import web

from pipeline.chain.model_store import ModelStore
from pipeline.chain.resolver import resolve_recording_plan
from pipeline.config.modes import Mode, check_settings
from pipeline.config.settings import Settings
from pipeline.review.bookmark_routes import BookmarkRoutes
from pipeline.review.bookmarks import Bookmarks
from pipeline.review.export_routes import ExportRoutes
from pipeline.review.frames import FrameRoutes
from pipeline.review.imported_scores import ImportedScores
from pipeline.review.prefetcher import FramePrefetcher
from pipeline.review.study import Study
from pipeline.review.study_routes import StudyRoutes
from pipeline.review.timeline import Timeline
from pipeline.web.app import Site
from stages.media.readers.factory import open_recording
from stages.utils.errors import InputError

# These lie below the ports that systems assign, and above those that browsers block.
DEFAULT_PORTS = range(20_000, 32_000)


class Review:
    """Serves the review page for one recording until it is closed."""

    def __init__(
        self,
        path: Path,
        settings: Settings,
        bookmarks: Path | None = None,
        *,
        score_paths: Sequence[Path] = (),
        cache_directory: Path | None = None,
    ) -> None:
        """Open the recording at `path`, and start serving.

        Args:
            bookmarks: The file that stores them, instead of one in the user's data directory.
            score_paths: CSV files of per-frame scores, which become bands.
            cache_directory: Where to keep the bands between openings, if anywhere.
        """
        check_settings(settings, Mode.REVIEW)
        recording = open_recording(path, interlace=settings.deinterlace, pattern=settings.pattern)
        self.bookmarks = Bookmarks(recording.files, bookmarks, recording.list_frame_files())
        models = ModelStore()
        software_settings = settings.model_copy(update={"decoder": "software"})
        plan = resolve_recording_plan(software_settings, models, recording)
        self.study = study = Study(recording, plan)
        imported_scores = ImportedScores(study, score_paths)
        with ExitStack() as stack:
            prefetcher = FramePrefetcher(recording, plan, models, study.frame_count)
            self.prefetcher = stack.enter_context(closing(prefetcher))
            prefetcher.check_first_frame()
            frames = stack.enter_context(closing(FrameRoutes(prefetcher)))
            timeline = Timeline(study, models, prefetcher, imported_scores, cache_directory)
            self.timeline = stack.enter_context(closing(timeline))
            study_routes = StudyRoutes(study, timeline, self.bookmarks, frames)
            stack.callback(study_routes.close)
            routes = [
                *frames.routes,
                *study_routes.routes,
                *BookmarkRoutes(study, self.bookmarks, frames).routes,
                *ExportRoutes(study, timeline, self.bookmarks, frames).routes,
            ]
            site = _create_site(path, settings.view_at, routes)
            self.site = stack.enter_context(closing(site))
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()


def _create_site(path: Path, address: str | None, routes: list[web.RouteDef]) -> Site:
    """Serve at `address`, or else at the port that `path` always gets, if that is free.

    A browser's storage belongs to a port, and holds unsaved notes and the last frame shown.
    """
    if address is None:
        port = DEFAULT_PORTS[zlib.crc32(os.fsencode(path.resolve())) % len(DEFAULT_PORTS)]
        with suppress(InputError):
            return Site("review", str(port), routes)
    return Site("review", address or "0", routes)
