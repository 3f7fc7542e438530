"""The text, JSON and CSV output of `endostream score`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.tools.score.measure import RecordingScores
from pipeline.tools.score.result import ScoreResult
from stages.utils.tables import align_columns

FORMAT_VERSION = 1


def build_json_report(result: ScoreResult) -> dict[str, Any]:
    """Build the document that `--json` prints. A mean is None if no frame has a score."""
    metrics = _list_metrics(result.scores)
    report = {"version": FORMAT_VERSION, **_summarize_scores(result.scores, metrics)}
    report["inputs"] = [
        {
            "name": scores.name,
            **_summarize_scores([scores], metrics),
            "no_score": scores.count_missing_scores(),
        }
        for scores in result.scores
    ]
    if result.comparisons:
        report["by"] = result.sample_unit
        report["comparison"] = result.comparisons
    return report


def format_summary(result: ScoreResult) -> str:
    """Format a table of each input's means, followed by the reasons for missing scores."""
    report = build_json_report(result)
    rows = [["input", "frames", *report["mean"]]]
    notes = []
    for entry in report["inputs"]:
        cells = ["no score" if mean is None else f"{mean:.4g}" for mean in entry["mean"].values()]
        rows.append([entry["name"], str(entry["frames"]), *cells])
        notes += [
            f"{entry['name']}: no {metric} score for {count} of {entry['frames']} frames: {reason}"
            for metric, reason_counts in entry["no_score"].items()
            for reason, count in reason_counts.items()
        ]
    return "\n".join(align_columns(rows) + notes)


def format_comparison_heading(result: ScoreResult) -> str:
    """Format the paragraph that precedes the tables of `result.comparisons`."""
    heading = f"By {result.sample_unit}, with 95% intervals, and tests against the first."
    if not result.by_procedure:
        heading += " Neighbouring frames are not independent; see --groups."
    return f"\n{heading}\n"


def generate_csv_rows(all_scores: list[RecordingScores]) -> Iterator[list[object]]:
    """Yield the header, then one row for each frame of each input."""
    yield ["input", "frame", "seconds", *_list_metrics(all_scores), "no_score"]
    for scores in all_scores:
        for row_index, (frame_index, seconds) in enumerate(scores.frames):
            frame_scores = [values[row_index] for values in scores.values.values()]
            cells = ["" if np.isnan(score) else round(score, 4) for score in frame_scores]
            notes = [
                f"{metric}: {reasons[frame_index]}"
                for metric, reasons in scores.no_score_reasons.items()
                if frame_index in reasons
            ]
            yield [scores.name, frame_index, round(seconds, 3), *cells, "; ".join(notes)]


def _list_metrics(all_scores: list[RecordingScores]) -> list[str]:
    return list(dict.fromkeys(metric for scores in all_scores for metric in scores.values))


def _summarize_scores(all_scores: list[RecordingScores], metrics: list[str]) -> dict[str, Any]:
    means = {}
    for metric in metrics:
        values = np.concatenate([scores.values[metric] for scores in all_scores])
        means[metric] = None if np.isnan(values).all() else np.nanmean(values)
    return {"frames": sum(len(scores.frames) for scores in all_scores), "mean": means}
