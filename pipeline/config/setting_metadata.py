"""The metadata that each field of `Settings` carries, and the modes that it refers to."""

from collections.abc import Set
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum


class Mode(StrEnum):
    """A way of running the pipeline. Each value is its name in an error message."""

    FILE = "a run of a file or directory"
    PLAY = "a file that is played live"
    PIPE = "a run of standard input"
    STREAM = "a run of a network stream"
    CAMERA = "a run of a capture device"
    REVIEW = "review"
    PROCESSOR = "a Processor"
    WORKER = "a remote worker"


LIVE_MODES = frozenset({Mode.PLAY, Mode.PIPE, Mode.STREAM, Mode.CAMERA})
RUN_MODES = LIVE_MODES | {Mode.FILE}
DECODING_MODES = RUN_MODES | {Mode.REVIEW}
CLIENT_MODES = DECODING_MODES | {Mode.PROCESSOR}
ALL_MODES = frozenset(Mode)


@dataclass(frozen=True, eq=False)  # `Annotated` hashes its arguments, and a set has no hash.
class SettingMetadata:
    """Where one setting applies, and how the rest of the pipeline treats its value."""

    modes: Set[Mode]
    """The modes in which it applies. The others reject any value but the default."""
    _: KW_ONLY
    is_path: bool = False
    """Whether it can name a file or directory, which is relative to the settings file."""
    remote_allowed: bool = False
    """Whether a client can override it on a remote worker."""
    set_by_worker: bool = False
    """Whether a client must leave it to the remote worker."""
    affects_output: bool = True
    """Whether it can change a uint8 pixel value by more than 1, and so is part of a run's hash."""
    implicit_value: object = None
    """The value that describes what the other modes do anyway, and which they therefore accept."""
