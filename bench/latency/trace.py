"""Every frame's spans in the Trace Event format, which Perfetto opens."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from bench.latency.measure import Results
from bench.latency.statistics import Row
from bench.latency.table import format_title


def build_trace(results: Results) -> dict[str, Any]:
    """Return the trace of each target's paced run and first unpaced round.

    Each run is a process, with one track per stream and stage.
    """
    events: list[dict[str, Any]] = []
    ids = count(1)  # Processes and threads share one sequence of IDs.
    for result in results["results"]:
        unpaced = [row for row in result["throughput"]["rows"] if row["round"] == 0]
        for kind, rows in (("paced", result["latency"]["rows"]), ("unpaced", unpaced)):
            events += _generate_process_events(f"{format_title(result)}, {kind}", rows, ids)
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _generate_process_events(
    name: str, rows: list[Row], ids: Iterator[int]
) -> Iterator[dict[str, Any]]:
    process = {"pid": next(ids)}
    yield process | {"ph": "M", "name": "process_name", "args": {"name": name}}
    tracks: dict[tuple[int, int], dict[str, int]] = {}
    for row in rows:
        details = {"frame": row["index"], "latency_ms": row["latency_ms"]}
        for span_index, (stage, start, end) in enumerate(row["spans"]):
            if (key := (row["stream"], span_index)) not in tracks:
                tracks[key] = process | {"tid": next(ids)}
                label = {"name": f"stream {row['stream']}: {span_index + 1} {stage}"}
                yield tracks[key] | {"ph": "M", "name": "thread_name", "args": label}
            times = {"ts": start * 1000, "dur": (end - start) * 1000}
            yield tracks[key] | times | {"ph": "X", "name": stage, "args": details}
