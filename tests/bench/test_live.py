import json
from contextlib import closing
from pathlib import Path

import pytest
from support import run_cli, wait_until

from bench.latency.inputs import prepare_input
from bench.live.measure import LiveTrial
from bench.live.transport import PacketReceiver, send_stream
from stages.utils.errors import EndostreamError

TRIAL = LiveTrial(Path("unused.mp4"), fps=10, seconds=1, sized=True, browser=False)


def test_delays_match_frames_by_timestamp_and_exclude_uncounted_frames():
    send_times = [100 + index / 10 for index in range(13)]
    delays_ms = {0: 900, 2: 10, 3: 20, 6: 30, 7: 40, 11: 50, 12: 900}
    arrival_times = {
        index / 10: send_times[index] + delay_ms / 1000 for index, delay_ms in delays_ms.items()
    }
    row = TRIAL.summarize_delays(send_times, arrival_times, range(2, 12))
    assert (row["fps"], row["dropped"]) == (5, 5)
    assert row["p50_ms"] == pytest.approx(30)
    assert row["growth_ms"] == pytest.approx(50 - 15)


def test_fewer_than_three_received_frames_raise_an_error():
    with pytest.raises(EndostreamError, match="too few frames"):
        TRIAL.summarize_delays([0, 0.1, 0.2], {0: 1, 0.1: 2}, range(3))


@pytest.mark.parametrize("sized", [True, False])
def test_receiver_records_every_sent_timestamp(tmp_path, sized):
    source, _ = prepare_input(None, (32, 32), 4, False, tmp_path)
    with closing(PacketReceiver()) as receiver:
        send_times = send_stream(source, receiver.address[1], 100, 10, sized)
        wait_until(lambda: 0.09 in receiver.times, 20)
    assert len(send_times) == 10
    assert [seconds for seconds in receiver.times if seconds >= 0] == pytest.approx(
        [index / 100 for index in range(10)]
    )


@pytest.mark.slow
def test_live_command_reports_delays():
    completed = run_cli(
        "bench", "live", "--size", "64x48", "--seconds", 1, "--no-pass-through", "--json"
    )
    assert completed.returncode == 0, completed.stderr
    rows = json.loads(completed.stdout)["to the packet"]
    assert list(rows) == ["endostream"]
    assert rows["endostream"]["p50_ms"] > 0
