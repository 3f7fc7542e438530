"""The files that `bench latency` reads and writes."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from bench.latency.matrix import BenchmarkMatrix
from bench.latency.measure import Results
from bench.latency.plot import plot_latency
from bench.latency.trace import build_trace
from pipeline.tools.plots import validate_plot_path
from stages.media.readers.factory import open_recording
from stages.utils.errors import InputError
from stages.utils.files import write_atomic
from stages.utils.outputs import reserve_outputs


@dataclass(frozen=True)
class LatencyFiles:
    """The paths that the flags name. Each may be absent."""

    input_path: Path | None
    pattern: str | None
    report: Path | None
    plot: Path | None
    trace: Path | None

    def get_pattern(self, matrix: BenchmarkMatrix) -> str | None:
        """Return the glob that selects files in `input_path`, from the flag or the settings."""
        if self.input_path:
            return self.pattern or matrix.first_settings.pattern
        if self.pattern is not None:
            raise InputError(
                f"--pattern {self.pattern!r} selects files in a directory, but none is given"
            )
        return None

    def reserve_outputs(
        self, matrix: BenchmarkMatrix, overwrite: bool
    ) -> AbstractContextManager[object]:
        """Validate the output paths against every input, and return a context that locks them."""
        inputs = matrix.list_input_files()
        pattern = self.get_pattern(matrix)
        if self.input_path:
            inputs += open_recording(self.input_path, pattern=pattern).files
        if self.plot:
            validate_plot_path(self.plot)
        return reserve_outputs([self.report, self.plot, self.trace], inputs, overwrite)

    def write_results(self, results: Results) -> None:
        """Write those of the report, the trace and the plot that have a path."""
        if self.report:
            write_atomic(self.report, json.dumps(results).encode() + b"\n")
        if self.trace:
            write_atomic(self.trace, json.dumps(build_trace(results)).encode())
        if self.plot:
            plot_latency(results, self.plot)
