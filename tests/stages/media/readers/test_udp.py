"""MPEG-TS over UDP: each frame is delivered before the next starts, and only if it is complete."""

import io
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from itertools import islice, pairwise

import av
import numpy as np
import psutil
import pytest
from decoding import encode_video, read_video
from live import TIMEOUT_SECONDS, find_free_port, wait_until
from support import generate_frames

from stages.core.frame import SignalWarning
from stages.media.readers import connect
from stages.media.readers.connect import CaptureOptions
from stages.media.readers.live import Stream
from stages.media.readers.pes_terminator import PesTerminator
from stages.media.readers.udp import open_unparsed_stream

PACKET_BYTES = 188
VIDEO_PID = 0x100
SDT_PID = 0x11
NULL_PACKET = b"\x47\x1f\xff\x10".ljust(PACKET_BYTES, b"\xff")
FRAME_COUNT = 40
GOP_SIZE = 30
PROBE_FRAME_COUNT = 20
MUXER_CASES = {
    "default": {},
    "stated lengths": {"container_options": {"omit_video_pes_length": "0"}},
    "constant rate": {"container_options": {"muxrate": "1000000", "pcr_period": "5"}},
    "audio": {"has_audio": True},
    "slices": {"options": {"slices": "3"}},
}


@cache
def encode_stream(case="default"):
    arguments = dict(MUXER_CASES[case])
    options = {"tune": "zerolatency", "qp": "12", "g": str(GOP_SIZE), "sc_threshold": "0"}
    options |= arguments.pop("options", {})
    images = generate_frames(FRAME_COUNT, 64, 48, noise=4)
    return encode_video(images, "mpegts", options=options, **arguments)


def split_bytes(content, size=PACKET_BYTES):
    return [content[offset : offset + size] for offset in range(0, len(content), size)]


def get_pid(packet):
    return int.from_bytes(packet[1:3]) & 0x1FFF


def list_video_packets(content):
    """Return the transport packets that have a video payload."""
    packets = split_bytes(content)
    return [packet for packet in packets if get_pid(packet) == VIDEO_PID and packet[3] & 0x10]


def split_frames(content):
    """Split `content` at the start of each video frame after the first."""
    offsets = [
        index * PACKET_BYTES
        for index, packet in enumerate(split_bytes(content))
        if get_pid(packet) == VIDEO_PID and packet[1] & 0x40
    ]
    return [content[start:end] for start, end in pairwise([0, *offsets[1:], None])]


def process_datagrams(datagrams):
    return b"".join(map(PesTerminator().process_datagram, datagrams))


def demux_video(content):
    with av.open(io.BytesIO(content), container_options={"fflags": "+noparse"}) as container:
        return [
            (packet.pts, bytes(packet), packet.is_corrupt)
            for packet in container.demux(video=0)
            if packet.size
        ]


def add_inner_stuffing(content):
    """Split each video packet that has no adaptation field into two stuffed ones, as is valid."""
    output = b""
    counter = 0
    for original in split_bytes(content):
        packets = [original]
        if get_pid(original) == VIDEO_PID and not original[3] & 0x20:
            field = bytes([91, 0]) + b"\xff" * 90
            packets = [
                original[:3] + b"\x30" + field + original[4:96],
                b"\x47" + VIDEO_PID.to_bytes(2) + b"\x30" + field + original[96:],
            ]
        for packet in map(bytearray, packets):
            if get_pid(packet) == VIDEO_PID:
                packet[3] = packet[3] & 0xF0 | counter % 16
                counter += 1
            output += packet
    return output


def wait_for_port(port):
    process = psutil.Process()
    wait_until(lambda: any(item.laddr.port == port for item in process.net_connections("udp")))


def send_datagrams(port, datagrams):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for datagram in datagrams:
            sender.sendto(datagram, ("127.0.0.1", port))


@contextmanager
def send_when_bound(datagrams):
    """Yield a free port, and a future that sends `datagrams` once this process has bound it."""
    port = find_free_port(socket.SOCK_DGRAM)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(wait_for_port, port)
        yield port, pool.submit(send_datagrams, port, datagrams)


