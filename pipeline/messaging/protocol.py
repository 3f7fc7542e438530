"""The messages between workers, and between workers and their supervisor.

A message is a msgpack header, `[version, tag, fields]`, then one part for each array. Tags, field
order and encoded field names are the wire format. Field types are validated on receipt.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args

import msgpack
import msgspec
import torch
from msgspec import UNSET, Struct, UnsetType, field
from torch import Tensor

from pipeline.messaging.frame_fields import FrameFields
from stages.core.frame import Frame, FrameTensors, OutsideReason, Span, Status
from stages.core.image import RgbImage
from stages.core.stage import StageState
from stages.utils.errors import EndostreamError

VERSION = 2
WIRE_ARRAY_NAMES = {
    "source": "source",
    "source_bytes": "source_bytes",
    "pixels": "pixels",
    "features": "features",
    "log_error": "log_error",
    "fov_mask": "fov_mask",
    "image": "picture",
    "block_mask": "blocks",
    "mean_gain": "mean_gain",
    "branch_pixels": "branch_pixels",
    "branch_log_error": "branch_log_error",
    "branch_exposure": "branch_exposure",
    "branch_hull": "branch_hull",
}
"""The wire name of `Frame.source` and of each field of `FrameTensors`."""
DTYPES_BY_NAME = {
    str(dtype): dtype
    for dtype in (torch.bool, torch.uint8, torch.float32, torch.float16, torch.bfloat16)
}

ArrayLayout = tuple[str, list[int], list[int]]
"""An array's dtype name, its shape in memory order, and the logical axis of each dimension."""


class VersionError(EndostreamError):
    """The peer uses another version of this protocol."""


class _MessageBase(Struct, frozen=True, forbid_unknown_fields=True):
    """The options that all messages share."""


class FrameHeader(_MessageBase, tag="FrameHeader", frozen=True):
    """Sent downstream for each frame. If `arrays` is empty, the frame is passed by reference."""

    fields: FrameFields
    arrays: dict[str, ArrayLayout] = field(default_factory=dict)


class EndOfStream(_MessageBase, tag="End", frozen=True):
    """Sent downstream after the last frame."""


class Credit(_MessageBase, tag="Credit", frozen=True):
    """Sent upstream on receipt of a frame, to return its `amount` of credit units."""

    amount: int = field(name="room")


class Ready(_MessageBase, tag="Ready", frozen=True):
    """Tells the supervisor that the stages are loaded, and accept frames at `address`."""

    address: str | None


class Start(_MessageBase, tag="Start", frozen=True):
    """Tells a worker to start, and to send its frames to `address`."""

    address: str | None


class FrameCompleted(_MessageBase, tag="Delivered", frozen=True):
    """Sent by the last worker to the supervisor for each completed frame."""

    index: int
    arrival_seconds: float
    spans: list[Span]
    status: str
    codecs: dict[str, str]
    fallback: bool = False
    notice: str | None = None
    repeat: bool = False
    reason: str | None = None

    @property
    def done_seconds(self) -> float:
        return self.spans[-1][2]


class Paused(_MessageBase, tag="Paused", frozen=True):
    """Asks the supervisor for `Resume` once the first `frame_count` frames have been delivered."""

    frame_count: int = field(name="frames")


class Resume(_MessageBase, tag="Resume", frozen=True):
    """Tells a paused worker to continue."""


class Stop(_MessageBase, tag="Stop", frozen=True):
    """Tells a worker to accept no more frames, and to close its outputs."""


class WorkerFinished(_MessageBase, tag="Finished", frozen=True):
    """Tells the supervisor that a worker's stages are closed. `error` is set if it failed."""

    frame_count: int = field(name="frames")
    error: str | None = None
    is_input_error: bool = field(default=False, name="bad_input")
    traceback: str = ""
    peak_memory_mb: dict[str, float] = field(default_factory=dict)
    """The peak memory use of the worker's process."""
    corrupt_ranges: list[tuple[int, int | None]] = field(default_factory=list, name="damage")


class Exit(_MessageBase, tag="Exit", frozen=True):
    """Tells a worker that all have finished, so closing its sockets cannot lose a message."""


class Request(_MessageBase, tag="Request", frozen=True):
    """Sends a source image to a remote worker, which responds with a frame or `ErrorResponse`."""

    settings: dict[str, Any]
    yuv: bool
    fields: FrameFields
    arrays: dict[str, ArrayLayout]
    field_of_view: dict[str, Any] | None = None
    """The recording's `field`, and the `crop` that has been applied to the source."""
    state: dict[str, Any] | None = None
    """The fields of a `State` to restore first. Its parts follow the source."""
    view_key: str | UnsetType = UNSET
    """If set, the worker keeps the latest frames for a `ViewRequest` with this key."""


class ViewRequest(_MessageBase, tag="ViewRequest", frozen=True):
    """Asks a remote worker for a view of a frame that it has processed."""

    view_key: str
    index: int
    picture: dict[str, Any]
    """The fields of `PictureChoices`."""
    is_lossless: bool


class ViewResponse(_MessageBase, tag="View", frozen=True):
    """An `EncodedView`, whose image and any ranks are the parts."""

    info: dict[str, Any] | None
    """None if the worker no longer has the frame."""


class StateRequest(_MessageBase, tag="StateRequest", frozen=True):
    """Asks a remote worker for its `State` at a checkpoint."""


