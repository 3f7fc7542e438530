"""The frames of one DICOM image file: raw, RLE or of the JPEG family."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import Decoder, get_decoder
from pydicom.pixels.utils import as_pixel_options, get_expected_length

from stages.core.frame import DEFAULT_RATE, Frame, check_size
from stages.core.image import RgbImage
from stages.media.readers.base import CorruptImageError, RandomAccessReader
from stages.media.readers.dicom.attributes import compute_frame_times, get_pixel_aspect
from stages.media.readers.dicom.codestream import (
    SIGNATURES,
    Codestream,
    declare_color_space,
    parse_codestream,
)
from stages.media.readers.dicom.color import YCBCR_INTERPRETATIONS, ColorConverter
from stages.media.readers.dicom.fragments import Fragment, FragmentReader
from stages.media.readers.dicom.header import DicomPixelLayout, translate_errors
from stages.utils.errors import InputError

CODEC_NAMES = {
    uid.JPEGExtended12Bit: "12-bit JPEG",
    uid.JPEGLossless: "JPEG Lossless",
    uid.JPEGLSNearLossless: "JPEG-LS",
    uid.JPEG2000: "JPEG 2000 with more than 8 bits per color",
    uid.HTJ2K: "High-Throughput JPEG 2000",
}


class DicomFrames(RandomAccessReader):
    """Reads each frame from the file when it is requested."""

    def __init__(self, layout: DicomPixelLayout) -> None:
        header = layout.header
        super().__init__(header.path)
        self.layout = layout
        with translate_errors(InputError(f"{self.path} has a damaged DICOM header")):
            has_codestream = layout.is_encapsulated and header.syntax != uid.RLELossless
            self.color = ColorConverter(header, has_codestream)
            self.options = as_pixel_options(
                header.tags,
                pixel_keyword="PixelData",
                pixel_vr=layout.value_representation,
                photometric_interpretation=self.color.interpretation,
            )
            if not layout.is_encapsulated:
                self.options["number_of_frames"] = self._count_raw_frames()
            self.expected_frames = max(
                1, min(self.options["number_of_frames"], self.path.stat().st_size)
            )
            self.times = compute_frame_times(header.tags, self.count_frames(), str(self.path))
            self.aspect = get_pixel_aspect(header.tags)
            self.frame_fragments = self._group_fragments() if layout.is_encapsulated else []
        if has_codestream:
            self._check_codec()

    def _count_raw_frames(self) -> int:
        """Count by length too, because some exporters omit Number of Frames."""
        tags = self.layout.header.tags
        stated_count = int(self.options["number_of_frames"])
        frame_bytes = get_expected_length(tags) // stated_count
        self.stored_count, excess_bytes = divmod(self.layout.length, frame_bytes)
        if self.stored_count > stated_count and (tags.get("NumberOfFrames") or excess_bytes > 1):
            raise InputError(
                f"{self.path} holds more pixels than its DICOM header states, so its frame count, "
                "size or colour format is wrong; export it again"
            )
        return max(stated_count, self.stored_count)

    def _group_fragments(self) -> list[list[Fragment]]:
        fragments = self.layout.fragments
        frame_offsets = set(self.layout.frame_offsets)
        frames: list[list[Fragment]] = []
        with self.path.open("rb") as file:
            for offset, length in fragments:
                file.seek(offset)
                if frame_offsets:
                    is_first = offset - fragments[0][0] in frame_offsets
                else:
                    is_first = len(fragments) <= self.count_frames() or file.read(8).startswith(
                        SIGNATURES
                    )
                if is_first or not frames:
                    frames.append([])
                frames[-1].append((offset, length))
        if self.layout.is_complete and len(frames) != self.count_frames():
            raise ValueError("the fragments do not match Number of Frames")
        return frames

    def _check_codec(self) -> None:
        """Raise now if the first frame has no decoder. A damaged frame is reported when read."""
        with suppress(CorruptImageError), translate_errors(CorruptImageError()):
            self._select_decoder(parse_codestream(self._read_compressed(0)))

    def _select_decoder(self, stream: Codestream | None) -> Decoder:
        syntax = stream.syntax if stream else self.layout.header.syntax
        if syntax in uid.UncompressedTransferSyntaxes:  # Encapsulated, with no stated syntax.
            syntax = uid.RLELossless
        try:
            decoder = get_decoder(syntax)
        except NotImplementedError:
            name = syntax.name if syntax.is_valid else "an invalid transfer syntax"
            raise InputError(
                f"{self.path} is in {name}, for which there is no codec; export it uncompressed"
            ) from None
        if stream is None:
            if syntax != uid.RLELossless:
                raise ValueError("the frame has no codestream header")
            return decoder
        plugins = set(decoder.available_plugins)
        is_deep_color = stream.precision > 8 and stream.component_count > 1
        if syntax == uid.JPEGExtended12Bit:
            plugins -= {"pillow", "gdcm"}  # Both decode only 8 bits of this syntax.
        elif is_deep_color:
            plugins -= {"pillow"}
        if not plugins:
            raise InputError(
                f"{self.path} is in {CODEC_NAMES[syntax]}, whose codec is not installed; "
                "run pip install 'pylibjpeg[all]' to read it"
            )
        return decoder

    def _read_frame(self, index: int) -> Frame:
        with translate_errors(CorruptImageError(f"{self.path} is truncated or damaged")):
            image = self._decode(index)
        start, end = self.times[index : index + 2].tolist()
        duration_seconds = end - start or 1 / DEFAULT_RATE
        return Frame(
            index, start, image, duration_seconds=duration_seconds, pixel_aspect=self.aspect
        )

    def _decode(self, index: int) -> RgbImage:
        if self.layout.is_encapsulated:
            content = self._read_compressed(index)
            if stream := parse_codestream(content):
                return self._decode_codestream(content, stream)
            samples = self._decompress_frame(content, None, {})
        else:
            samples = self._read_raw(index)
        is_ycbcr = self.color.interpretation in YCBCR_INTERPRETATIONS
        return self.color.convert_to_rgb(samples, self.options["bits_stored"], is_ycbcr)

    def _read_raw(self, index: int) -> np.ndarray:
        if index >= self.stored_count:
            raise ValueError("the frame lies beyond the pixel data")
        decoder = get_decoder(self.layout.header.syntax)
        with self.path.open("rb") as file:
            file.seek(self.layout.offset)
            return decoder.as_array(file, index=index, raw=True, **self.options)[0]

    def _read_compressed(self, index: int) -> bytes:
        with FragmentReader(self.path, self.frame_fragments[index]) as reader:
            return reader.readall()

    def _decode_codestream(self, content: bytes, stream: Codestream) -> RgbImage:
        """Decode with the parameters of `stream`. Attributes supply only what it leaves open."""
        check_size(stream.width, stream.height, str(self.path))
        if stream.component_count not in (1, 3):
            raise InputError(
                f"{self.path} has compressed frames of {stream.component_count} components; "
                "only 1 (gray) or 3 (color) can be read"
            )
        is_ycbcr = stream.is_ycbcr
        if is_ycbcr is None:
            is_ycbcr = self.color.interpretation.startswith(("YBR_FULL", "YBR_PARTIAL"))
        if stream.syntax == uid.JPEGBaseline8Bit:
            # pydicom's plugins disagree on whether they convert to RGB, so call Pillow directly.
            jpeg = io.BytesIO(declare_color_space(content, is_ycbcr))
            samples = np.array(Image.open(jpeg, formats=["JPEG"]))
            if self.options["pixel_representation"] and samples.ndim == 2:
                samples = samples.view(np.int8)
            return self.color.convert_to_rgb(samples, stream.precision, is_ycbcr=False)
        bits = stream.precision
        if bits <= self.options["bits_allocated"]:  # Some encoders state the container's size.
            bits = min(bits, self.options["bits_stored"])
        overrides = {
            "rows": stream.height or self.options["rows"],
            "columns": stream.width,
            "samples_per_pixel": stream.component_count,
            "photometric_interpretation": "RGB" if stream.component_count == 3 else "MONOCHROME2",
            "bits_allocated": 8 if stream.precision <= 8 else 16,
            "bits_stored": bits,
        }
        samples = self._decompress_frame(content, stream, overrides)
        return self.color.convert_to_rgb(samples, bits, is_ycbcr)

    def _decompress_frame(
        self, content: bytes, stream: Codestream | None, overrides: dict[str, Any]
    ) -> np.ndarray:
        # A codec fixes its own sample order, and a plugin that returns planes says so.
        options: dict[str, Any] = {"number_of_frames": 1, "planar_configuration": 0}
        options = self.options | options | overrides
        decoder = self._select_decoder(stream)
        return decoder.as_array(encapsulate([content]), raw=True, **options)[0]
