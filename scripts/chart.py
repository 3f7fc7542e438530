"""Draw docs/speed.svg from reports of `endostream bench latency --peer ...`.

python scripts/chart.py REPORT.json...
"""

import json
import sys
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

PIPELINE_COLOR = "#1f77b4"
BASELINE_COLOR = "#a0a0a0"


def draw_speed_chart(reports: list[Path], output: Path) -> None:
    """Write a bar chart of throughput, with one panel for each input size."""
    bars_by_size: dict[str, dict[str, tuple[float, str]]] = {}
    for report in reports:
        for result in json.loads(report.read_text())["results"]:
            peer = result.get("peer")
            name = f"{result['name']}: SR alone" if peer else "endostream: whole chain"
            color = BASELINE_COLOR if peer else PIPELINE_COLOR
            fps = result["throughput"]["fps"]
            bars_by_size.setdefault(result["size"], {})[name] = fps, color

    figure = Figure(figsize=(7, 1.15 * len(bars_by_size) + 0.3), layout="constrained")
    for panel_number, (size, bars) in enumerate(bars_by_size.items(), start=1):
        axes = figure.add_subplot(len(bars_by_size), 1, panel_number)
        fps_values, colors = zip(*bars.values(), strict=True)
        axes.bar_label(axes.barh(list(bars), fps_values, color=colors), fmt="{:.3g}", padding=3)
        axes.set_title(f"{size} at 4x, frames a second", loc="left", fontsize="medium")
        axes.set(xticks=[], xlim=(0, 1.1 * max(fps_values)), ylim=(len(bars) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "endostream"}):
        figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    draw_speed_chart(
        [Path(name) for name in sys.argv[1:]], Path(__file__).parents[1] / "docs/speed.svg"
    )
