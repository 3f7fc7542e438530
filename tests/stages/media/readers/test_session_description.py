"""SDP files as text editors save them."""

import socket

import pytest
from live import find_free_port, send_video

from stages.media.readers.connect import CaptureOptions, open_source


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n"), ("utf-8", "\r")],
)
def test_sdp_file_describes_its_stream_in_any_encoding(tmp_path, encoding, newline):
    port = find_free_port(socket.SOCK_DGRAM) // 2 * 2
    lines = ["v=0", "s=Salle d'op\u00e9ration", "c=IN IP4 127.0.0.1"]
    lines += [f"m=video {port} RTP/AVP 96", "a=rtpmap:96 H264/90000", ""]
    path = tmp_path / "scope.sdp"
    path.write_bytes(newline.join(lines).encode(encoding))
    with (
        send_video(f"rtp://127.0.0.1:{port}", "rtp"),
        open_source(str(path), CaptureOptions()) as container,
    ):
        assert [stream.codec_context.name for stream in container.streams.video] == ["h264"]
