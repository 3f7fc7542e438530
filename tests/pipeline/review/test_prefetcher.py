from contextlib import closing

import numpy as np
from support import generate_frames, save_images

from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import create_plan
from pipeline.config.settings import load_settings
from pipeline.config.view_choices import PictureChoices
from pipeline.review.prefetcher import FramePrefetcher
from stages.media.readers.factory import open_recording

IMAGES = generate_frames(40, 32, 32, noise=4)
JUMP_INDEX = 30


def test_jump_gives_the_same_picture_after_its_source_and_decodes_it_once(tmp_path, monkeypatch):
    recording = open_recording(save_images(tmp_path / "study", IMAGES))
    models = ModelStore()
    plan = create_plan(load_settings(), models, reuse_repeats=True)
    picture = PictureChoices.from_settings(plan.settings)
    read_frames = recording.read_frames
    seek_indices = []

    def record_seek(first, **options):
        seek_indices.append(first)
        return read_frames(first, **options)

    def jump_to_frame(is_source_first):
        seek_indices.clear()
        with closing(FramePrefetcher(recording, plan, models, len(IMAGES))) as prefetcher:
            prefetcher.set_timeline_enabled(False)
            if is_source_first:
                assert np.array_equal(prefetcher.peek_source(JUMP_INDEX).source, IMAGES[JUMP_INDEX])
            return prefetcher.seek_frame(JUMP_INDEX, picture).result()

    monkeypatch.setattr(recording, "read_frames", record_seek)
    expected = jump_to_frame(is_source_first=False)
    assert jump_to_frame(is_source_first=True) == expected
    assert seek_indices.count(JUMP_INDEX - 3) == 1
