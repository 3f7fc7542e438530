"""A frame's metadata on the wire, which does not depend on the attribute names of `Frame`."""

from fractions import Fraction
from typing import Any, Self

from msgspec import UNSET, Struct, UnsetType, field

from stages.core.frame import (
    DEFAULT_RATE,
    Frame,
    FrameTensors,
    OutsideReason,
    SignalWarning,
    Span,
    Status,
    Telemetry,
    TrustState,
)
from stages.core.image import RgbImage


class FrameFields(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys of wire version 2, in order. `name` gives a key that differs from its attribute.

    `labeled`, `side_by_side` and `masked` are constant, since no frame is sent after rendering.
    """

    index: int
    pts_seconds: float
    duration_seconds: float = 1 / DEFAULT_RATE
    pixel_aspect: tuple[int, int]
    reset: bool = False
    repeat: bool = False
    checkpoint: bool = False
    source_has_square_fov: bool = field(default=False, name="cut_from_square")
    arrival_seconds: float = 0.0
    spans: list[Span] = field(default_factory=list)
    codecs: dict[str, str] = field(default_factory=dict)
    notice: SignalWarning | None
    settings_overrides: dict[str, Any] = field(default_factory=dict, name="changes")
    scale: int = 1
    threshold: float | None = None
    status: Status
    reason: OutsideReason | None = None
    nbi_applied: bool = field(default=False, name="simulated")
    labeled: bool = False
    side_by_side: bool = False
    masked: float | None = None
    fallback: bool = False
    mixture: tuple[float, ...] | UnsetType = UNSET
    covariates: tuple[float, ...] | UnsetType = UNSET
    assessed_reason: OutsideReason | UnsetType = UNSET

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        """Return the fields of `frame` other than its arrays."""
        return cls(
            index=frame.index,
            pts_seconds=frame.pts_seconds,
            duration_seconds=frame.duration_seconds,
            pixel_aspect=frame.pixel_aspect.as_integer_ratio(),
            reset=frame.reset,
            repeat=frame.repeat,
            checkpoint=frame.checkpoint,
            source_has_square_fov=frame.source_has_square_fov,
            arrival_seconds=frame.arrival_seconds,
            spans=frame.telemetry.spans,
            codecs=frame.telemetry.codecs,
            notice=frame.notice,
            settings_overrides=frame.settings_overrides,
            scale=frame.scale,
            threshold=frame.trust.threshold,
            status=frame.trust.status,
            reason=frame.trust.reason,
            nbi_applied=frame.nbi_applied,
            fallback=frame.trust.fallback,
            mixture=frame.mixture or UNSET,
            covariates=frame.trust.covariates or UNSET,
            assessed_reason=frame.trust.assessed_reason or UNSET,
        )

    def create_frame(self, source: RgbImage, tensors: FrameTensors) -> Frame:
        """Invert `from_frame`."""
        return Frame(
            self.index,
            self.pts_seconds,
            source,
            duration_seconds=self.duration_seconds,
            pixel_aspect=Fraction(*self.pixel_aspect),
            reset=self.reset,
            repeat=self.repeat,
            checkpoint=self.checkpoint,
            source_has_square_fov=self.source_has_square_fov,
            arrival_seconds=self.arrival_seconds,
            notice=self.notice,
            settings_overrides=self.settings_overrides,
            scale=self.scale,
            mixture=() if self.mixture is UNSET else self.mixture,
            nbi_applied=self.nbi_applied,
            tensors=tensors,
            trust=TrustState(
                threshold=self.threshold,
                status=self.status,
                reason=self.reason,
                fallback=self.fallback,
                covariates=None if self.covariates is UNSET else self.covariates,
                assessed_reason=None if self.assessed_reason is UNSET else self.assessed_reason,
            ),
            telemetry=Telemetry(spans=self.spans, codecs=self.codecs),
        )
