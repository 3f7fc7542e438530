"""Opening live sources: network streams, capture devices and standard input."""

import errno
import io
import json
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer
from av.container.core import Flags

from stages.media.readers import tls, v4l2
from stages.media.readers.pipe import StandardInput
from stages.utils.errors import InputError
from stages.utils.urls import PIPE, get_url_scheme, is_stream, normalize_url, redact_url

OPEN_TIMEOUT_SECONDS = 4
READ_SECONDS = 2
CAMERA_PREFIX = "camera:"
CAMERA_FORMAT = {"win32": "dshow", "darwin": "avfoundation"}.get(sys.platform, "v4l2")
# AVFoundation accepts only a rate that the device lists, and FFmpeg's default is 29.97.
AVFOUNDATION_RATES = (30, 60, 25, 50, 29.97, 59.94, 24, 20, 15, 10, 5)

# By default, FFmpeg analyzes a stream for five seconds before it returns a frame.
LOW_LATENCY_OPTIONS = {
    "analyzeduration": "100000",
    "fpsprobesize": "0",
    "max_delay": "100000",
    "formatprobesize": "65536",
}
_DATAGRAM_OPTIONS = {"buffer_size": str(8 << 20)}
UDP_PROTOCOL_OPTIONS = _DATAGRAM_OPTIONS | {"overrun_nonfatal": "1", "fifo_size": "100000"}
# A sender that restarts does not disconnect first, and may give its video another PID.
UDP_DEMUXER_OPTIONS = {"merge_pmt_versions": "1"}
_UNUSED_TLS_OPTIONS = r".*: {'tls_verify': '1'(, 'ca_file': '[^']*')?}$"
# Each scheme's options, and the protocols that it may use. A playlist must not reach local files.
SCHEMES = {
    "rtsp": (_DATAGRAM_OPTIONS | {"rtsp_flags": "prefer_tcp"}, "rtsp,rtp,udp,tcp"),
    "rtsps": ({"rtsp_flags": "prefer_tcp"}, "rtsps,rtp,udp,tcp,tls"),
    "rtp": (_DATAGRAM_OPTIONS, "rtp,udp"),
    "udp": (UDP_PROTOCOL_OPTIONS | UDP_DEMUXER_OPTIONS, "udp"),
    "tcp": ({}, "tcp"),
    "rtmp": ({"rtmp_buffer": "100"}, "rtmp,tcp"),
    "http": ({}, "http,https,tcp,tls"),
    "https": ({}, "http,https,tcp,tls"),
}


@dataclass(frozen=True)
class CaptureOptions:
    """The mode to request from a capture device. None selects the device's default."""

    size: str | None = None
    rate: float | None = None
    format: str | None = None


def is_camera(name: str) -> bool:
    return name.startswith(CAMERA_PREFIX) or (
        name.startswith("/dev/v") and not Path(name).is_file()
    )


def is_live(name: str) -> bool:
    return is_stream(name) or is_camera(name) or name.lower().endswith(".sdp")


def check_source(name: str) -> None:
    """Raise InputError if the live source `name` has an unsupported scheme or does not exist."""
    if "://" in name and get_url_scheme(name) not in SCHEMES:
        raise InputError(
            f"cannot read {redact_url(name)}: the schemes are {', '.join(SCHEMES)}. For others, "
            "such as SRT, pipe the stream in from ffmpeg, and give - as the input"
        )
    path = _resolve_device_name(name) if is_camera(name) and CAMERA_FORMAT == "v4l2" else name
    if "://" not in name and name != PIPE and path[:1] == "/" and not Path(path).exists():
        raise InputError(
            f"{redact_url(path)} does not exist; `endostream doctor` lists the capture devices"
        )
    if name.lower().endswith(".sdp") and "://" not in name and not Path(name).is_file():
        raise InputError(f"{redact_url(name)} does not exist")
    if name == PIPE and sys.stdin.isatty():
        raise InputError("- means standard input, but nothing is piped into it")


class CertificateError(OSError):
    """The server's TLS certificate was rejected."""


def open_source(name: str, capture: CaptureOptions) -> InputContainer:
    """Open a network stream or a capture device."""
    if is_camera(name):
        return _open_camera(_resolve_device_name(name), capture)
    scheme = get_url_scheme(name)
    if not scheme:
        options = LOW_LATENCY_OPTIONS | _DATAGRAM_OPTIONS | {"protocol_whitelist": "file,rtp,udp"}
        return open_input(_read_session_description(Path(name)), "sdp", options)
    options, protocols = SCHEMES[scheme]
    options = options | LOW_LATENCY_OPTIONS | {"protocol_whitelist": protocols}
    if "tls" in protocols.split(","):
        options |= tls.get_tls_options()
        # An http URL uses these only if it redirects to https.
        warnings.filterwarnings("ignore", _UNUSED_TLS_OPTIONS, av.error.UnusedOptionWarning)
    url = normalize_url(name)
    try:
        return open_input(url, None, options)
    except av.FFmpegError as error:
        is_tls_error = scheme in tls.DEFAULT_PORTS and error.errno == errno.EIO
        if is_tls_error and (cause := tls.find_certificate_error(url, OPEN_TIMEOUT_SECONDS)):
            raise CertificateError(cause) from None
        raise


