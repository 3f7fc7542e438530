import pytest

from pipeline.runtime.thread_allocation import allocate_threads


@pytest.mark.parametrize(
    ("workers", "core_count", "is_cpu", "expected"),
    [
        ("decode+sr,trust+draw+encode", 1, True, ([1, 1], 1)),
        ("decode+sr,trust+draw+encode", 2, True, ([2, 1], 1)),
        ("decode+sr,trust+draw+encode", 16, True, ([16, 5], 5)),
        ("decode+sr+trust+draw+encode", 4, True, ([4], 0)),
        ("decode,enhance+draw+encode", 4, True, ([1, 4], 0)),
        ("decode,sr+trust+draw,encode", 8, False, ([1, 8, 1], 0)),
    ],
)
def test_sr_worker_gets_every_core_on_a_cpu(workers, core_count, is_cpu, expected):
    worker_groups = [group.split("+") for group in workers.split(",")]
    assert allocate_threads(worker_groups, core_count, is_cpu) == expected
