"""The bytes of wire version 2. Change `version_2_headers.json` only with the version."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import asdict

from pipeline.messaging import protocol
from stages.core.frame import (
    TENSOR_KEYS,
    Frame,
    FrameTensors,
    OutsideReason,
    SignalWarning,
    Status,
    Telemetry,
    TrustState,
)

RECORDED_HEADERS = json.loads(Path(__file__).with_name("version_2_headers.json").read_text())
SOURCE = np.zeros((2, 4, 3), np.uint8)


def create_full_frame():
    """Create a frame in which no field has its default value."""
    features = torch.zeros(1, 8, 2, 4, dtype=torch.bfloat16)
    return Frame(
        7,
        1.25,
        SOURCE,
        duration_seconds=0.5,
        pixel_aspect=Fraction(16, 15),
        reset=True,
        repeat=True,
        checkpoint=True,
        source_has_square_fov=True,
        arrival_seconds=3.5,
        notice=SignalWarning.FROZEN,
        settings_overrides={"alpha": 0.25},
        scale=2,
        nbi_applied=True,
        tensors=FrameTensors(
            source_bytes=torch.zeros(2, 4, 3, dtype=torch.uint8),
            pixels=torch.zeros(1, 3, 4, 2, 4),
            features=features.contiguous(memory_format=torch.channels_last),
            log_error=torch.zeros(1, 1, 2, 4),
            fov_mask=torch.ones(2, 4, dtype=torch.bool),
            image=torch.zeros(4, 8, 3, dtype=torch.uint8),
            block_mask=torch.zeros(2, 4, dtype=torch.bool),
        ),
        trust=TrustState(
            threshold=-np.inf, status=Status.OUTSIDE, reason=OutsideReason.BLUR, fallback=True
        ),
        telemetry=Telemetry(spans=[("sr", 2.5, 3.5)], codecs={"decoder": "software"}),
    )


def create_messages():
    frame = create_full_frame()
    full_header, _ = protocol.serialize_frame(frame)
    default_header, _ = protocol.serialize_frame(Frame(0, 0, SOURCE), ["source"])
    state, _ = protocol.serialize_state({"sr shape": (2, 4, 3), "sr_state": torch.zeros(1, 2)})
    return {
        "full frame": full_header,
        "default frame": default_header,
        "request": protocol.Request(
            {"scale": 2, "alpha": 0.25},
            True,
            default_header.fields,
            default_header.arrays,
            {"field": {"size": (4, 2)}, "crop": None},
            asdict(state),
        ),
        "state": state,
        "state request": protocol.StateRequest(),
        "error response": protocol.ErrorResponse("bad \udcff.png"),
        "end of stream": protocol.EndOfStream(),
        "credit": protocol.Credit(8),
        "ready": protocol.Ready("inproc://sr"),
        "start": protocol.Start(None),
        "frame completed": protocol.create_delivered_message(
            frame, Status.OUTSIDE, OutsideReason.BLUR
        ),
        "paused": protocol.Paused(3),
        "resume": protocol.Resume(),
        "stop": protocol.Stop(),
        "exit": protocol.Exit(),
        "worker finished": protocol.WorkerFinished(
            3, "error", True, "trace", {"host": 1.5}, [(1, 2), (4, None)]
        ),
    }


@pytest.mark.parametrize("name", RECORDED_HEADERS)
def test_header_bytes_match_recording(name):
    message = create_messages()[name]
    expected = bytes.fromhex(RECORDED_HEADERS[name])
    assert protocol.pack_header(message) == expected
    assert type(protocol.unpack_header(expected)) is type(message)


def test_every_tensor_survives_serialization():
    frame = create_full_frame()
    for key in ("mean_gain", "branch_pixels", "branch_log_error", "branch_exposure", "branch_hull"):
        setattr(frame.tensors, key, torch.tensor(1.5))
    header, parts = protocol.serialize_frame(frame)
    actual = protocol.deserialize_frame(header, [memoryview(part) for part in parts])
    assert tuple(actual.tensors.to_dict()) == TENSOR_KEYS
