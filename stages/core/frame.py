"""The frame, which every stage receives and modifies."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import StrEnum
from fractions import Fraction
from typing import Any

import numpy as np
from torch import Tensor

from stages.core.image import RgbImage
from stages.core.weight_sets import Mixture
from stages.utils.errors import InputError

DEFAULT_RATE = 25  # Frames per second, for sources without timestamps.
MAX_SIDE = 8192
MAX_PIXELS = 4096 * 2304

Span = tuple[str, float, float]
"""A stage's name, and the start and end of its work on a frame, on `time.perf_counter`."""


class Status(StrEnum):
    """Whether a frame has a mask, and whether the calibration's guarantee covers it."""

    CALIBRATED = "calibrated"
    OUTSIDE = "outside calibration"
    UNCHECKED = "unchecked"


class OutsideReason(StrEnum):
    """Why a frame is outside calibration."""

    CONTENT = "unfamiliar content"
    BLUR = "blur"
    NOISE = "noise"
    COMPRESSION = "compression"
    DARKNESS = "darkness"
    FIELD_SHAPE = "field shape"
    FEW_SAMPLES = "too few samples"
    POOLED_RULE = "pooled rule"
    PARTIAL_STRENGTH = "partial strength"
    DISPLAY_CONTROL = "display control"
    CUSTOM_STAGE = "custom stage"
    DAMAGED_INPUT = "damaged input"
    NETWORK_FAILURE = "network failure"


class SignalWarning(StrEnum):
    """A problem with the signal of a live input."""

    FROZEN = "frozen"
    DAMAGED = "damaged"


def sum_stage_ms(spans: Iterable[Span]) -> dict[str, float]:
    """Return the total duration of `spans` for each stage, in milliseconds."""
    totals: dict[str, float] = {}
    for stage, start, end in spans:
        totals[stage] = totals.get(stage, 0) + (end - start) * 1000
    return totals


def check_size(width: int, height: int, name: str) -> None:
    """Raise InputError, mentioning `name`, if the size exceeds `MAX_PIXELS` or `MAX_SIDE`."""
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise InputError(
            f"{name} is {width}x{height}; the limit is the area of 4096x2304, "
            f"and {MAX_SIDE} a side. Reduce it first"
        )


@dataclass(slots=True, kw_only=True, repr=False, eq=False)
class FrameTensors:
    """The tensors that pass between stages. Field names are also the keys of the steps' ports.

    Each is None before a stage sets it and after one frees it. A repeat has none, and a
    non-finite result frees all but `fov_mask`. With a viewer, draw does not free its inputs.
    """

    source_bytes: Tensor | None = None
    """`Frame.source` on the networks' device. Set by upload; freed by the step that reads it."""
    pixels: Tensor | None = None
    """The processed image, in the sub-pixel layout.

    Set by the first of sr, enhance, display, nbi and the plug-in stage that modifies the source,
    replaced by the later ones, and freed by draw.
    """
    features: Tensor | None = None
    """The SR trunk's output. Set by sr; freed by trust, or by draw if there is no mask."""
    log_error: Tensor | None = None
    """Estimated log mean squared error of each input pixel's block: (1, 1, height, width).

    Set by trust, rescaled by enhance and display, and freed by draw.
    """
    fov_mask: Tensor | None = None
    """Boolean (height, width): False in the border and its rim, which are never masked.

    Set by trust.
    """
    image: Tensor | None = None
    """The uint8 RGB or 4:2:0 output, with the overlay. Set by draw if there are `pixels`."""
    block_mask: Tensor | None = None
    """The boolean mask, (height, width) at input size. Set by draw if there is a `log_error`."""
    mean_gain: Tensor | None = None
    """The scalar by which enhance and display multiplied the mean level. None means 1."""
    branch_pixels: Tensor | None = None
    """`pixels` before enhance. Like the fields below, only a run with a viewer has it."""
    branch_log_error: Tensor | None = None
    """`log_error` before enhance."""
    branch_exposure: Tensor | None = None
    """The enhancer's state for this frame, whether or not the run applies it."""
    branch_hull: Tensor | None = None
    """The display stage's state before this frame. Set by the first view that needs it."""

    def to_dict(self) -> dict[str, Tensor]:
        """Return the tensors that are set, by field name."""
        return {key: tensor for key in TENSOR_KEYS if (tensor := getattr(self, key)) is not None}


