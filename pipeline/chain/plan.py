"""The immutable, serializable description of a pipeline, from which its stages are built."""

import secrets
from typing import Self

import pydantic

from pipeline.config.settings import Settings
from pipeline.config.stage_registry import (
    ALL_STAGES,
    PIXEL_STAGES,
    PROCESSING_STAGES,
    STAGE_REGISTRY,
)
from stages.analysis.field_of_view import Box, FieldOfView
from stages.backends.backend import Backend
from stages.core.image import RgbImage
from stages.core.subpixel import SCALES
from stages.draw.layout import Layout
from stages.draw.renderer import Renderer
from stages.media.writers.encoder import Encoder
from stages.media.writers.tags import Tags
from stages.utils.config import Config
from stages.utils.errors import InputError

DEFAULT_WORKER_STARTS = {
    # This split measures fastest on two cores.
    "cpu": ("decode", "trust"),
    # One worker replays one CUDA graph, and the other two copy to and from the GPU.
    "cuda": ("decode", PROCESSING_STAGES[0], "encode"),
}
"""For each device type, the first stage of each worker."""


class SourceInfo(Config):
    """What is known of the input before its first frame is processed."""

    frame_size: tuple[int, int] | None = None
    """The width and height in pixels, after any crop."""
    field_of_view: FieldOfView | None = None
    """In the coordinates of the frames before any crop."""
    tags: Tags = Tags()
    """The input's tags. The renderer passes `simulated_nbi` on to the outputs."""
    layout: Layout | None = None
    """Selected from a recording's samples, so that it does not depend on where a run starts."""
    is_live: bool = False


