"""Terminal output: progress indicators and the summary of a run. `rich` is imported lazily."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.runtime.report import Report


@contextmanager
def show_progress_bar(
    hidden: bool = False, unit: str = "frames"
) -> Iterator[Callable[[int, int | None], None]]:
    """Show a progress bar, with the rate and the remaining time, if stderr is a terminal.

    Yields:
        A callback that takes the completed count and the expected count (None if unknown).
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    console = Console(stderr=True)
    columns = (
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[rate]}"),
    )
    hidden = hidden or not console.is_terminal
    with Progress(
        *columns, console=console, transient=True, disable=hidden, refresh_per_second=4
    ) as bar:
        task_id = bar.add_task(unit, total=None, rate="")
        (task,) = bar.tasks

        def update_progress(completed_count: int, expected_count: int | None) -> None:
            if hidden:
                return
            if not task.completed:  # Exclude the work done before a resume from the rate.
                bar.reset(task_id, completed=completed_count)
            rate = f"{task.speed:.3g} a second" if task.speed else ""
            # A container header can understate the frame count.
            total = max(expected_count, completed_count) if expected_count else None
            bar.update(task_id, completed=completed_count, total=total, rate=rate)

        yield update_progress


def track_scoring[Item](items: list[Item]) -> Iterable[Item]:
    """Return an iterable of `items` that shows a progress bar on stderr."""
    from rich.console import Console
    from rich.progress import track

    return track(items, "scoring", console=Console(stderr=True), transient=True)


@contextmanager
def show_status_line() -> Iterator[Callable[[str], None]]:
    """Show a spinner on stderr, and yield a callback that sets the text beside it."""
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        yield lambda message: status.update(Text(message))


def format_run_summary(report: "Report", outputs: list[str]) -> str:
    """Return the lines that end a run: its speed, its frames' statuses and what was written."""
    from stages.utils.urls import redact_url

    latency = report.latency_ms
    runtime_info = ", ".join([report.device, *dict.fromkeys(report.precision.values())])
    dropped_note = f", {report.dropped} dropped" if report.dropped else ""
    repeat_note = f"; {report.repeats} repeats" if report.repeats else ""
    lines = [
        f"{report.frames_out} frames at {report.fps:.1f} frames a second{dropped_note}; "
        f"latency p50 {latency['p50']:.0f} ms, p99 {latency['p99']:.0f} ms ({runtime_info})",
        _format_status_counts(report) + repeat_note,
    ]
    for output_report in report.outputs:
        if not output_report.written:
            lines.append(f"Nothing reached {output_report.name}")
            continue
        drop_note = f", less {output_report.dropped} frames" if output_report.dropped else ""
        lines.append(f"Wrote {output_report.name}{drop_note}")
    if not report.outputs:
        lines += [f"Wrote {redact_url(name)}" for name in outputs]
        if not outputs:
            lines.append("No picture was written; -o names an output")
    return "\n".join(lines)


def _format_status_counts(report: "Report") -> str:
    """Return text such as `7 calibrated, 5 outside calibration (blur: 3, noise: 2)`."""
    from stages.core.frame import Status

    texts = {status: f"{count} {status}" for status, count in report.status.items()}
    if report.reasons:
        reason_counts = ", ".join(f"{reason}: {count}" for reason, count in report.reasons.items())
        texts[Status.OUTSIDE] += f" ({reason_counts})"
    return ", ".join(texts.values())
