"""The NAL units that precede the slices of our H.264 packets: parameter sets and tags."""

import re
from functools import lru_cache

import av

from stages.media.readers.container import Packet
from stages.media.writers.nal import (
    USER_DATA_UNREGISTERED,
    SeiMessage,
    build_sei_unit,
    join_annex_b,
    split_annex_b,
)
from stages.media.writers.packets import replace_packet_data
from stages.media.writers.tags import Tags

_UNIT_TYPE_MASK = 0x1F
_SEI = 6
_SPS = 7
_PPS = 8
# A start code, then nal_unit_type 1 or 5 with any nal_ref_idc.
_SLICE_PATTERN = re.compile(rb"\x00\x00\x01[\x01\x21\x41\x61\x25\x45\x65]")


class HeaderEditor:
    """Edits keyframes, and packets whose tags differ from the last. Others pass untouched.

    Each of our chroma samples is the mean of 2x2 pixels, so it lies at their center. H.264 assumes
    the left edge unless the SPS says otherwise, and FFmpeg does not pass the location to NVENC.
    """

    def __init__(self, extradata: bytes, is_subsampled: bool) -> None:
        """`extradata` is the encoder's, in Annex B format; it is empty for MPEG-TS."""
        self._is_subsampled = is_subsampled
        self._parameter_sets = self._read_units(extradata)
        self._last_tags: Tags | None = None
        # An open encoder's extradata is read-only, so an edited SPS travels in the keyframes.
        self.repeats_parameter_sets = self._parameter_sets != split_annex_b(extradata)
        """Also set it after copied packets, whose parameter sets displace ours in a decoder."""

    def edit_new_packet(self, packet: Packet, tags: Tags) -> Packet:
        """Return the packet to mux in place of one from the encoder."""
        if not packet.is_keyframe and tags == self._last_tags:
            return packet
        self._last_tags = tags
        units, slices = self._split_packet(packet)
        if packet.is_keyframe and self.repeats_parameter_sets:
            units = [*self._parameter_sets, *units]
        message = SeiMessage(USER_DATA_UNREGISTERED, tags.to_sei_payload())
        units.append(build_sei_unit(bytes([_SEI]), [message]))
        edited_packet = replace_packet_data(packet, join_annex_b(units) + slices)
        edited_packet.stream = packet.stream
        return edited_packet

    def edit_copied_packet(self, packet: Packet) -> Packet:
        """Return an interrupted run's packet, with the chroma location in any SPS that lacks it."""
        if not packet.is_keyframe:
            return packet
        units, slices = self._split_packet(packet)
        return replace_packet_data(packet, join_annex_b(units) + slices)

    def has_own_parameter_sets(self, keyframe: Packet) -> bool:
        """Return whether every parameter set in a copied keyframe is also this encoder's."""
        units, _ = self._split_packet(keyframe)
        parameter_sets = {unit for unit in units if unit[0] & _UNIT_TYPE_MASK in (_SPS, _PPS)}
        return parameter_sets <= set(self._parameter_sets)

    def _split_packet(self, packet: Packet) -> tuple[list[bytes], bytes]:
        """Return the units before the first slice, and the rest of the packet."""
        data = bytes(packet)
        match = _SLICE_PATTERN.search(data)
        offset = match.start() if match else len(data)
        return self._read_units(data[:offset]), data[offset:]

    def _read_units(self, data: bytes) -> list[bytes]:
        units = split_annex_b(data)
        if not self._is_subsampled:
            return units
        return [
            _set_chroma_location(unit) if unit[0] & _UNIT_TYPE_MASK == _SPS else unit
            for unit in units
        ]


@lru_cache(maxsize=8)
def _set_chroma_location(sps: bytes) -> bytes:
    bitstream_filter = av.BitStreamFilterContext("h264_metadata=chroma_sample_loc_type=1", "h264")
    (packet,) = bitstream_filter.filter(av.Packet(join_annex_b([sps])))
    (edited_sps,) = split_annex_b(bytes(packet))
    return edited_sps
