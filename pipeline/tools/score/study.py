"""Scoring of several inputs, and their comparison."""

from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path

from pipeline.offline.runner import Progress
from pipeline.tools.plots import validate_plot_path
from pipeline.tools.score.compare import (
    collect_samples,
    compare_samples,
    find_procedure_names,
    write_box_plot,
)
from pipeline.tools.score.measure import Scorer
from pipeline.tools.score.overlay_check import reject_annotated_files
from pipeline.tools.score.report import generate_csv_rows
from pipeline.tools.score.result import ScoreResult
from stages.data.input_files import list_index_files
from stages.media.readers.base import Recording
from stages.media.readers.factory import open_recording
from stages.media.readers.selection import filter_by_pattern, list_files
from stages.utils.csv_writer import encode_csv_file
from stages.utils.errors import InputError
from stages.utils.files import write_atomic
from stages.utils.optional import import_optional
from stages.utils.outputs import reserve_outputs


def score_inputs(
    inputs: Sequence[Path],
    *,
    reference: Path | None = None,
    metrics: Sequence[str] = (),
    endoqm_model: Path | None = None,
    groups_directory: Path | None = None,
    csv_output: Path | None = None,
    plot_output: Path | None = None,
    pattern: str | None = None,
    overwrite: bool = False,
    progress: Progress,
) -> ScoreResult:
    """Score each of `inputs`, compare them, and write the requested outputs.

    Args:
        reference: The ground truth, for PSNR and SSIM.
        metrics: The metrics to compute. An empty sequence selects all that are available.
        endoqm_model: A file from `fit endoqm`. None selects the shipped model.
        groups_directory: The images that the inputs were made from, which name the procedures.
        pattern: A glob that applies to each directory in which it matches a file.
        progress: Called after each frame with the completed and the expected frame count.
    """
    recordings = _open_recordings(filter(None, (*inputs, reference, groups_directory)), pattern)
    scorer = Scorer(metrics, recordings[reference] if reference else None, endoqm_model)
    input_recordings = [recordings[path] for path in dict.fromkeys(inputs)]
    input_files = chain(
        (file for recording in recordings.values() for file in recording.files),
        list_index_files(groups_directory) if groups_directory else [],
        [endoqm_model],
    )
    with reserve_outputs([csv_output, plot_output], input_files, overwrite):
        return _score_recordings(
            input_recordings, scorer, groups_directory, csv_output, plot_output, progress
        )


def _open_recordings(paths: Iterable[Path], pattern: str | None) -> dict[Path, Recording]:
    """Open each path once. `pattern` applies to the directories in which it matches a file."""
    patterns = dict.fromkeys(paths)
    if pattern is not None:
        for path in filter(Path.is_dir, patterns):
            if filter_by_pattern(list_files(path), pattern):
                patterns[path] = pattern
        if not any(patterns.values()):
            raise InputError(f"--pattern {pattern!r} matches no file in the given directories")
    return {path: open_recording(path, pattern=glob) for path, glob in patterns.items()}


def _score_recordings(
    recordings: list[Recording],
    scorer: Scorer,
    groups_directory: Path | None,
    csv_output: Path | None,
    plot_output: Path | None,
    progress: Progress,
) -> ScoreResult:
    for recording in filter(None, (*recordings, scorer.reference)):
        reject_annotated_files(recording.files)
    has_single_image = any(recording.expected_frames == 1 for recording in recordings)
    should_compare = len(recordings) > 1 and not has_single_image
    if should_compare:
        import_optional("scipy", "bench")
    if plot_output:
        validate_plot_path(plot_output)
    procedures = _find_procedures(groups_directory, scorer.reference or recordings[0])

    frame_counter = count(1)
    expected_count = sum(recording.expected_frames or 0 for recording in recordings)
    all_scores = [
        scorer.score_recording(recording, lambda: progress(next(frame_counter), expected_count))
        for recording in recordings
    ]
    # Procedures that were inferred from file names apply only if every frame count matches.
    frame_counts = {len(scores.frames) for scores in all_scores}
    if procedures and not groups_directory and frame_counts != {len(procedures)}:
        procedures = None
    if csv_output:
        write_atomic(csv_output, encode_csv_file(generate_csv_rows(all_scores)))

    samples_by_metric = {
        metric: {scores.name: collect_samples(scores, metric, procedures) for scores in all_scores}
        for metric in scorer.metrics
    }
    if plot_output:
        write_box_plot(samples_by_metric, plot_output)
    comparisons = {
        metric: compare_samples(samples)
        for metric, samples in samples_by_metric.items()
        if should_compare and min(map(len, samples.values())) > 1
    }
    return ScoreResult(all_scores, comparisons, by_procedure=bool(procedures))


def _find_procedures(groups_directory: Path | None, recording: Recording) -> list[str] | None:
    """Return each frame's procedure from `groups_directory`, or else from `recording`'s names."""
    if groups_directory:
        return find_procedure_names(groups_directory, use_index=True)
    if recording.path.is_dir():
        return find_procedure_names(recording.path, use_index=False)
    return None
