import pytest
from support import generate_frames

from pipeline.runtime import pacing
from pipeline.runtime.pacing import Pace, pace_frames
from stages.core.frame import Frame


class Clock:
    now = 100.0

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def run_paced(monkeypatch):
    """Return a function that lists each frame's index, arrival and start, for a per-frame cost."""
    clock = Clock()
    (image,) = generate_frames(1, 4, 4)
    monkeypatch.setattr(pacing, "time", clock)

    def run_paced(cost, **pace):
        rows = []
        frames = (Frame(index, 0, image) for index in range(40))
        for frame in pace_frames(
            frames,
            Pace(**{"warm_up": 2, "frames": 8, "seconds": 60} | pace),
            lambda: clock.sleep(7),
        ):
            rows.append((frame.index, frame.arrival_seconds, clock.now))
            clock.sleep(cost(frame.index))
        start = rows[2][2]
        return [
            (index, arrival_time - start, processing_time - start)
            for index, arrival_time, processing_time in rows[2:]
        ]

    return run_paced


def test_slow_warm_up_does_not_delay_scheduled_frames(run_paced):
    rows = run_paced(lambda index: 50 if index < 2 else 0.125, fps=4)
    assert rows == [(2 + n, n / 4, n / 4) for n in range(8)]


def test_stall_delays_next_frame_and_drops_expired_frames(run_paced):
    rows = run_paced(lambda index: 0.875 if index == 3 else 0, fps=4)
    assert rows[:4] == [(2, 0, 0), (3, 0.25, 0.25), (6, 1, 1.125), (7, 1.25, 1.25)]


def test_last_scheduled_frame_is_never_dropped(run_paced):
    assert [row[0] for row in run_paced(lambda _: 9, fps=4, seconds=1.5)] == [2, 7]


def test_unpaced_play_drops_nothing_and_ends_at_either_limit(run_paced):
    assert [row[0] for row in run_paced(lambda _: 1)] == list(range(2, 10))
    assert [row[0] for row in run_paced(lambda _: 1, seconds=3.5)] == [2, 3, 4, 5]
    assert [row[0] for row in run_paced(lambda _: 99)] == [2, 3]
