"""A finished frame: the `Result` that the API returns, and the metadata that writers add."""

import time
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stages.core.frame import Frame, OutsideReason, SignalWarning, Status
from stages.core.image import RgbImage


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A finished frame."""

    frame: RgbImage
    blocks: NDArray[np.bool_] | None
    """The mask at input size; None when the frame is unchecked."""
    status: Status
    masked: float | None = None
    """The masked fraction of the field of view."""
    simulated: bool = False
    """Whether `frame` is the narrow-band view. The mask refers to the white-light image."""
    gain: float = 1.0
    """The mean level after the enhance and display stages, over the mean level before them."""
    reason: OutsideReason | None = None
    """Why `status` is `outside calibration`; None for any other status."""

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """The mask at output size, True where the pixels must not be trusted."""
        if self.blocks is None:
            return None
        # Unlike the row count, the width is the same for RGB and 4:2:0 images.
        scale = self.frame.shape[1] // self.blocks.shape[1]
        return self.blocks.repeat(scale, 1).repeat(scale, 0)

    def __repr__(self) -> str:
        status = f"{self.status}: {self.reason}" if self.reason else self.status
        return f"Result({self.frame.shape[1]}x{self.frame.shape[0]}, {status})"


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class RenderedFrame:
    """What writers receive. It is immutable, so the threads of several outputs can share it.

    Fields without a docstring are copied from the `Frame`.
    """

    result: Result
    """A repeat shares the previous frame's."""
    labeled: bool
    """Whether the mask or a label is drawn on the image."""
    side_by_side: bool
    """Whether a bicubic upscale of the source is to the left of the image."""
    index: int
    pts_seconds: float
    source: RgbImage
    duration_seconds: float
    pixel_aspect: Fraction
    repeat: bool
    arrival_seconds: float
    notice: SignalWarning | None
    rendered_seconds: float = field(default_factory=time.perf_counter)
    """The end of rendering, on `time.perf_counter`."""

    @classmethod
    def from_frame(
        cls, frame: Frame, result: Result, *, labeled: bool = False, side_by_side: bool = False
    ) -> Self:
        """Combine the source metadata of `frame` with its `result`."""
        return cls(
            result=result,
            labeled=labeled,
            side_by_side=side_by_side,
            index=frame.index,
            pts_seconds=frame.pts_seconds,
            source=frame.source,
            duration_seconds=frame.duration_seconds,
            pixel_aspect=frame.pixel_aspect,
            repeat=frame.repeat,
            arrival_seconds=frame.arrival_seconds,
            notice=frame.notice,
        )

    @classmethod
    def from_source(cls, frame: Frame) -> Self:
        """Return an unchecked frame whose image is `frame.source`, without a copy."""
        return cls.from_frame(frame, Result(frame.source, None, Status.UNCHECKED))
