"""Plots of the paced runs."""

from pathlib import Path

from bench.latency.measure import Results
from bench.latency.table import format_title
from pipeline.tools.plots import open_figure


def plot_latency(results: Results, path: Path) -> None:
    """Write each target's latency distribution and median stage times to `path`."""
    target_results = results["results"]
    names = [format_title(result) for result in target_results]
    with open_figure(path, (10, 5.5 + 0.35 * len(target_results))) as figure:
        curves, bars = figure.subplots(2, height_ratios=(4, 1 + 0.35 * len(target_results)))
        lines = [
            curves.ecdf([row["latency_ms"] for row in result["latency"]["rows"]])
            for result in target_results
        ]
        deadline = curves.axvline(1000 / results["protocol"]["fps"], color="grey", linestyle=":")
        curves.legend([*lines, deadline], [*names, "deadline"], fontsize="small")
        curves.set(xscale="log", xlabel="arrival to packet, ms", ylabel="share of frames")
        curves.xaxis.set_major_formatter("{x:g}")
        curves.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")

        timings = [result["latency"]["stages"] for result in target_results]
        durations_ms = {
            stage: [timing.get(stage, {}).get("compute_ms", 0) for timing in timings]
            for stage in dict.fromkeys(stage for timing in timings for stage in timing)
        }
        durations_ms["queues"] = [
            sum(stage["queue_ms"] for stage in timing.values()) for timing in timings
        ]
        left = [0.0] * len(target_results)
        for index, (stage, widths) in enumerate(durations_ms.items()):
            color = "lightgrey" if stage == "queues" else f"C{index}"
            bars.barh(range(len(target_results)), widths, left=left, label=stage, color=color)
            left = [start + width for start, width in zip(left, widths, strict=True)]
        bars.set_yticks(range(len(target_results)), names)
        bars.set(xlabel="median ms", ylim=(len(target_results) - 0.4, -0.6))
        bars.legend(loc="upper center", bbox_to_anchor=(0.5, 1.3), ncols=9, fontsize="small")
