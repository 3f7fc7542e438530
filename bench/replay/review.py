"""Timing review: its first pass, and the page's steps and jumps."""

import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np

from bench.common.browser import open_browser_page
from pipeline.chain.plan import PipelinePlan, SourceInfo
from pipeline.config.settings import Settings
from pipeline.review.first_pass import FirstPass
from pipeline.review.server import Review
from pipeline.review.study import Study
from pipeline.runtime.report import compute_percentiles
from stages.analysis.field_of_view import FOV_SAMPLE_COUNT, FieldOfView
from stages.media.readers.factory import open_recording

Row = dict[str, float]
MAX_PASS_SECONDS = 6
MAX_STEP_COUNT = 12
MIN_FRAMES_PER_STEP = 100  # A short study gets fewer steps after each jump.
# A fast user's pauses between key presses, and before and after a jump.
PAUSE_MS = 150
JUMP_PAUSE_MS = 500
TIME_NAVIGATION_SCRIPT = """([key, index]) => new Promise((resolve) => {
    const startMs = performance.now();
    const field = document.getElementById("index");
    let sourceMs = null;
    const onSourcePainted = () => { sourceMs = performance.now() - startMs; };
    addEventListener("sourcepainted", onSourcePainted, { once: true });
    addEventListener("painted", () => {
        removeEventListener("sourcepainted", onSourcePainted);
        const processedMs = performance.now() - startMs;
        resolve([sourceMs ?? processedMs, processedMs]);
    }, { once: true });
    if (index !== null) {
        field.focus();
        field.value = index;
        field.dispatchEvent(new Event("input"));
    }
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
})"""


def time_first_pass(path: Path, settings: Settings) -> Row:
    """Return the rate of the first pass alone, over at most `MAX_PASS_SECONDS`, with no cache."""
    recording = open_recording(path, interlace=settings.deinterlace)
    field_of_view = FieldOfView.from_images(recording.sample_images(FOV_SAMPLE_COUNT))
    plan = PipelinePlan(settings=settings, source=SourceInfo(field_of_view=field_of_view))
    first_pass = FirstPass(Study(recording, plan))
    start_seconds = time.perf_counter()
    start_cpu_seconds = time.process_time()
    with closing(first_pass):
        first_pass.start()
        first_pass.finished.wait(MAX_PASS_SECONDS)
    frame_count = int(np.count_nonzero(first_pass.states))
    return {
        "frames": frame_count,
        "fps": frame_count / (time.perf_counter() - start_seconds),
        "cpu_ms_per_frame": 1000 * (time.process_time() - start_cpu_seconds) / max(1, frame_count),
    }


def time_review(path: Path, settings: Settings, jump_count: int) -> dict[str, Row]:
    """Return delays in ms from key press to paint, while the timeline is being computed."""
    delays: dict[str, list[float]] = defaultdict(list)
    start_seconds = time.perf_counter()
    with (
        closing(Review(path, settings, path.with_name(f"{path.name}.bookmarks"))) as review,
        open_browser_page(review.site.url) as page,
    ):
        page.wait_for_selector("#status")
        delays["open"].append(1000 * (time.perf_counter() - start_seconds))
        frame_count = review.study.frame_count
        step_count = min(MAX_STEP_COUNT, max(1, frame_count // MIN_FRAMES_PER_STEP))
        rng = np.random.default_rng(0)
        frame_indices = rng.integers(step_count, frame_count - step_count, jump_count)
        for jump_index, frame_index in enumerate(frame_indices.tolist()):
            name, key = (
                ("step back", "ArrowLeft") if jump_index % 2 else ("step forward", "ArrowRight")
            )
            page.wait_for_timeout(JUMP_PAUSE_MS)
            source_ms, processed_ms = page.evaluate(TIME_NAVIGATION_SCRIPT, ["Enter", frame_index])
            delays["jump to source"].append(source_ms)
            delays["jump"].append(processed_ms)
            for step in range(step_count):
                page.wait_for_timeout(PAUSE_MS if step else JUMP_PAUSE_MS)
                delays[name].append(page.evaluate(TIME_NAVIGATION_SCRIPT, [key, None])[1])
    return {name: compute_percentiles(values) for name, values in delays.items()}
