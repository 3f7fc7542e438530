"""https and rtsps sources, against TLS servers on loopback."""

import re
import shutil
import socketserver
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

import pytest
from decoding import encode_video
from support import generate_frames

from stages.media.readers import tls
from stages.media.readers.connect import CaptureOptions
from stages.media.readers.live import Stream
from stages.utils.errors import InputError

SDP = b"v=0\r\nc=IN IP4 127.0.0.1\r\nm=video 0 RTP/AVP 33\r\na=control:track\r\n"
RTP_PAYLOAD_BYTES = 7 * 188


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A directory of self-signed certificates and keys, each named after its IP address."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    directory = tmp_path_factory.mktemp("certificates")
    for address in ("127.0.0.1", "127.0.0.2"):
        arguments = (
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={address} "
            f"-addext subjectAltName=IP:{address} -keyout {address}.key -out {address}.pem"
        )
        subprocess.run(
            ["openssl", *arguments.split()], cwd=directory, check=True, capture_output=True
        )
    return directory


class VideoHandler(socketserver.BaseRequestHandler):
    """Serves a transport stream by HTTP, or by RTSP with interleaved RTP."""

    def handle(self):
        context = self.server.context
        with suppress(OSError), context.wrap_socket(self.request, server_side=True) as connection:
            while request := connection.recv(4096):
                self.send_response(connection, request)

    def send_response(self, connection, request):
        content = self.server.content
        if request.startswith(b"GET"):
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + content)
            return
        body = SDP if request.startswith(b"DESCRIBE") else b""
        lines = [
            b"RTSP/1.0 200 OK",
            re.search(rb"CSeq: \d+", request)[0],
            b"Session: 1",
            b"Transport: RTP/AVP/TCP;unicast;interleaved=0-1",
            b"Content-Length: %d" % len(body),
        ]
        connection.sendall(b"\r\n".join([*lines, b"", body]))
        if request.startswith(b"PLAY"):
            for index, offset in enumerate(range(0, len(content), RTP_PAYLOAD_BYTES)):
                header = b"\x80\x21" + index.to_bytes(2) + bytes(8)
                packet = header + content[offset : offset + RTP_PAYLOAD_BYTES]
                connection.sendall(b"$\0" + len(packet).to_bytes(2) + packet)


@contextmanager
def run_server(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serve_video(scheme, certificate):
    with run_server(VideoHandler) as server:
        server.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.context.load_cert_chain(f"{certificate}.pem", f"{certificate}.key")
        server.content = encode_video(generate_frames(60, noise=30), "mpegts", options={"qp": "4"})
        yield f"{scheme}://me:CANARY@127.0.0.1:{server.server_address[1]}/scope"


def read_first_frame(url):
    stop = threading.Event()
    timer = threading.Timer(30, stop.set)  # A failure would otherwise be retried for ever.
    timer.start()
    try:
        with closing(
            Stream(url, CaptureOptions(), "auto", None).iterate_arrivals(stop)
        ) as arrivals:
            return next(arrivals).create_frame()
    finally:
        timer.cancel()


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
@pytest.mark.parametrize("trust_source", ["SSL_CERT_FILE", "system"])
def test_trusted_server_is_read(certificates, monkeypatch, scheme, trust_source):
    ca_file = str(certificates / "127.0.0.1.pem")
    monkeypatch.setenv("SSL_CERT_FILE", ca_file)
    if trust_source == "system":
        monkeypatch.delenv("SSL_CERT_FILE")
        monkeypatch.setattr(tls, "SYSTEM_CA_FILES", (str(certificates / "absent"), ca_file))
    with serve_video(scheme, certificates / "127.0.0.1") as url:
        assert read_first_frame(url).source.shape == (40, 48, 3)


def test_redirect_from_http_to_https_is_followed(certificates, monkeypatch):
    class RedirectHandler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(f"HTTP/1.0 302 Found\r\nLocation: {url}\r\n\r\n".encode())

    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "127.0.0.1.pem"))
    with (
        serve_video("https", certificates / "127.0.0.1") as url,
        run_server(RedirectHandler) as server,
    ):
        frame = read_first_frame(f"http://127.0.0.1:{server.server_address[1]}/")
    assert frame.source.shape == (40, 48, 3)


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
@pytest.mark.parametrize(
    ("served", "trusted", "message"),
    [
        ("127.0.0.1", "127.0.0.2", "certificate was rejected .self.signed.*127.0.0.2.pem"),
        ("127.0.0.2", "127.0.0.2", "certificate was rejected .IP address mismatch"),
        ("127.0.0.1", "absent", "cannot load CA certificates from .*absent.pem"),
    ],
)
def test_certificate_error_is_named(certificates, monkeypatch, scheme, served, trusted, message):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / f"{trusted}.pem"))
    with (
        serve_video(scheme, certificates / served) as url,
        pytest.raises(InputError, match=message) as error,
    ):
        read_first_frame(url)
    assert "SSL_CERT_FILE" in str(error.value)
    assert "CANARY" not in str(error.value)
