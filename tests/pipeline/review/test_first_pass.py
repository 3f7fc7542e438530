import os
import stat
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import generate_frames, make_video, save_images, wait_until

from pipeline.chain.plan import PipelinePlan
from pipeline.config.settings import load_settings
from pipeline.review import frame_pass
from pipeline.review.first_pass import Column, FirstPass
from pipeline.review.frame_pass import FramePass, PassSpec
from pipeline.review.pass_cache import PassCache
from pipeline.review.study import Study
from stages.media.readers.factory import open_recording, read_frames
from stages.media.redness import compute_redness

pytestmark = pytest.mark.usefixtures("in_scratch")
CACHE_DIRECTORY = Path("cache")


def open_study(path, **settings):
    return Study(open_recording(Path(path)), PipelinePlan(settings=load_settings(**settings)))


def create_cache(study, settings=None):
    return PassCache(CACHE_DIRECTORY, study.recording.files, settings)


def run_pass(unstarted_pass):
    with closing(unstarted_pass):
        unstarted_pass.start()
        wait_until(unstarted_pass.finished.is_set)
    return unstarted_pass


def test_every_frame_is_measured_across_ranges_and_a_compressed_lesion_is_shown(monkeypatch):
    monkeypatch.setattr(frame_pass, "RANGE_FRAMES", 10)
    images = np.repeat(generate_frames(1, 64, 64), 30, axis=0)
    images[14][20:28, 20:28] = (140, 20, 20)
    options = {"g": "10", "sc_threshold": "0", "qp": "12"}
    study = open_study(make_video(Path("a.mp4"), images, options=options))

    values = run_pass(FirstPass(study)).values

    sources = [frame.source for frame in read_frames(Path("a.mp4"))]
    assert values[:, Column.REDNESS] == pytest.approx(list(map(compute_redness, sources)), abs=0.02)
    assert values[:, Column.SECONDS] == pytest.approx(np.arange(30) / 25)
    assert np.flatnonzero(values[:, Column.SIMILAR] == 0).tolist() == [0, 11, 14, 15]
    assert np.flatnonzero(np.isnan(values[:, Column.CHANGE])).tolist() == [0]
    assert np.flatnonzero(values[:, Column.CHANGE] > 0.5).tolist() == [14, 15]
    color = list(int(values[0, Column.COLOR]).to_bytes(3))
    assert color == pytest.approx(sources[0].mean((0, 1)), abs=3)


def test_blanked_text_has_no_effect_and_a_damaged_frame_is_marked():
    images = np.full((3, 16, 16, 3), 100, np.uint8)
    images[2, :4, :8] = (255, 0, 0)
    (save_images(Path("in"), images) / "1.png").write_bytes(b"")
    bands = run_pass(FirstPass(open_study("in", blank="0,0,8,4"))).list_bands(None)
    values = {band.key: band.get_values() for band in bands}
    np.testing.assert_array_equal(values["redness"], [0, np.nan, 0])
    np.testing.assert_array_equal(values["similar"], [0, np.nan, 1])
    assert values["color"][1] == -1


def test_cache_is_private_holds_no_names_and_is_dropped_when_the_input_changes():
    names = ["Jane Doe 1.bmp", "Jane Doe 2.bmp"]
    save_images(Path("in"), generate_frames(2), names)
    study = open_study("in")
    expected = run_pass(FirstPass(study, create_cache(study))).values

    (entry,) = CACHE_DIRECTORY.iterdir()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (CACHE_DIRECTORY, entry)]
    assert modes == [0o700, 0o600]
    assert b"Jane" not in entry.read_bytes() + bytes(entry) and entry.stat().st_size < 1000
    cached = FirstPass(study, create_cache(study))
    assert cached.progress == 1
    np.testing.assert_array_equal(cached.values, expected)
    assert FirstPass(study, create_cache(study, "another crop")).progress == 0

    file = Path("in", names[1])
    before = file.stat()

    def replace_with_same_size_and_time():
        save_images(Path("in"), generate_frames(1, seed=3), names[1:])
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        return file.stat().st_ctime_ns != before.st_ctime_ns

    wait_until(replace_with_same_size_and_time)
    assert FirstPass(study, create_cache(study)).progress == 0


@pytest.mark.parametrize("length", [0, 100, -30])
def test_truncated_cache_entry_is_ignored(length):
    study = open_study(save_images(Path("in"), generate_frames(2)))
    run_pass(FirstPass(study, create_cache(study)))
    (entry,) = CACHE_DIRECTORY.iterdir()
    entry.write_bytes(entry.read_bytes()[:length])
    assert FirstPass(study, create_cache(study)).progress == 0


def test_interrupted_pass_continues_at_the_next_opening(monkeypatch):
    monkeypatch.setattr(frame_pass, "RANGE_FRAMES", 2)
    study = open_study(save_images(Path("in"), generate_frames(6)))
    analyzed_indices = []

    def analyze_frame(frame):
        analyzed_indices.append(frame.index)
        if analyzed_indices == [0, 1, 2]:
            threading.Thread(target=interrupted.close).start()
            wait_until(lambda: interrupted._is_closed)
        return [frame.index]

    spec = PassSpec(name="test", column_count=1, create_analyzer=lambda: analyze_frame)
    interrupted = FramePass(study, spec, create_cache(study))
    run_pass(interrupted)
    resumed = run_pass(FramePass(study, spec, create_cache(study)))
    assert analyzed_indices == [0, 1, 2, 2, 3, 4, 5]
    assert resumed.values[:, 0].tolist() == list(range(6))
