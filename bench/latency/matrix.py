"""The sizes, settings and stream counts that `bench latency` compares, parsed from its flags."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from bench.latency.inputs import Size
from pipeline.config.settings import Settings, load_settings
from pipeline.runtime.outputs import list_settings_files
from stages.core.frame import check_size
from stages.utils.errors import InputError

MAX_STREAMS = 64
DEFAULT_PRESET = "capsule"


@dataclass(frozen=True)
class BenchmarkMatrix:
    """The input sizes, settings, stream counts and peer models to compare."""

    sizes: list[Size]
    """If it is empty, the input keeps its size."""
    settings: dict[str, Settings]
    streams: list[int]
    peers: list[Path]
    peers_in_float32: bool
    config_paths: list[Path]

    @classmethod
    def from_flags(
        cls,
        *,
        sizes: list[str],
        configs: list[str],
        backends: list[str],
        placements: list[str],
        workers: list[str],
        streams: str,
        peers: list[Path],
        peers_in_float32: bool,
        shared_overrides: dict[str, object],
    ) -> "BenchmarkMatrix":
        """Parse the flags. A value in `sizes`, `backends` or `placements` may hold several."""
        parsed_sizes = [parse_size(text) for text in _split_commas(sizes)]
        values_by_setting = {
            "backend": _split_commas(backends),
            "placement": _split_commas(placements),
            "workers": workers,
        }
        return cls(
            parsed_sizes,
            _load_combinations(configs or [DEFAULT_PRESET], values_by_setting, shared_overrides),
            _parse_stream_counts(streams),
            peers,
            peers_in_float32,
            [Path(config) for config in configs],
        )

    @property
    def first_settings(self) -> Settings:
        """The settings of the first combination, which the peers and the input's reader use."""
        return next(iter(self.settings.values()))

    def list_input_files(self) -> list[Path]:
        """Return the settings and model files that the benchmark reads."""
        paths = [*self.config_paths, *self.peers]
        for settings in self.settings.values():
            paths += list_settings_files(settings)
        return paths


def parse_size(text: str) -> Size:
    """Return the (width, height) that `text`, such as "180x144", gives."""
    if not (match := re.fullmatch(r"([1-9]\d{0,5})\s*[xX\u00d7]\s*([1-9]\d{0,5})", text)):
        raise InputError(f"size = {text!r}: should be like 180x144")
    width, height = map(int, match.groups())
    check_size(width, height, "the size")
    return width, height


def _split_commas(values: list[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",")]


def _parse_stream_counts(text: str) -> list[int]:
    parts = _split_commas([text])
    if not all(re.fullmatch(r"[1-9]\d?", part) and int(part) <= MAX_STREAMS for part in parts):
        raise InputError(f"streams = {text!r}: should be like 4 or 1,2,8, from 1 to {MAX_STREAMS}")
    return sorted(set(map(int, parts))) if parts[1:] else list(range(1, int(parts[0]) + 1))


def _load_combinations(
    configs: list[str], values_by_setting: dict[str, list[str]], shared_overrides: dict[str, object]
) -> dict[str, Settings]:
    """Return settings for each combination of a config and the values, keyed by those words."""
    specified = {name: values for name, values in values_by_setting.items() if values}
    return {
        " ".join([config, *selected]): load_settings(
            config, **shared_overrides, **dict(zip(specified, selected, strict=True))
        )
        for config, *selected in product(configs, *specified.values())
    }
