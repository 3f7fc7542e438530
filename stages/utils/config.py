"""Validated settings from TOML files and the shipped presets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

import configs
from stages.utils.errors import InputError, get_error_message
from stages.utils.parsing import check_limits, parse_toml

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20


class Config(BaseModel):
    """Immutable settings that reject unknown names, so that a typo is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Any, origin: str) -> Self:
        """Validate `values`. Raise InputError, prefixed with `origin`, at the first error."""
        check_limits(values, origin)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(
                f"{origin}: {cls._format_validation_error(error.errors()[0])}"
            ) from error

    @classmethod
    def _format_validation_error(cls, error: Mapping[str, Any]) -> str:
        name = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            hint = f"; known: {', '.join(cls.model_fields)}" if len(error["loc"]) == 1 else ""
            return f"unknown setting {name!r}{hint}"
        if error["type"] == "missing":
            return f"{name} is missing"
        message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
        return f"{name} = {error['input']!r:.80}: {message}" if name else message


def read_toml(name: str | Path, directory: str, prefix: str = "") -> dict[str, Any]:
    """Read the preset `configs/<directory>/<prefix><name>.toml`, or else the file `name`."""
    preset_paths = (Path(configs.__file__).parent / directory).glob(f"{prefix}*.toml")
    presets = {path.stem.removeprefix(prefix): path for path in sorted(preset_paths)}
    path = presets.get(str(name), Path(name))
    if not path.is_file():
        raise InputError(f"{name} is neither a file nor a preset ({', '.join(presets)})")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over 1 MiB, too large for a settings file")
        values = parse_toml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {get_error_message(error)}") from error
    if (version := values.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"{path}: version = {version!r}, but this endostream reads version 1")
    return values
