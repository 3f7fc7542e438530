"""Converting decoded DICOM samples to 8-bit RGB."""

import re
from copy import deepcopy
from functools import cached_property

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels.processing import apply_color_lut, convert_color_space

from stages.core.image import RgbImage
from stages.media.readers.dicom.header import DicomHeader
from stages.utils.errors import InputError

PALETTE = "PALETTE COLOR"
YCBCR_INTERPRETATIONS = ("YBR_FULL", "YBR_FULL_422")
COLOR_INTERPRETATIONS = ("RGB", *YCBCR_INTERPRETATIONS)
INTERPRETATIONS = (*COLOR_INTERPRETATIONS, "MONOCHROME1", "MONOCHROME2", PALETTE)
# These describe a transform inside a compressed stream, so they say nothing of raw samples.
CODESTREAM_INTERPRETATIONS = ("YBR_ICT", "YBR_RCT", "YBR_PARTIAL_420", "YBR_PARTIAL_422")
CHANNELS = ("Red", "Green", "Blue")


class ColorConverter:
    """Applies one file's Photometric Interpretation and palette."""

    def __init__(self, header: DicomHeader, has_codestream: bool) -> None:
        """Raise InputError if the interpretation is unknown, or contradicts the sample count."""
        self.header = header
        self.interpretation = str(header.tags.get("PhotometricInterpretation") or "")
        self.interpretation = self.interpretation.strip().upper()
        supported = [*INTERPRETATIONS, *(CODESTREAM_INTERPRETATIONS if has_codestream else ())]
        if self.interpretation not in supported:
            # Only a valid code string is quoted: a damaged header could hold anything.
            is_code = re.fullmatch(r"[A-Z0-9_ ]{0,16}", self.interpretation)
            value = repr(self.interpretation) if is_code else "that is invalid"
            raise InputError(
                f"{header.path} has the DICOM Photometric Interpretation {value}; "
                f"the supported ones are {', '.join(INTERPRETATIONS)}"
            )
        sample_count = header.tags.get("SamplesPerPixel")
        is_color = sample_count == 3 and self.interpretation in COLOR_INTERPRETATIONS
        if not (has_codestream or is_color or sample_count == 1):
            raise InputError(
                f"{header.path} has Samples per Pixel = {sample_count}, which contradicts its "
                f"Photometric Interpretation {self.interpretation}; export it again"
            )

    def convert_to_rgb(self, samples: np.ndarray, bits: int, is_ycbcr: bool) -> RgbImage:
        """Return (height, width, 3) uint8 RGB.

        Args:
            samples: Integers of shape (height, width) or (height, width, 3).
            bits: The number of significant bits in a sample.
            is_ycbcr: Whether three components are full-range YCbCr.
        """
        if samples.ndim == 2 and self.interpretation == PALETTE:
            first_index = self.header.tags.RedPaletteColorLookupTableDescriptor[1]
            return self._palette.take(samples.astype(np.intp) - first_index, axis=0, mode="clip")
        if samples.dtype.kind == "i":
            samples = samples.astype(np.int64) + (1 << bits - 1)
        values = _scale_to_uint8(samples, bits)
        if values.ndim == 2:
            gray = ~values if self.interpretation == "MONOCHROME1" else values
            return np.dstack(3 * [gray])
        if is_ycbcr:
            values = convert_color_space(values, "YBR_FULL", "RGB")
        return np.ascontiguousarray(values)

    @cached_property
    def _palette(self) -> np.ndarray:
        """The (entries, 3) uint8 table. The data decide its depth: descriptors can be wrong."""
        tags = self.header.tags
        entry_count, _, stated_bits = tags.RedPaletteColorLookupTableDescriptor
        entry_count = entry_count % (1 << 16) or 1 << 16
        byte_order = ">" if self.header.syntax == uid.ExplicitVRBigEndian else "<"
        if "RedPaletteColorLookupTableData" in tags:
            tables = [tags[f"{channel}PaletteColorLookupTableData"].value for channel in CHANNELS]
            dtype = f"{byte_order}u2" if len(tables[0]) >= 2 * entry_count else "u1"
            entries = np.stack([np.frombuffer(table, dtype, entry_count) for table in tables], 1)
        else:
            entries = _expand_segmented_palette(tags, entry_count)
        used_bits = int(entries.max()).bit_length()
        if used_bits <= 8:
            bits = 8
        elif used_bits <= stated_bits < 16:
            bits = stated_bits
        elif used_bits <= 12:  # As 16 bits, its brightest entry would be under level 16.
            bits = 10 if used_bits <= 10 else 12
        else:
            bits = 16
        return (entries >> (bits - 8)).astype(np.uint8)


def _expand_segmented_palette(tags: Dataset, entry_count: int) -> np.ndarray:
    # The first segment has opcode 0 and a length above 0, which shows the size of a word.
    word_bits = 8 if tags.SegmentedRedPaletteColorLookupTableData[1] else 16
    corrected = deepcopy(tags)
    corrected.RedPaletteColorLookupTableDescriptor = [entry_count % (1 << 16), 0, word_bits]
    return apply_color_lut(np.arange(entry_count), corrected)[:, :3]


def _scale_to_uint8(samples: np.ndarray, bits: int) -> np.ndarray:
    if bits != 8:
        samples = (samples * (255 / ((1 << bits) - 1))).round().clip(0, 255)
    return samples.astype(np.uint8, copy=False)
