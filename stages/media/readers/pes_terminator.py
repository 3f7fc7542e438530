"""Making FFmpeg's MPEG-TS demuxer return a video frame as soon as its last byte has arrived.

The demuxer holds a PES packet of unstated length until the next one starts on the same PID.
FFmpeg's muxer stuffs the last transport packet of a PES packet and no other, so a padding PES
packet inserted after a stuffed transport packet releases a complete frame. The standard allows
stuffing in any transport packet, so the streams of other muxers are left unchanged.
"""

from dataclasses import dataclass

PACKET_BYTES = 188
SYNC_BYTE = b"\x47"
SDT_PID = 0x11
FFMPEG_PROVIDER_FIELD = b"\x06FFmpeg"  # The length and the name, in the service descriptor.
VIDEO_START_CODE = b"\x00\x00\x01\xe0"
PADDING_START_CODE = b"\x00\x00\x01\xbe"
COUNTER_MODULUS = 16
PCR_BYTES = 6

# Flags in byte 1 of a transport packet.
TRANSPORT_ERROR = 0x80
PAYLOAD_START = 0x40
# Flags in byte 3.
HAS_ADAPTATION_FIELD = 0x20
HAS_PAYLOAD = 0x10
# Flags of the adaptation field.
DISCONTINUITY = 0x80
RANDOM_ACCESS = 0x40
HAS_PCR = 0x10
HAS_OTHER_FIELDS = 0x0F


@dataclass
class _VideoState:
    """The state of one video PID after its latest transport packet."""

    counter: int
    is_complete: bool = False
    """Whether stuffing has marked the end of the current PES packet."""
    is_terminated: bool = False
    has_unreported_loss: bool = False


class PesTerminator:
    """Inserts transport packets into one connection's datagrams, and changes no other byte."""

    def __init__(self) -> None:
        self._partial_packet = b""
        self._states: dict[int, _VideoState] = {}
        self._is_ffmpeg = False
        """Set by each SDT. A discontinuity clears it, because the sender may have changed."""
        self._has_inner_stuffing = False
        """Whether a PES packet has continued after stuffing, despite the SDT."""

    def process_datagram(self, datagram: bytes) -> bytes:
        """Return `datagram` with any insertions. It need not hold whole transport packets."""
        data = self._partial_packet + datagram
        parts = []
        output_offset = len(self._partial_packet)
        offset = 0
        while offset < len(data):
            if not data.startswith(SYNC_BYTE, offset):
                # Resynchronize as the demuxer does, so that both miss the same packets.
                self._handle_discontinuity()
                sync_offset = data.find(SYNC_BYTE, offset)
                offset = len(data) if sync_offset < 0 else sync_offset
                continue
            if offset + PACKET_BYTES > len(data):
                break
            insertion = self._process_packet(data[offset : offset + PACKET_BYTES])
            offset += PACKET_BYTES
            if insertion:
                parts += [data[output_offset:offset], insertion]
                output_offset = offset
        self._partial_packet = data[offset:]
        # A loss can splice two packets into one, which only the bytes after it reveal.
        for pid, state in self._states.items():
            if state.is_complete and not state.is_terminated:
                state.is_terminated = True
                parts += [data[output_offset:offset], _build_padding_packet(pid, state.counter)]
                output_offset = offset
        return b"".join([*parts, data[output_offset:]])

    def _process_packet(self, packet: bytes) -> bytes:
        """Update the state, and return any error packet that must follow `packet`."""
        if not packet[3] & HAS_PAYLOAD:
            return b""
        pid = (packet[1] & 0x1F) << 8 | packet[2]
        counter = packet[3] % COUNTER_MODULUS
        is_start = bool(packet[1] & PAYLOAD_START)
        field = packet[4 : 5 + packet[4]] if packet[3] & HAS_ADAPTATION_FIELD else b""
        if is_start and pid == SDT_PID:
            self._is_ffmpeg = FFMPEG_PROVIDER_FIELD in packet
        elif is_start and packet.startswith(VIDEO_START_CODE, 4 + len(field)):
            self._states.setdefault(pid, _VideoState(counter - 1))
        state = self._states.get(pid)
        if state is None:
            return b""
        self._check_continuity(state, counter, is_start)
        state.counter = counter
        state.is_terminated = False
        state.is_complete = self._is_ffmpeg and not self._has_inner_stuffing and _is_stuffed(field)
        if not (is_start and state.has_unreported_loss):
            return b""
        state.has_unreported_loss = False
        return b"" if _get_flags(field) & RANDOM_ACCESS else _build_error_packet(pid, counter)

    def _check_continuity(self, state: _VideoState, counter: int, is_start: bool) -> None:
        if counter != (state.counter + 1) % COUNTER_MODULUS:
            self._handle_discontinuity()
        elif is_start:
            return
        elif state.is_complete:
            self._has_inner_stuffing = True
        # After a padding packet, the demuxer discards both its corruption flag and any payload.
        state.has_unreported_loss |= state.is_terminated

    def _handle_discontinuity(self) -> None:
        self._is_ffmpeg = False
        for state in self._states.values():
            state.is_complete = False


def _get_flags(field: bytes) -> int:
    """Return the flags of an adaptation `field`, which starts with its length byte."""
    return field[1] if len(field) > 1 else 0


def _is_stuffed(field: bytes) -> bool:
    """Return whether the adaptation `field` is known to be longer than its contents require."""
    flags = _get_flags(field)
    if not flags:
        return bool(field)
    required_size = 2 + PCR_BYTES if flags & HAS_PCR else 2
    return not flags & HAS_OTHER_FIELDS and len(field) > required_size


def _build_padding_packet(pid: int, counter: int) -> bytes:
    """Return a transport packet that starts a padding PES packet, and so ends the current one.

    It repeats the previous `counter`, so that the next is still in sequence. The discontinuity flag
    makes that valid.
    """
    control = HAS_ADAPTATION_FIELD | HAS_PAYLOAD | counter
    header = _build_header(PAYLOAD_START, pid, control) + bytes([1, DISCONTINUITY])
    header += PADDING_START_CODE
    padding_size = PACKET_BYTES - len(header) - 2
    return header + padding_size.to_bytes(2) + b"\xff" * padding_size


def _build_error_packet(pid: int, counter: int) -> bytes:
    """Return a transport packet with no payload that flags the current PES packet as corrupt."""
    header = _build_header(TRANSPORT_ERROR, pid, HAS_ADAPTATION_FIELD | counter)
    return (header + bytes([PACKET_BYTES - len(header) - 1, 0])).ljust(PACKET_BYTES, b"\xff")


def _build_header(flags: int, pid: int, control: int) -> bytes:
    return SYNC_BYTE + (flags << 8 | pid).to_bytes(2) + bytes([control])
