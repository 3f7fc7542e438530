"""Results for a terminal."""

from collections.abc import Iterator
from typing import Any

from bench.common.machine import format_machine_lines
from bench.latency.measure import Results
from stages.utils.tables import align_columns


def format_title(result: dict[str, Any]) -> str:
    """Return the label of one target's result."""
    streams = f", {result['streams']} streams" if result["streams"] > 1 else ""
    untrained = " (untrained)" if result.get("untrained") else ""
    return f"{result['size']} {result['name']}{streams}{untrained}"


def format_tables(results: Results) -> str:
    """Format `results` as plain text, never wrapped or truncated, so that it can be piped."""
    target_results = results["results"]
    peers = list(dict.fromkeys(result["name"] for result in target_results if result.get("peer")))
    stages = list(
        dict.fromkeys(stage for result in target_results for stage in result["latency"]["stages"])
    )
    sections = {
        "Unpaced": (
            ["frames/s", *(f"vs {peer}" for peer in peers), "start-up s", "RAM MB", "GPU MB"],
            lambda result: _format_unpaced_cells(result, peers),
        ),
        f"Paced at {results['protocol']['fps']:g}/s, ms": (
            ["p50", "p95", "p99", "max", "networks p99", "frames", "late", "dropped", "waiting"],
            _format_paced_cells,
        ),
        "Paced, compute + queue ms": (stages, lambda result: _format_stage_cells(result, stages)),
        "Really used": (
            ["scale", "back end", "precision", "decoder", "encoder", "from eager"],
            _format_runtime_cells,
        ),
    }
    parts = [format_machine_lines(results["machine"])]
    for heading, (columns, format_cells) in sections.items():
        parts.append(
            align_columns(
                [
                    [heading, *columns],
                    *([format_title(result), *format_cells(result)] for result in target_results),
                ]
            )
        )
    return "\n\n".join(map("\n".join, parts))


def _format_unpaced_cells(result: dict[str, Any], peers: list[str]) -> Iterator[str]:
    yield f"{result['throughput']['fps']:.4g}"
    yield from (_format_optional(result.get("speed_up", {}).get(peer), "{:.2f}x") for peer in peers)
    yield f"{result['start_up_seconds']:.1f}"
    yield from (
        _format_optional(result["peak_memory_mb"].get(kind), "{:.0f}") for kind in ("ram", "gpu")
    )


def _format_paced_cells(result: dict[str, Any]) -> Iterator[str]:
    latency = result["latency"]
    yield from (f"{value:.1f}" for value in latency["ms"].values())
    yield f"{latency['networks_ms']['p99']:.1f}"
    yield from (str(latency[key]) for key in ("frames", "deadline_misses", "drops"))
    yield f"{latency['waiting_percent']:.1f}%"


def _format_stage_cells(result: dict[str, Any], stages: list[str]) -> Iterator[str]:
    timings = result["latency"]["stages"]
    return (
        _format_optional(timings.get(name), "{0[compute_ms]:.2f} + {0[queue_ms]:.2f}")
        for name in stages
    )


def _format_runtime_cells(result: dict[str, Any]) -> Iterator[str]:
    yield f"{result['scale']}x"
    yield f"{result['backend']} ({result['device']})"
    yield ", ".join(dict.fromkeys(result["precision"].values())) or "-"
    yield from (result.get(key, "-") for key in ("decoder", "encoder"))
    yield _format_optional(result.get("against_eager"), "{0[pixel_db]:.1f} dB")


def _format_optional(value: object, template: str) -> str:
    return "-" if value is None else template.format(value)