@pytest.fixture
def open_stream(monkeypatch):
    """The reader stops before its read timeout, which would otherwise flush a pending frame."""
    monkeypatch.setattr(connect, "OPEN_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    monkeypatch.setattr(connect, "READ_SECONDS", TIMEOUT_SECONDS + 1)

    @contextmanager
    def open_frames(datagrams):
        stop = threading.Event()
        timer = threading.Timer(TIMEOUT_SECONDS, stop.set)
        timer.start()
        try:
            with send_when_bound(datagrams) as (port, send_future):
                stream = Stream(f"udp://127.0.0.1:{port}", CaptureOptions(), "off", None)
                with closing(stream.iterate_arrivals(stop)) as arrivals:
                    yield port, send_future, (arrival.create_frame() for arrival in arrivals)
        finally:
            timer.cancel()

    return open_frames


@pytest.mark.parametrize("datagram_size", [1316, 1472])
@pytest.mark.parametrize("case", MUXER_CASES)
def test_frame_is_delivered_before_the_next_is_sent(open_stream, tmp_path, case, datagram_size):
    content = encode_stream(case)
    chunks = split_frames(content)
    expected = [frame.source for frame in read_video(content, "file", tmp_path, "off")]
    actual = []
    early_count = 0
    initial_datagrams = split_bytes(b"".join(chunks[:PROBE_FRAME_COUNT]), datagram_size)
    with open_stream(initial_datagrams) as (port, initial_send, frames):
        actual.append(next(frames))
        initial_send.result()
        for index in range(PROBE_FRAME_COUNT, FRAME_COUNT):
            send_datagrams(port, split_bytes(chunks[index], datagram_size))
            last_packet = list_video_packets(chunks[index])[-1]
            is_exact_fit = not last_packet[3] & 0x20 or last_packet[4:6] == b"\x07\x10"
            if not is_exact_fit:
                actual += islice(frames, index + 1 - len(actual))
                assert len(actual) == index + 1
                early_count += 1
    assert early_count > 15
    assert np.array_equal([frame.source for frame in actual], expected[: len(actual)])
    assert not any(frame.notice for frame in actual)


@pytest.mark.parametrize("lost_part", ["start", "middle", "end", "all"])
def test_frames_are_labeled_from_a_loss_to_the_next_key_frame(open_stream, tmp_path, lost_part):
    content = encode_stream()
    expected = [frame.source for frame in read_video(content, "file", tmp_path, "off")]
    chunks = split_frames(content)
    lost_index = 22
    packets = list_video_packets(chunks[lost_index])
    assert 2 < len(packets) < 15
    retained_packets = {
        "start": packets[1:],
        "middle": [packets[0], *packets[2:]],
        "end": packets[:-1],
        "all": [],
    }[lost_part]
    chunks[lost_index] = b"".join(retained_packets)
    if lost_part in ("start", "all"):
        del expected[lost_index]
    intact_count = FRAME_COUNT - GOP_SIZE
    key_index = len(expected) - intact_count
    with open_stream([*filter(None, chunks), chunks[0]]) as (_, _, frames):
        actual = list(islice(frames, len(expected) - 1))
    damaged_indices = [
        index for index, frame in enumerate(actual) if frame.notice is SignalWarning.DAMAGED
    ]
    assert damaged_indices == list(range(lost_index, key_index))
    assert np.array_equal([frame.source for frame in actual[key_index:]], expected[key_index:-1])


@pytest.mark.parametrize("has_pcr", [False, True])
def test_frame_is_complete_for_every_size_of_stuffing(has_pcr):
    """With `has_pcr`, a PCR is due in every transport packet."""
    with av.open(io.BytesIO(encode_stream())) as source:
        key_frame = bytes(next(source.demux(video=0)))
        buffer = io.BytesIO()
        options = {"muxrate": "1000000", "pcr_period": "1"} if has_pcr else {}
        with av.open(buffer, "w", "mpegts", container_options=options) as output:
            stream = output.add_stream_from_template(source.streams.video[0])
            frame_count = 176 if has_pcr else 184
            for index in range(frame_count + 1):
                packet = av.Packet(key_frame + bytes(index))
                packet.stream = stream
                packet.time_base = source.streams.video[0].time_base
                packet.pts = 3600 * index
                packet.dts = packet.pts
                output.mux(packet)
    content = buffer.getvalue()
    assert demux_video(process_datagrams(split_bytes(content, 1472))) == demux_video(content)
    terminator = PesTerminator()
    chunks = split_frames(content)[:frame_count]
    assert sum(terminator.process_datagram(chunk) == chunk for chunk in chunks) == 1


@pytest.mark.parametrize("sdt", ["absent", "other provider"])
def test_other_muxer_with_inner_stuffing_is_unchanged(sdt):
    packets = split_bytes(add_inner_stuffing(encode_stream()).replace(b"FFmpeg", b"Camera"))
    if sdt == "absent":
        packets = [packet for packet in packets if get_pid(packet) != SDT_PID]
    content = b"".join(packets)
    assert demux_video(content) == demux_video(encode_stream())
    assert process_datagrams(split_bytes(content, 1316)) == content


def test_inner_stuffing_under_ffmpeg_sdt_disables_termination():
    content = add_inner_stuffing(encode_stream())
    assert process_datagrams(split_bytes(content, 1316)) == content


def test_payload_after_termination_flags_the_next_frame():
    content = add_inner_stuffing(encode_stream())
    actual = demux_video(process_datagrams(split_bytes(content)))
    assert [is_corrupt for _, _, is_corrupt in actual[:2]] == [False, True]
    assert actual[2:] == demux_video(content)[2:]


def test_new_sender_without_an_sdt_is_unchanged():
    terminator = PesTerminator()
    previous_content = encode_stream()
    terminator.process_datagram(previous_content)
    packets = list_video_packets(add_inner_stuffing(previous_content))
    assert len(list_video_packets(previous_content)) % 16  # The counter is discontinuous.
    assert terminator.process_datagram(b"".join(packets)) == b"".join(packets)


def test_192_byte_packets_are_unchanged():
    content = b"".join(bytes(4) + packet for packet in split_bytes(encode_stream()))
    assert process_datagrams(split_bytes(content, 192)) == content
    assert process_datagrams(split_bytes(content, 1472)) == content


@pytest.mark.parametrize("next_offset", [0, PACKET_BYTES - 20], ids=["unaligned", "aligned"])
def test_frame_is_not_terminated_when_the_end_of_its_last_packet_is_lost(next_offset):
    chunks = split_frames(encode_stream())
    terminator = PesTerminator()
    terminator.process_datagram(b"".join(chunks[:5]))
    datagrams = [b"".join(list_video_packets(chunks[5]))[:-20], chunks[6][next_offset:]]
    assert list(map(terminator.process_datagram, datagrams)) == datagrams


def test_frame_that_the_demuxer_skips_to_resynchronize_flags_the_next():
    chunks = split_frames(encode_stream())
    datagrams = [*chunks[:5], NULL_PACKET[:100], *chunks[5:]]
    actual = demux_video(process_datagrams(datagrams))
    expected = demux_video(encode_stream())
    assert actual[:5] == expected[:5]
    assert actual[5] == (*expected[6][:2], True)


def test_read_timeout_raises_an_error_and_restores_the_switch_interval(monkeypatch):
    monkeypatch.setattr(connect, "READ_SECONDS", 0.05)
    expected_interval = sys.getswitchinterval()
    url = f"udp://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"
    with pytest.raises(av.ExitError), open_unparsed_stream(url):
        pass
    assert sys.getswitchinterval() == pytest.approx(expected_interval, abs=2e-6)


def test_null_packets_do_not_extend_the_read_timeout(monkeypatch):
    stop = threading.Event()

    def generate_datagrams():
        yield from split_frames(encode_stream())
        while not stop.wait(0.01):
            yield NULL_PACKET

    encode_stream()
    monkeypatch.setattr(connect, "READ_SECONDS", TIMEOUT_SECONDS)
    with send_when_bound(generate_datagrams()) as (port, _):
        try:
            with open_unparsed_stream(f"udp://127.0.0.1:{port}") as (_, packets):
                monkeypatch.setattr(connect, "READ_SECONDS", 0.05)
                with pytest.raises(TimeoutError, match="no packet to demux"):
                    list(packets)
        finally:
            stop.set()
