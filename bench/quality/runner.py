"""Selecting, validating and running one of the quality benchmarks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.quality.clips import BenchmarkItem, Table, list_test_items
from bench.quality.figures import plot_trade_off
from bench.quality.ladder import score_ladder
from bench.quality.low_light import LowLightEvaluator
from bench.quality.native import score_native
from bench.quality.resolution import ResolutionEvaluator
from bench.quality.validity import ValidityEvaluator
from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import create_plan, load_networks
from pipeline.config.settings import Settings
from pipeline.runtime.outputs import list_settings_files
from stages.data.degradations import DEGRADATIONS
from stages.data.input_files import list_dataset_files
from stages.utils.errors import InputError
from stages.utils.optional import import_optional
from stages.utils.outputs import reserve_outputs


@dataclass(frozen=True, kw_only=True)
class QualityOptions:
    """The flags of `bench quality` that are not settings. Invalid combinations raise InputError."""

    directories: list[Path]
    peers: list[Path]
    degradations: list[str]
    """If it is empty, all degradations are scored."""
    low_light: bool
    native: bool
    ladder: bool
    validity: bool = False
    lpips: Path | None
    crops: Path | None
    plot: Path | None
    config: str | None
    overwrite: bool

    def __post_init__(self) -> None:
        mode_flags = [self.low_light, self.native, self.ladder]
        if mode_flags.count(True) > 1 or (self.native and self.plot):
            raise InputError("give only one of --low-light, --native and --ladder, and no --plot")
        if (self.low_light or self.ladder) and (self.peers or self.crops or self.plot):
            raise InputError(
                "--peer, --crops and --plot are for super-resolution, not --low-light or --ladder"
            )
        if self.validity and (any(mode_flags) or self.peers or self.crops or self.plot):
            raise InputError("--validity takes no other mode, and no --peer, --crops or --plot")
        if self.degradations and any(mode_flags):
            raise InputError("--track does not apply to --low-light, --native or --ladder")
        if self.lpips and not self.low_light:
            raise InputError("--lpips needs --low-light")
        if self.crops and self.crops == self.plot:
            raise InputError("--crops and --plot name the same file")
        for figure_path in filter(None, (self.crops, self.plot)):
            if figure_path.suffix.lower() != ".png":
                raise InputError(f"cannot write {figure_path}: end it in .png")


def run_quality_benchmark(
    options: QualityOptions,
    settings: Settings,
    track_progress: Callable[[list[BenchmarkItem]], Iterable[BenchmarkItem]],
    on_tables: Callable[[dict[str, Table]], object],
) -> None:
    """Run the benchmark that `options` selects, and write its figures.

    Args:
        track_progress: Wraps the test items in the iterable that is scored.
        on_tables: Receives the scores before any figure is written, since writing can fail.
    """
    inputs = _generate_input_files(options, settings)
    with reserve_outputs([options.crops, options.plot], inputs, options.overwrite):
        models = ModelStore()
        networks = load_networks(create_plan(settings, models, masking=False), models)
        items = track_progress(list_test_items(options.directories, networks))
        if options.ladder:
            on_tables(score_ladder(items))
            return
        if options.validity:
            on_tables(ValidityEvaluator(settings, models, options.degradations).score_items(items))
            return
        if options.low_light:
            low_light = LowLightEvaluator(settings, models, options.directories, options.lpips)
            on_tables(low_light.score_items(items))
            return
        degradations = options.degradations or [*DEGRADATIONS]
        evaluator = ResolutionEvaluator(settings, models, options.peers, degradations)
        if options.plot:
            import_optional("matplotlib", "bench")
            evaluator.plan.require_error_network()
        on_tables(
            score_native(evaluator, items) if options.native else evaluator.score_items(items)
        )
        if options.crops:
            evaluator.crops.save(options.crops)
        if options.plot:
            plot_trade_off(evaluator.masks, options.plot)


def _generate_input_files(options: QualityOptions, settings: Settings) -> Iterator[Path]:
    for directory in options.directories:
        yield from list_dataset_files(directory)
    yield from list_settings_files(settings)
    if options.config:
        yield Path(options.config)
    yield from options.peers
