"""Reading a live source's tags from its packets, as it cannot be opened a second time."""

import av

from stages.draw.renderer import Renderer
from stages.media.readers.container import Packet
from stages.media.writers.tags import Tags, read_container_tags, read_packet_tags


class InputTagObserver:
    """Gives each connection's tags to `renderer`, which passes `simulated_nbi` on."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._awaits_keyframe = False

    def inspect_packet(self, stream: av.VideoStream, packet: Packet, is_first: bool) -> None:
        """Read the container's tags at a connection's first packet, and its first keyframe's."""
        if is_first:
            self._renderer.input_tags = read_container_tags(stream.container) or Tags()
            self._awaits_keyframe = stream.codec_context.name == "h264"
        if self._awaits_keyframe and packet.is_keyframe:
            self._awaits_keyframe = False
            self._renderer.input_tags |= read_packet_tags(packet) or Tags()
