"""Editing the bytes of an encoded packet."""

import av

from stages.media.readers.container import Packet


def replace_packet_data(packet: Packet, data: bytes) -> Packet:
    """Return a new packet with `data`, and with the timing and flags of `packet` but no stream."""
    new_packet = av.Packet(len(data))  # Allocated by FFmpeg, so it has the padding that it needs.
    new_packet.update(data)
    new_packet.pts = packet.pts
    new_packet.dts = packet.dts
    new_packet.duration = packet.duration
    new_packet.is_keyframe = packet.is_keyframe
    new_packet.is_corrupt = packet.is_corrupt
    if packet.time_base:
        new_packet.time_base = packet.time_base
    return new_packet