class State(_MessageBase, tag="State", frozen=True):
    """The saved state of a remote worker's stages: plain values, and a part for each tensor."""

    values: dict[str, Any]
    arrays: dict[str, ArrayLayout]


class ErrorResponse(_MessageBase, tag="Refused", frozen=True):
    """A remote worker's error response to a request."""

    reason: str


Message = (
    FrameHeader
    | EndOfStream
    | Credit
    | Ready
    | Start
    | FrameCompleted
    | Paused
    | Resume
    | Stop
    | WorkerFinished
    | Exit
    | Request
    | ViewRequest
    | ViewResponse
    | StateRequest
    | State
    | ErrorResponse
)
_MESSAGE_TYPES: dict[str, type[Message]] = {
    message_type.__struct_config__.tag: message_type for message_type in get_args(Message)
}


def pack_header(message: Message) -> bytes:
    """Encode the header of `message`."""
    envelope = [VERSION, message.__struct_config__.tag, message]
    # File names in error messages may contain surrogates, which msgspec's encoder rejects.
    return msgpack.packb(envelope, default=_get_encoded_fields, unicode_errors="replace")


def _get_encoded_fields(struct: Struct) -> dict[str, Any]:
    values = msgspec.structs.astuple(struct)
    fields = zip(struct.__struct_encode_fields__, values, strict=True)
    return {name: value for name, value in fields if value is not UNSET}


def unpack_header(header: bytes) -> Message:
    """Decode a message header.

    Raises:
        VersionError: The peer uses another protocol version.
        EndostreamError: `header` is malformed.
    """
    try:
        version, tag, fields = msgpack.unpackb(header)
        if version != VERSION:
            raise VersionError(
                f"the peer uses wire version {version!r:.20}, but this endostream uses {VERSION}; "
                "install the same release on both hosts"
            )
        return msgspec.convert(fields, _MESSAGE_TYPES[tag])
    except (
        ValueError,
        TypeError,
        KeyError,
        msgpack.UnpackException,
        msgspec.ValidationError,
    ) as error:
        raise EndostreamError("a worker sent a malformed message") from error


def create_delivered_message(
    frame: Frame, status: Status, reason: OutsideReason | None
) -> FrameCompleted:
    """Create the completion message for `frame`, which was written with `status` and `reason`."""
    return FrameCompleted(
        frame.index,
        frame.arrival_seconds,
        frame.telemetry.spans,
        status,
        frame.telemetry.codecs,
        frame.trust.fallback,
        frame.notice,
        frame.repeat,
        reason,
    )


def serialize_frame(
    frame: Frame, keys: Collection[str] = tuple(WIRE_ARRAY_NAMES)
) -> tuple[FrameHeader, list[Any]]:
    """Serialize `frame` as a header and one part for each array in `keys` that is set.

    The parts share the frame's memory, so it must not be modified afterwards.
    """
    arrays = {"source": frame.source, **frame.tensors.to_dict()}
    layouts, parts = _serialize_arrays(
        {WIRE_ARRAY_NAMES[key]: array for key, array in arrays.items() if key in keys}
    )
    return FrameHeader(FrameFields.from_frame(frame), layouts), parts


def deserialize_frame(
    header: FrameHeader, parts: Sequence[memoryview], source: RgbImage | None = None
) -> Frame:
    """Deserialize a frame. `source` is required if the message has no source array."""
    arrays = _deserialize_arrays(header.arrays, parts)
    tensors = {key: arrays[name] for key, name in WIRE_ARRAY_NAMES.items() if name in arrays}
    if "source" in tensors:
        source = tensors.pop("source").numpy()
    if source is None:
        raise EndostreamError(f"expected a frame with the array source, got {list(arrays)}")
    return header.fields.create_frame(source, FrameTensors(**tensors))


def serialize_state(saved: StageState) -> tuple[State, list[Any]]:
    """Serialize a stage's tensors, tuples and scalars."""
    tensors = {name: value for name, value in saved.items() if isinstance(value, Tensor)}
    layouts, parts = _serialize_arrays(tensors)
    return State({name: saved[name] for name in saved if name not in tensors}, layouts), parts


def deserialize_state(state: State, parts: Sequence[memoryview]) -> StageState:
    """Invert `serialize_state`. msgpack has turned tuples into lists."""
    values = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in state.values.items()
    }
    return values | _deserialize_arrays(state.arrays, parts)


def _serialize_arrays(arrays: Mapping[str, Any]) -> tuple[dict[str, ArrayLayout], list[Any]]:
    layouts = {}
    parts = []
    for name, array in arrays.items():
        tensor = torch.as_tensor(array)
        # Memory order lets channels-last tensors be sent without a copy, and keep their layout.
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        stored = tensor.permute(order).contiguous().cpu()
        layouts[name] = (str(stored.dtype), list(stored.shape), order)
        parts.append(stored.flatten().view(torch.uint8).numpy())
    return layouts, parts


def _deserialize_arrays(
    layouts: dict[str, ArrayLayout], parts: Sequence[memoryview]
) -> dict[str, Tensor]:
    tensors = {}
    for (name, (dtype, shape, order)), part in zip(layouts.items(), parts, strict=True):
        raw = torch.frombuffer(part, dtype=torch.uint8)
        if raw.data_ptr() % 4:  # Small parts may be unaligned in ZeroMQ's receive buffer.
            raw = raw.clone()
        tensors[name] = (
            raw.view(DTYPES_BY_NAME[dtype]).view(shape).movedim(list(range(len(order))), order)
        )
    return tensors
