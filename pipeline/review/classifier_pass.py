"""The scores of a user's classifier for every frame."""

from functools import partial

import numpy as np

from pipeline.config.view_choices import ViewChoices
from pipeline.review.bands import Band
from pipeline.review.frame_pass import FrameAnalyzer, FramePass, PassSpec
from pipeline.review.pass_cache import PassCache
from pipeline.review.study import Study
from stages.backends.devices import set_thread_count
from stages.classify.network import Classifier

PREVIEW_FRAME_COUNT = 200


class ClassifierPass(FramePass):
    """The source of one band for each class. Frame requests never wait for it."""

    def __init__(self, study: Study, classifier: Classifier, cache: PassCache | None) -> None:
        self._classes = classifier.config.classes

        def create_analyzer() -> FrameAnalyzer:
            set_thread_count(1)
            return lambda frame: classifier.compute_scores(frame.source)

        preview_indices = np.linspace(0, study.frame_count - 1, PREVIEW_FRAME_COUNT, dtype=int)
        spec = PassSpec(
            name=f"classifier {classifier.compute_fingerprint()}",
            column_count=len(self._classes),
            create_analyzer=create_analyzer,
            preview_indices=preview_indices.tolist(),
        )
        super().__init__(study, spec, cache)

    def list_bands(self, choices: ViewChoices) -> list[Band]:
        progress = self.progress
        return [
            Band(
                key=f"class-{index}",
                label=name,
                description=f"The probability that your classifier gives the class {name}.",
                get_values=partial(np.take, self.values, index, 1),
                limits=(0, 1),
                progress=progress,
                revision=str(self.revision),
                error=self.error,
            )
            for index, name in enumerate(self._classes)
        ]
