"""All the sources of a study's bands, and the order in which they get the CPU."""

import threading
from pathlib import Path

from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import load_classifier
from pipeline.config.view_choices import ViewChoices
from pipeline.review.bands import Band, BandSource
from pipeline.review.classifier_pass import ClassifierPass
from pipeline.review.first_pass import FirstPass
from pipeline.review.imported_scores import ImportedScores
from pipeline.review.masked_band import MaskedBand
from pipeline.review.pass_cache import PassCache
from pipeline.review.prefetcher import FramePrefetcher
from pipeline.review.study import Study


class Timeline:
    """Runs the first pass, and then the other sources."""

    def __init__(
        self,
        study: Study,
        models: ModelStore,
        prefetcher: FramePrefetcher,
        imported_scores: ImportedScores,
        cache_directory: Path | None,
    ) -> None:
        """Load any cached results. Without `cache_directory`, none are read or written."""
        plan = study.plan
        cache = None
        if cache_directory:
            settings = plan.settings.model_dump(include={"blank", "deinterlace"})
            cache = PassCache(cache_directory, study.recording.files, [settings, plan.crop])
        self.first_pass = FirstPass(study, cache)
        # A new source of per-frame scores needs only an entry here.
        self._later_sources: list[BandSource] = [MaskedBand(prefetcher), imported_scores]
        if classifier := load_classifier(plan, models):
            self._later_sources.append(ClassifierPass(study, classifier, cache))
        self._is_closed = False
        self._thread = threading.Thread(target=self._start_sources, name="timeline", daemon=True)
        self.first_pass.start()
        self._thread.start()

    def list_bands(self, choices: ViewChoices) -> list[Band]:
        sources: list[BandSource] = [self.first_pass, *self._later_sources]
        return [band for source in sources for band in source.list_bands(choices)]

    def close(self) -> None:
        self._is_closed = True
        self.first_pass.close()
        self._thread.join()
        for source in self._later_sources:
            source.close()

    def _start_sources(self) -> None:
        self.first_pass.finished.wait()
        for source in self._later_sources:
            if not self._is_closed:
                source.start()
