from fractions import Fraction

import msgpack
import numpy as np
import pytest
import torch
import zmq
from hypothesis import given
from hypothesis import strategies as st

from pipeline.messaging import protocol
from pipeline.remote.transport import MAX_CHUNKS_PER_PART, decode_message, encode_message
from stages.core.frame import Frame, OutsideReason, SignalWarning, Status, Telemetry, TrustState
from stages.utils.errors import EndostreamError

sides = st.integers(1, 6)


@given(sides, sides, st.sampled_from([torch.float32, torch.bfloat16, torch.uint8]))
def test_frame_survives_serialization_round_trip(height, width, precision):
    features = torch.rand(1, 5, height, width).to(precision, memory_format=torch.channels_last)
    source = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    metadata = {
        "index": 7,
        "pts_seconds": 1.25,
        "duration_seconds": 0.5,
        "pixel_aspect": Fraction(16, 15),
        "reset": True,
        "repeat": True,
        "checkpoint": True,
        "source_has_square_fov": True,
        "arrival_seconds": 3.5,
        "telemetry": Telemetry(spans=[("sr", 2.5, 3.5)], codecs={"decoder": "software"}),
        "trust": TrustState(
            threshold=-np.inf, status=Status.OUTSIDE, reason=OutsideReason.BLUR, fallback=True
        ),
        "nbi_applied": True,
        "notice": SignalWarning.FROZEN,
        "settings_overrides": {"alpha": 0.2},
        "scale": 2,
    }
    frame = Frame(source=source, **metadata)
    frame.tensors.pixels = torch.rand(1, 3, 4, height, width)
    frame.tensors.features = features
    header, parts = protocol.serialize_frame(frame)
    unaligned = [memoryview(bytearray(b"x" + part.tobytes()))[1:] for part in parts]
    actual = protocol.deserialize_frame(
        protocol.unpack_header(protocol.pack_header(header)), unaligned
    )
    assert actual.tensors.log_error is None
    assert {name: getattr(actual, name) for name in metadata} == metadata
    assert np.array_equal(actual.source, source) and torch.equal(
        actual.tensors.pixels, frame.tensors.pixels
    )
    assert torch.equal(actual.tensors.features, features)
    assert actual.tensors.features.is_contiguous(memory_format=torch.channels_last)


@given(st.binary(max_size=40))
def test_random_bytes_are_refused(header):
    with pytest.raises(EndostreamError):
        protocol.unpack_header(header)


@pytest.mark.parametrize(
    ("tag", "fields"),
    [
        ("Credit", {"room": "8"}),
        ("Credit", {}),
        ("Credit", {"room": 8, "extra": 1}),
        ("Finished", {"frames": 1, "damage": [[1]]}),
        ("FrameHeader", {"fields": {"index": 0}}),
        ("EndOfStream", {}),  # The class name is not the tag.
    ],
)
def test_invalid_fields_are_rejected(tag, fields):
    with pytest.raises(EndostreamError, match="malformed"):
        protocol.unpack_header(msgpack.packb([protocol.VERSION, tag, fields]))


def test_version_mismatch_is_reported():
    with pytest.raises(EndostreamError, match="wire version 1, but this endostream uses 2"):
        protocol.unpack_header(msgpack.packb([1, "End", {}]))


@given(st.lists(st.integers(1, 600_000), max_size=3))
def test_chunked_parts_are_reassembled(sizes):
    parts = [np.random.default_rng(size).bytes(size) for size in sizes]
    frames = [zmq.Frame(chunk) for chunk in encode_message(protocol.EndOfStream(), parts)]
    assert len(frames) <= 1 + len(parts) * (1 + MAX_CHUNKS_PER_PART)
    message, actual = decode_message(frames)
    assert message == protocol.EndOfStream()
    assert list(map(bytes, actual)) == parts