def open_standard_input(standard_input: StandardInput) -> InputContainer:
    """Open standard input with no timeout, since a pipe cannot be opened again."""
    options = LOW_LATENCY_OPTIONS | {"protocol_whitelist": "fd"}
    # Unlike `pipe:`, `fd:` can seek in a redirected file, as most MP4s need.
    source = "fd:" if standard_input.is_redirected else standard_input
    return av.open(source, "r", container_options=options)


def list_cameras() -> dict[str, str]:
    """Return each capture device's description, keyed by the source name that opens it."""
    try:
        devices = av.enumerate_input_devices(CAMERA_FORMAT)
    except (av.FFmpegError, ValueError):
        return {}
    return {
        CAMERA_PREFIX + device.name: device.description
        for device in devices
        if "video" in device.media_types
    }


def _read_session_description(path: Path) -> io.BytesIO:
    """Return the file as FFmpeg's parser needs it: in UTF-8, with line feeds."""
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), "replace")
    return io.BytesIO(text.replace("\r", "\n").encode())


def open_input(
    url: str | io.BytesIO, format_name: str | None, options: dict[str, str]
) -> InputContainer:
    """Open `url` with the timeouts of a live source."""
    timeout = (OPEN_TIMEOUT_SECONDS, READ_SECONDS)
    return av.open(url, "r", format_name, container_options=options, timeout=timeout)


def _open_camera(url: str, capture: CaptureOptions) -> InputContainer:
    # A blocking read of a device ignores the timeout. This flag has no name among the options.
    options = _build_camera_options(capture) | {"fflags": f"+{Flags.non_block.value}"}
    if CAMERA_FORMAT == "avfoundation" and capture.rate is None:
        *other_rates, last_rate = AVFOUNDATION_RATES
        for rate in other_rates:
            with suppress(av.OSError, av.ArgumentError):
                return open_input(url, CAMERA_FORMAT, options | {"framerate": str(rate)})
        options["framerate"] = str(last_rate)
    container = open_input(url, CAMERA_FORMAT, options)
    if _is_directshow_mjpeg(capture):
        _require_mjpeg(container)
    if CAMERA_FORMAT == "v4l2":
        for stream in container.streams.video:
            if stream.codec_context:
                v4l2.apply_pixel_format(stream.codec_context, v4l2.query_pixel_format(url))
    return container


def _resolve_device_name(name: str) -> str:
    name = name.removeprefix(CAMERA_PREFIX)
    if CAMERA_FORMAT == "v4l2":
        return f"/dev/video{name}" if name.isdecimal() else name
    if CAMERA_FORMAT != "dshow":
        return name
    if name.isdecimal():  # DirectShow opens devices by name alone.
        names = list(list_cameras())
        if int(name) >= len(names):
            raise OSError(
                f"the device index is {name}, but there are {len(names)} capture devices; "
                "`endostream doctor` lists them"
            )
        name = names[int(name)].removeprefix(CAMERA_PREFIX)
    return f"video={name}"


def _is_directshow_mjpeg(capture: CaptureOptions) -> bool:
    return CAMERA_FORMAT == "dshow" and capture.format == "mjpeg"


def _require_mjpeg(container: InputContainer) -> None:
    """Close `container` and raise OSError unless its video is MJPEG.

    DirectShow takes the first mode with the requested size and rate. It has no option for the
    codec, and PyAV cannot set `AVFormatContext.video_codec_id` before the device is opened.
    """
    codecs = [stream.codec_context for stream in container.streams.video]
    if not any(codec and codec.name == "mjpeg" for codec in codecs):
        container.close()
        raise OSError(
            "--capture-format is mjpeg, but DirectShow chose a mode in another format. Give a "
            "--capture-size and --capture-rate that the device offers only as MJPEG, or omit "
            "--capture-format"
        )


def _build_camera_options(capture: CaptureOptions) -> dict[str, str]:
    key = "input_format" if CAMERA_FORMAT == "v4l2" else "pixel_format"
    requested = {"video_size": capture.size, "framerate": capture.rate}
    if not _is_directshow_mjpeg(capture):
        requested[key] = capture.format
    return {name: str(value) for name, value in requested.items() if value}
