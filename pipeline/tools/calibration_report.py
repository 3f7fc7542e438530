"""The tables and the plot that `endostream calibrate` gives."""

from math import ceil
from pathlib import Path

from pipeline.tools.plots import open_figure
from stages.training.calibration_check import ALL_FAMILIES, CalibrationCheck

REPORTED_ALPHAS = (0.01, 0.02, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3)

Table = dict[str, dict[str, float]]


def build_report_tables(
    check: CalibrationCheck, alpha: float, title: str, data_counts: dict[str, float]
) -> dict[str, Table]:
    """Return what was used, and the left-out procedures' scores by alpha and by family.

    Args:
        title: Names the scale and the failure level of `check`.
        data_counts: The numbers of procedures, files and frames.
    """
    failing_count = check.cell.count_samples("procedure")
    min_alpha = ceil(1000 / (failing_count + 1)) / 1000
    usage = data_counts | {"failing_procedures": failing_count, "min_alpha": min_alpha}
    tables = {"data": {title: usage}}
    if not failing_count:
        return tables
    by_alpha = {}
    for reported_alpha in _list_usable_alphas(check, alpha):
        rows = check.summarize_families(reported_alpha)
        worst_miss = max(row.get("miss_percent", 0) for row in rows.values())
        by_alpha[f"{reported_alpha:g}"] = rows[ALL_FAMILIES] | {"worst_family_percent": worst_miss}
    tables["left-out procedures, by alpha"] = by_alpha
    tables[f"left-out procedures, alpha {alpha:g}"] = check.summarize_families(alpha)
    return tables


def plot_report(check: CalibrationCheck, alpha: float, title: str, path: Path) -> None:
    """Plot each family's miss rate against its masked area, with a point for each alpha."""
    tables = {value: check.summarize_families(value) for value in _list_usable_alphas(check, alpha)}
    with open_figure(path, (7, 4.5)) as figure:
        axes = figure.add_subplot(
            title=f"{title}: {check.cell.count_samples('procedure')} left-out procedures",
            xlabel="masked area, % (lower is better)",
            ylabel="failing blocks missed, % (lower is better)",
        )
        for index, name in enumerate(reversed(tables[alpha])):
            areas = [table[name]["area_percent"] for table in tables.values()]
            misses = [table[name].get("miss_percent", 0) for table in tables.values()]
            if name != ALL_FAMILIES:
                axes.plot(areas, misses, color="0.75", label=None if index else "each family")
                continue
            axes.plot(areas, misses, "o-", label="all families")
            for value, area, miss in zip(tables, areas, misses, strict=True):
                axes.annotate(f"alpha {value:g}", (area, miss), (6, 4), textcoords="offset points")
        axes.axhline(100 * alpha, color="C1", linestyle="--", label=f"alpha {alpha:g}")
        axes.set(xlim=(0, 100), ylim=(0, None))
        axes.legend()


def _list_usable_alphas(check: CalibrationCheck, alpha: float) -> list[float]:
    """Return `alpha`, and those of `REPORTED_ALPHAS` for which there are enough procedures."""
    sample_count = check.cell.count_samples("procedure")
    return sorted({alpha, *(value for value in REPORTED_ALPHAS if value * (sample_count + 1) >= 1)})
