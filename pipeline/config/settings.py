"""A run's settings: a preset or TOML file, overridden by flags or keyword arguments."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from pipeline.config.setting_metadata import (
    ALL_MODES,
    CLIENT_MODES,
    DECODING_MODES,
    LIVE_MODES,
    RUN_MODES,
    Mode,
    SettingMetadata,
)
from pipeline.config.stage_registry import ALL_STAGES, FILTER_STAGES
from stages.analysis.field_of_view import Box
from stages.backends.backend import BackendName
from stages.core.network import MODELS
from stages.draw.options import (
    DEFAULT_OPACITY,
    MIN_OPACITY,
    LabelPosition,
    OverlayOptions,
    OverlayStyle,
)
from stages.media.readers.deinterlace import Deinterlace
from stages.media.writers.encoder import DEFAULT_QUANTISER, EncoderName
from stages.trust.conformal import Rule
from stages.utils.config import Config, read_toml

DecoderName = Literal["auto", "software", "nvdec"]

_MODEL_FILE = SettingMetadata(ALL_MODES, is_path=True, set_by_worker=True)
_REMOTE_OVERRIDE = SettingMetadata(CLIENT_MODES, remote_allowed=True)


class Settings(Config):
    """Every mode's settings. Each field is annotated with its `SettingMetadata`."""

    sr: Annotated[bool, _REMOTE_OVERRIDE] = True
    enhance: Annotated[bool, _REMOTE_OVERRIDE] = True
    strength: Annotated[float, _REMOTE_OVERRIDE] = Field(1, ge=0, le=1)
    """The strength of the enhancement."""
    shadow_lift: Annotated[float, _REMOTE_OVERRIDE] = Field(0, ge=0, le=1)
    """How much dark tissue is brightened, in every frame."""
    sharpen: Annotated[float, _REMOTE_OVERRIDE] = Field(0, ge=0, le=1)
    """How much the contrast of vessels and surface pattern is raised."""
    nbi: Annotated[bool, _REMOTE_OVERRIDE] = False
    nbi_profile: Annotated[str | None, SettingMetadata(ALL_MODES, is_path=True)] = None
    classifier: Annotated[str | None, SettingMetadata(DECODING_MODES, is_path=True)] = None
    stage: Annotated[str | None, SettingMetadata(ALL_MODES, is_path=True)] = None
    """A Python file whose `stage` function changes each image before the mask is drawn."""
    overlay: Annotated[bool, _REMOTE_OVERRIDE] = True
    overlay_style: Annotated[OverlayStyle, _REMOTE_OVERRIDE] = "outline"
    overlay_opacity: Annotated[float, _REMOTE_OVERRIDE] = Field(
        DEFAULT_OPACITY, ge=MIN_OPACITY, le=1
    )
    label_position: Annotated[LabelPosition, SettingMetadata(CLIENT_MODES)] = "auto"
    side_by_side: Annotated[bool, SettingMetadata(RUN_MODES | {Mode.PROCESSOR})] = False
    stills: Annotated[bool, SettingMetadata(CLIENT_MODES)] = False
    scale: Annotated[Literal["auto", 4, 2, 1], _REMOTE_OVERRIDE] = "auto"
    crop: Annotated[Box | None, SettingMetadata(CLIENT_MODES)] = None
    blank: Annotated[tuple[Box, ...], SettingMetadata(CLIENT_MODES)] = ()
    lossless: Annotated[bool, SettingMetadata(RUN_MODES)] = False
    pattern: Annotated[str | None, SettingMetadata({Mode.FILE, Mode.REVIEW, Mode.PLAY})] = Field(
        None, min_length=1
    )
    """A glob that chooses among a directory's files."""

    crop_surround: Annotated[bool, SettingMetadata({Mode.FILE, Mode.REVIEW})] = False
    skip_repeats: Annotated[bool, SettingMetadata({Mode.FILE, Mode.REVIEW, Mode.PROCESSOR})] = False
    audio: Annotated[bool, SettingMetadata({Mode.FILE})] = False
    first: Annotated[int, SettingMetadata({Mode.FILE})] = Field(0, ge=0)
    last: Annotated[int | None, SettingMetadata({Mode.FILE})] = Field(None, ge=0)

    model: Annotated[str, _MODEL_FILE] = "auto"
    """`auto` is `quality` on a GPU. On a CPU it is `realtime` at 4x, and otherwise `native`."""
    trust_model: Annotated[str | None, _MODEL_FILE] = None
    """Without one, the shipped error network that was trained for `model`, if any."""
    enhance_model: Annotated[str, _MODEL_FILE] = "realtime"
    calibration: Annotated[str | None, _MODEL_FILE] = None
    alpha: Annotated[float, _REMOTE_OVERRIDE] = Field(0.1, gt=0, lt=1)
    failure_db: Annotated[float, _REMOTE_OVERRIDE] = Field(22, ge=5, le=60)
    rule: Annotated[Rule, _REMOTE_OVERRIDE] = "procedure"
    quantiser: Annotated[int, SettingMetadata(RUN_MODES)] = Field(DEFAULT_QUANTISER, ge=1, le=51)

    device: Annotated[str, SettingMetadata(ALL_MODES, affects_output=False)] = "auto"
    backend: Annotated[
        Literal["auto", BackendName],
        SettingMetadata(ALL_MODES, set_by_worker=True, affects_output=False),
    ] = "auto"
    placement: Annotated[
        Literal["threads", "processes"], SettingMetadata(RUN_MODES, affects_output=False)
    ] = "threads"
    workers: Annotated[
        tuple[tuple[str, ...], ...] | None, SettingMetadata(RUN_MODES, affects_output=False)
    ] = None
    """Without it, `PipelinePlan.worker_groups` chooses for the device."""
    decoder: Annotated[
        DecoderName, SettingMetadata({Mode.FILE}, affects_output=False, implicit_value="software")
    ] = "auto"
    encoder: Annotated[EncoderName, SettingMetadata(RUN_MODES)] = "auto"
    credits: Annotated[int, SettingMetadata(RUN_MODES, affects_output=False, implicit_value=1)] = (
        Field(2, ge=1, le=64)
    )
    deinterlace: Annotated[Deinterlace, SettingMetadata(CLIENT_MODES, implicit_value="off")] = (
        "auto"
    )
    remote: Annotated[str | None, SettingMetadata(RUN_MODES | {Mode.PROCESSOR})] = None
    keys: Annotated[
        str | None,
        SettingMetadata(RUN_MODES | {Mode.PROCESSOR}, is_path=True, affects_output=False),
    ] = None

    play: Annotated[bool, SettingMetadata({Mode.PLAY})] = False
    keep_all: Annotated[bool, SettingMetadata({Mode.PIPE, Mode.FILE})] = False
    duration: Annotated[float | None, SettingMetadata(LIVE_MODES)] = Field(None, gt=0)
    record_source: Annotated[bool, SettingMetadata(LIVE_MODES, implicit_value=False)] = True
    view: Annotated[bool, SettingMetadata(LIVE_MODES | {Mode.REVIEW})] = False
    view_at: Annotated[str | None, SettingMetadata(LIVE_MODES | {Mode.REVIEW})] = None
    metrics: Annotated[str | None, SettingMetadata(LIVE_MODES)] = None
    capture_size: Annotated[str | None, SettingMetadata({Mode.CAMERA})] = Field(
        None, pattern=r"^\d+x\d+$"
    )
    capture_rate: Annotated[float | None, SettingMetadata({Mode.CAMERA, Mode.REVIEW})] = Field(
        None, gt=0
    )
    capture_format: Annotated[str | None, SettingMetadata({Mode.CAMERA})] = None

    @field_validator(
        "scale",
        "rule",
        "overlay_style",
        "label_position",
        "device",
        "backend",
        "placement",
        "decoder",
        "encoder",
        "deinterlace",
        "capture_size",
        "capture_format",
        mode="before",
    )
    @classmethod
    def _normalize_keyword(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("scale", mode="before")
    @classmethod
    def _parse_scale(cls, value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(r"\d[xX]?", value):
            return int(value[0])
        return value

    @field_validator("view_at", "metrics", mode="before")
    @classmethod
    def _normalize_address(cls, value: Any) -> Any:
        return value if value is None else str(value).strip().removeprefix("http://").rstrip("/")

    @field_validator("deinterlace", mode="before")
    @classmethod
    def _parse_deinterlace(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return "on" if value else "off"
        return value

    @field_validator("crop", mode="before")
    @classmethod
    def _parse_crop(cls, value: Any) -> Any:
        return None if value is None else _parse_box(value)

    @field_validator("blank", mode="before")
    @classmethod
    def _parse_blank(cls, value: Any) -> Any:
        regions = _split_items(value, ";")
        is_single_box = any(str(region).strip().isdecimal() for region in regions)
        return [_parse_box(value)] if is_single_box else list(map(_parse_box, regions))

    @field_validator("workers", mode="before")
    @classmethod
    def _parse_workers(cls, value: Any) -> Any:
        if value is None or str(value).strip().lower() == "auto":
            return None
        groups = [
            [str(name).strip() for name in _split_items(group, "+")]
            for group in _split_items(value, ",")
        ]
        listed_names = {name for group in groups for name in group}
        omitted_filters = [name for name in FILTER_STAGES if name not in listed_names]
        for name in reversed(omitted_filters):
            next_name = ALL_STAGES[ALL_STAGES.index(name) + 1]
            for group in (group for group in groups if next_name in group):
                group.insert(group.index(next_name), name)
        if tuple(name for group in groups for name in group) != ALL_STAGES or not all(groups):
            raise ValueError(
                "should name every stage once, in order, with commas between workers, "
                "as in decode+sr,trust+enhance+draw+encode"
            )
        return groups

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_path(cls, value: Any, info: ValidationInfo) -> Any:
        is_path = isinstance(value, os.PathLike) and info.field_name in FILE_SETTINGS
        return os.fspath(value) if is_path else value

    @property
    def enhancing(self) -> bool:
        return self.enhance and self.strength > 0

    @property
    def adjusting_display(self) -> bool:
        return self.shadow_lift > 0 or self.sharpen > 0

    @property
    def overlay_options(self) -> OverlayOptions:
        return OverlayOptions(self.overlay_style, self.overlay_opacity, self.label_position)

    @property
    def end(self) -> int | None:
        return None if self.last is None else self.last + 1

    @property
    def viewing(self) -> bool:
        return self.view or self.view_at is not None

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.remote and not self.keys:
            raise ValueError("remote needs keys: a client's folder from `endostream keys`")
        if not self.sr and self.scale not in ("auto", 1):
            raise ValueError(f"scale {self.scale} needs super-resolution, which is switched off")
        if self.last is not None and self.last < self.first:
            raise ValueError(f"last = {self.last} comes before first = {self.first}")
        if self.remote and (self.nbi_profile or self.stage):
            raise ValueError("a remote worker uses its own nbi_profile and stage; set them there")
        if self.crop and self.crop_surround:
            raise ValueError("give crop or crop_surround, not both")
        if self.lossless and self.encoder == "nvenc":
            raise ValueError("lossless video needs the x264 encoder")
        return self


SETTING_METADATA = {
    name: metadata
    for name, field in Settings.model_fields.items()
    for metadata in field.metadata
    if isinstance(metadata, SettingMetadata)
}


def _select_setting_names(predicate: Callable[[SettingMetadata], bool]) -> tuple[str, ...]:
    return tuple(name for name, metadata in SETTING_METADATA.items() if predicate(metadata))


FILE_SETTINGS = _select_setting_names(lambda metadata: metadata.is_path)
REMOTE_SETTINGS = _select_setting_names(lambda metadata: metadata.remote_allowed)
MACHINE_SETTINGS = _select_setting_names(lambda metadata: not metadata.affects_output)


def _parse_box(value: Any) -> tuple[int, ...]:
    parts = [str(part).strip() for part in _split_items(value, ",")]
    if len(parts) != 4 or not all(map(str.isdecimal, parts)) or 0 in map(int, parts[2:]):
        raise ValueError("should be X,Y,W,H in whole pixels, with W and H above 0")
    return tuple(map(int, parts))


def _split_items(value: Any, separator: str) -> list[Any]:
    """Return the items of a TOML list, or of a flag's value split at `separator`."""
    return list(value) if isinstance(value, list | tuple) else str(value).split(separator)


def load_settings(config: str | os.PathLike[str] | None = None, **overrides: Any) -> Settings:
    """Load the preset or TOML file `config`, and apply the `overrides` that are not None."""
    name = os.fspath(config or "capsule")
    values = read_toml(name, "run")
    for key in FILE_SETTINGS:
        if isinstance(values.get(key), str) and values[key] not in (*MODELS, "auto"):
            # A settings file means the same from any working directory.
            values[key] = str(Path(name).parent / Path(values[key]).expanduser())
    Settings.parse(values, name)  # An error in the file is reported under the file's name.
    explicit_overrides = {key: value for key, value in overrides.items() if value is not None}
    implied = {"nbi": True} if "nbi_profile" in values | explicit_overrides else {}
    return Settings.parse(implied | values | explicit_overrides, "bad setting")