TENSOR_KEYS = tuple(tensor_field.name for tensor_field in fields(FrameTensors))
RENDERED_KEYS = ("image", "block_mask", "fov_mask", "mean_gain")
"""The fields of `FrameTensors` that the renderer reads."""


@dataclass(slots=True, kw_only=True)
class TrustState:
    """What the stages have determined about the reliability of a frame's pixels."""

    threshold: float | None = None
    """Blocks whose `log_error` is not under this are masked. Set by trust."""
    status: Status = Status.UNCHECKED
    """Set by trust, and downgraded by later stages. Outputs report `Result.status`."""
    reason: OutsideReason | None = None
    """Set if and only if `status` is `OUTSIDE`."""
    fallback: bool = False
    """Whether a network's result was non-finite, so that the image is bicubic and fully masked.

    Set by the step runner.
    """
    covariates: tuple[float, ...] | None = None
    """The values on which every threshold depends. Set by trust, for a run with a viewer."""
    assessed_reason: OutsideReason | None = None
    """Why the frame is out-of-distribution, whatever the settings. Set with `covariates`."""

    def mark_outside(self, reason: OutsideReason) -> None:
        """Withdraw the guarantee for `reason`, if the frame has it. The first reason stays."""
        if self.status == Status.CALIBRATED:
            self.status = Status.OUTSIDE
            self.reason = reason


@dataclass(slots=True, kw_only=True)
class Telemetry:
    """Measurements for reports and benchmarks. No pixel depends on them."""

    spans: list[Span] = field(default_factory=list)
    """Appended by the reader and for each stage, in order."""
    codecs: dict[str, str] = field(default_factory=dict)
    """For video, the `decoder` that the reader used and the `encoder` that encode used."""


@dataclass(slots=True, repr=False, eq=False)
class Frame:
    """One image and its metadata. The stage that is processing a frame owns it."""

    index: int
    """The zero-based index in the source."""
    pts_seconds: float
    """The presentation time, relative to the source's first frame."""
    source: RgbImage
    """The decoded input, upright."""
    _: KW_ONLY
    duration_seconds: float = 1 / DEFAULT_RATE
    pixel_aspect: Fraction = Fraction(1)
    reset: bool = False
    """Whether the frame is unrelated to the previous one, so that stages reset their state."""
    repeat: bool = False
    """Whether it duplicates the previous frame, whose result is reused without inference."""
    checkpoint: bool = False
    """Whether each worker saves its state before this frame, so that the run can resume here."""
    source_has_square_fov: bool = False
    """Whether the field of view was square before cropping, as a capsule endoscope's is."""
    arrival_seconds: float = 0.0
    """Its scheduled arrival time, or else the start of decoding, on `time.perf_counter`.

    The processes of a machine share that clock.
    """
    notice: SignalWarning | None = None
    settings_overrides: dict[str, Any] = field(default_factory=dict)
    """The settings tuned for a live input, here so that all stages switch on the same frame."""

    scale: int = 1
    """The ratio of the output's size to the source's. Set by sr."""
    mixture: Mixture = ()
    """The mixture of weight sets that sr used, which trust must use too."""
    nbi_applied: bool = False
    """Whether the pixels are the simulated narrow-band view. Set by nbi."""
    tensors: FrameTensors = field(default_factory=FrameTensors)
    trust: TrustState = field(default_factory=TrustState)
    telemetry: Telemetry = field(default_factory=Telemetry)

    def __post_init__(self) -> None:
        self.source = np.asarray(self.source)
        shape = self.source.shape
        dtype = self.source.dtype
        if len(shape) != 3 or shape[2] != 3 or 0 in shape or dtype != "uint8":
            raise InputError(f"a frame must be uint8 RGB (height, width, 3), not {dtype} {shape}")
        check_size(shape[1], shape[0], f"frame {self.index}")

    def __repr__(self) -> str:
        height, width, _ = self.source.shape
        status = self.trust.status
        return f"Frame({self.index}, {self.pts_seconds:.3f} s, {width}x{height}, {status})"
