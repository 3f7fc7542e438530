"""H.264 encoder settings, and a probe of whether an encoder works on this machine."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import av
import numpy as np

from stages.utils.errors import InputError, get_error_message

DEFAULT_QUANTISER = 12
EncoderName = Literal["auto", "x264", "nvenc"]
CODECS = {"x264": "libx264", "nvenc": "h264_nvenc"}


@dataclass(frozen=True)
class Encoder:
    """Encoder settings. A constant quantizer keeps the quality independent of the frame rate."""

    name: EncoderName = "x264"
    quantiser: int = DEFAULT_QUANTISER
    gpu: int = 0
    threads: int = 0
    """The number of x264 threads; 0 means one per core."""
    lossless: bool = False
    """Whether to encode lossless RGB, with x264."""

    @property
    def codec(self) -> str:
        return "libx264rgb" if self.lossless else CODECS[self.name]

    @property
    def options(self) -> dict[str, str]:
        """The FFmpeg options. Without this tuning, x264 buffers 42 frames and NVENC a few."""
        common_options = {"qp": str(0 if self.lossless else self.quantiser), "g": "50", "bf": "0"}
        if self.name == "x264":
            return common_options | {
                "preset": "ultrafast",
                "tune": "zerolatency",
                "threads": str(self.threads),
            }
        low_latency_options = {"tune": "ull", "zerolatency": "1", "delay": "0"}
        return (
            common_options
            | low_latency_options
            | {"preset": "p1", "rc": "constqp", "gpu": str(self.gpu)}
        )

    def resolve_for_size(self, width: int, height: int) -> "Encoder":
        """Resolve `auto` to NVENC if that can encode this size, and otherwise to x264.

        Raises:
            InputError: `name` is `nvenc`, and NVENC cannot encode this size.
        """
        if self.name == "x264":
            return self
        nvenc = Encoder("nvenc", self.quantiser, self.gpu)
        error_message = nvenc.find_error(width, height)
        if error_message is None:
            return nvenc
        if self.name == "nvenc":
            raise InputError(f"NVENC at {width}x{height} {error_message}; use --encoder x264")
        return Encoder("x264", self.quantiser)

    def find_error(self, width: int, height: int) -> str | None:
        """Encode and decode a test frame. Return an error message, or None on success.

        A probe is needed because FFmpeg lists NVENC whether or not a GPU supports it.
        """
        ramp = np.broadcast_to(np.linspace(16, 235, width), (height * 3 // 2, width)).astype(
            "uint8"
        )
        try:
            encoder = av.VideoCodecContext.create(self.codec, "w")
            decoder = av.VideoCodecContext.create("h264", "r")
            assert isinstance(encoder, av.VideoCodecContext)
            assert isinstance(decoder, av.VideoCodecContext)
            encoder.width = width
            encoder.height = height
            encoder.pix_fmt = "yuv420p"
            encoder.time_base = Fraction(1, 25)
            encoder.options = {**self.options}
            packets = encoder.encode(av.VideoFrame.from_ndarray(ramp.copy(), format="yuv420p"))
            frames = [frame for packet in [*packets, None] for frame in decoder.decode(packet)]
        except (av.FFmpegError, ValueError) as error:
            return f"does not start ({get_error_message(error)})"
        if len(frames) != 1 or np.abs(frames[0].to_ndarray() - ramp.astype(int)).mean() > 8:
            return "does not give back the frame that it was given"
        return None