class PipelinePlan(Config):
    """Which stages run, on which back end, and with which weights and calibration.

    `resolve_plan` creates it. It holds no tensors, so a worker process receives it as JSON.
    """

    settings: Settings
    source: SourceInfo = SourceInfo()
    masking: bool = True
    """If False, errors are estimated but get no threshold, so no calibration is needed."""
    reuse_repeats: bool = False
    """If True, repeated frames bypass the networks, so the frames must end in a `Renderer`."""
    yuv: bool = False
    """Whether draw produces 4:2:0 video planes instead of RGB."""
    view_key: str | None = None
    """If set, frames keep what a `ViewBranch` needs. A remote worker holds them under this key."""

    error_network_name: str | None = None
    """A shipped size or a path. None if this host estimates no errors."""
    calibration_path: str | None = None
    """None if this host computes no mask."""
    fingerprints: dict[str, str] = pydantic.Field(default_factory=dict)
    """The fingerprint of each enabled network, by kind, in execution order."""
    precision: dict[str, str] = pydantic.Field(default_factory=dict)
    """The dtype of each enabled network's convolutions, by kind."""

    @property
    def backend(self) -> Backend:
        return Backend.from_name(self.settings.backend, self.settings.device)

    @property
    def sr_model_name(self) -> str:
        settings = self.settings
        if settings.model != "auto":
            return settings.model
        scale = SCALES[0] if settings.scale == "auto" else settings.scale
        return select_default_model(self.backend.device.type, scale)

    @property
    def stage_names(self) -> tuple[str, ...]:
        """The stages that run on this host, in execution order."""
        names = [
            spec.name
            for spec in STAGE_REGISTRY
            if spec.enabled_by is None or getattr(self.settings, spec.enabled_by)
        ]
        if self.settings.remote:
            # The remote host runs these, and its client replaces draw.
            return tuple(name for name in names if name not in PIXEL_STAGES)
        return tuple(name for name in names if name != "trust" or self.error_network_name)

    @property
    def built_stage_names(self) -> set[str]:
        """`stage_names`, and enhance if the viewer's branch starts on this host."""
        has_local_branch = self.view_key and not self.settings.remote
        return {*self.stage_names, "enhance"} if has_local_branch else {*self.stage_names}

    @property
    def worker_groups(self) -> list[tuple[str, ...]]:
        """Each worker's stages."""
        required_names = self.built_stage_names
        groups = self.settings.workers or _split_stages(self.backend.device.type)
        filtered = (tuple(name for name in group if name in required_names) for group in groups)
        return [group for group in filtered if group]

    @property
    def has_transfer_stages(self) -> bool:
        """Whether frames get GPU upload and download stages. Processes use host memory anyway."""
        settings = self.settings
        is_local_threads = settings.placement == "threads" and not settings.remote
        return is_local_threads and self.backend.device.type == "cuda"

    @property
    def encoder(self) -> Encoder:
        settings = self.settings
        device = self.backend.device
        name = settings.encoder
        if name == "auto" and (device.type == "cpu" or settings.lossless):
            name = "x264"
        return Encoder(name, settings.quantiser, device.index or 0, lossless=settings.lossless)

    @property
    def crop(self) -> Box | None:
        return resolve_crop(self.settings, self.source.field_of_view)

    def with_yuv_output(self, outputs_take_yuv: bool) -> Self:
        """Return a copy that draws 4:2:0 planes if `outputs_take_yuv`, unless it is lossless."""
        return self.model_copy(update={"yuv": outputs_take_yuv and not self.settings.lossless})

    def with_view_branch(self, view_key: str | None = None) -> Self:
        """Return a copy whose frames a viewer can use, with `view_key` or else a random one."""
        return self.model_copy(update={"view_key": view_key or secrets.token_hex()})

    def create_fov_mask(self) -> RgbImage | None:
        """Return uint8 (height, width) after any crop: 1 in the field of view, 0 in the border.

        Return None if there is no border.
        """
        field_of_view = self.source.field_of_view
        if not field_of_view:
            return None
        x, y, width, height = self.crop or (0, 0, *field_of_view.size)
        fov_mask = field_of_view.create_mask(rim=False)[y : y + height, x : x + width].copy()
        return fov_mask if fov_mask.any() and not fov_mask.all() else None

    def create_renderer(self) -> Renderer:
        """Return a renderer for one sequence of frames."""
        settings = self.settings
        source = self.source
        return Renderer(
            settings.overlay,
            settings.side_by_side,
            source.tags,
            settings.overlay_options,
            source.layout,
            settings.stills,
        )

    def require_error_network(self) -> str:
        """Return `error_network_name`, or raise InputError with the reason that there is none."""
        if self.error_network_name is None:
            raise InputError(self.explain_missing_mask())
        return self.error_network_name

    def check_outputs(self, masks: str | None, csv: str | None) -> None:
        """Raise InputError if `masks` cannot be computed, or if the classifier lacks `csv`."""
        if masks:
            self.require_mask()
        if self.settings.classifier and not csv:
            raise InputError("--classifier needs --csv, which is where its scores go")

    def require_mask(self) -> None:
        """Raise InputError unless this host or a remote worker can compute a mask."""
        if not (self.settings.remote and self.settings.sr):
            self.require_error_network()

    def explain_missing_mask(self) -> str:
        """Return the reason that `error_network_name` is None, for an error or a warning."""
        if not self.settings.sr:
            return "there is no mask without super-resolution"
        return (
            f"there is no mask, as {self.sr_model_name} has no error network; "
            "name its own with --trust-model; `endostream train trust` makes one"
        )


def select_default_model(device_type: str, scale: int) -> str:
    """Return the shipped SR model that `model = "auto"` means at `scale`."""
    if device_type == "cuda":
        return "quality"
    return "realtime" if scale == SCALES[0] else "native"


def resolve_crop(settings: Settings, field_of_view: FieldOfView | None) -> Box | None:
    """Return the `crop` setting or, with `crop_surround`, the bounds of `field_of_view`."""
    if not settings.crop_surround:
        return settings.crop
    if not field_of_view:
        raise InputError("--crop-surround needs a recording with a readable frame; use --crop")
    return field_of_view.get_bounding_box()


def _split_stages(device_type: str) -> list[list[str]]:
    groups: list[list[str]] = []
    for name in ALL_STAGES:
        if not groups or name in DEFAULT_WORKER_STARTS[device_type]:
            groups.append([])
        groups[-1].append(name)
    return groups
