"""Conversion of RGB with other primaries or another transfer function to BT.709."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from stages.core.image import RgbImage

Chromaticity = tuple[float, float]
FloatArray = NDArray[np.float64]

D65 = (0.3127, 0.3290)
ILLUMINANT_C = (0.310, 0.316)
DCI_WHITE = (0.314, 0.351)
BT709_CHROMATICITIES = ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060), D65)
# Red, green, blue and white, by the ColourPrimaries value of ISO/IEC 23091-2. The BT.601 and
# SMPTE 240M primaries are absent: they are close to those of BT.709, and are read as such.
CHROMATICITIES: dict[int, tuple[Chromaticity, ...]] = {
    4: ((0.670, 0.330), (0.210, 0.710), (0.140, 0.080), ILLUMINANT_C),  # BT.470 System M
    8: ((0.681, 0.319), (0.243, 0.692), (0.145, 0.049), ILLUMINANT_C),  # Generic film
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), D65),  # BT.2020
    10: ((1.0, 0.0), (0.0, 1.0), (0.0, 0.0), (1 / 3, 1 / 3)),  # CIE XYZ
    11: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060), DCI_WHITE),  # DCI-P3
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060), D65),  # Display P3
    256: ((0.730, 0.280), (0.165, 0.840), (0.100, -0.030), D65),  # V-Gamut, in FFmpeg alone
}
BRADFORD_MATRIX = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)

# TransferCharacteristics values of ISO/IEC 23091-2.
GAMMA22_TRANSFER = 4
LINEAR_TRANSFER = 8
SRGB_TRANSFER = 13
ST428_TRANSFER = 17
BT1886_GAMMA = 2.4
ST428_PEAK = 52.37 / 48

MAX_UINT16 = 65535
# Strips of this many pixels keep the float32 intermediates in the CPU cache.
STRIP_PIXELS = 1 << 15


def requires_conversion(primaries: int, transfer: int) -> bool:
    """Return whether RGB with these tags would look wrong if it were displayed as BT.709."""
    return primaries in CHROMATICITIES or transfer in (LINEAR_TRANSFER, ST428_TRANSFER)


def convert_to_bt709(
    image: NDArray[np.uint16], white_level: int, primaries: int, transfer: int
) -> RgbImage:
    """Convert `image` to BT.709 primaries in linear display light, clipping to the gamut.

    Args:
        image: Non-linear RGB of shape (height, width, 3).
        white_level: The sample value that stands for 1.0.
        primaries: The ColourPrimaries value of `image`.
        transfer: The TransferCharacteristics value of `image`.

    Returns:
        uint8 RGB of the same shape.
    """
    decoding_lut = _build_decoding_lut(transfer, white_level)
    encoding_lut = _build_encoding_lut(transfer)
    matrix = _compute_conversion_matrix(primaries) * float(MAX_UINT16) ** 2
    output = np.empty(image.shape, np.uint8)
    row_count = max(1, STRIP_PIXELS // image.shape[1])
    for top in range(0, len(image), row_count):
        rows = slice(top, top + row_count)
        linear = cv2.transform(cv2.LUT(image[rows], decoding_lut), matrix)
        np.clip(linear, 0, float(MAX_UINT16) ** 2, out=linear)
        lut_indices = np.sqrt(linear, out=linear).astype(np.uint16)
        output[rows] = cv2.LUT(lut_indices, encoding_lut)
    return output


def _apply_eotf(signal: FloatArray, transfer: int) -> FloatArray:
    if transfer == LINEAR_TRANSFER:
        return signal
    if transfer == ST428_TRANSFER:
        return ST428_PEAK * signal**2.6
    if transfer == SRGB_TRANSFER:
        return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return signal ** (2.2 if transfer == GAMMA22_TRANSFER else BT1886_GAMMA)


@cache
def _build_decoding_lut(transfer: int, white_level: int) -> NDArray[np.float32]:
    signal = np.minimum(np.arange(MAX_UINT16 + 1) / white_level, 1)
    return _apply_eotf(signal, transfer).astype(np.float32)


@cache
def _build_encoding_lut(transfer: int) -> NDArray[np.uint8]:
    """Map the square root of linear light, which keeps dark levels distinct in 16 bits, to uint8.

    A display gamma is kept as it is, so grey levels match those of a video with BT.709 primaries.
    """
    if transfer in (LINEAR_TRANSFER, ST428_TRANSFER):
        transfer = 1
    thresholds = _apply_eotf((np.arange(255) + 0.5) / 255, transfer)
    linear = np.linspace(0, 1, MAX_UINT16 + 1) ** 2
    return np.searchsorted(thresholds, linear).astype(np.uint8)


@cache
def _compute_conversion_matrix(primaries: int) -> FloatArray:
    """Return the matrix from linear RGB to linear BT.709, with Bradford white-point adaptation."""
    source = _compute_rgb_to_xyz(CHROMATICITIES.get(primaries, BT709_CHROMATICITIES))
    target = _compute_rgb_to_xyz(BT709_CHROMATICITIES)
    gains = (BRADFORD_MATRIX @ target.sum(axis=1)) / (BRADFORD_MATRIX @ source.sum(axis=1))
    adaptation = np.linalg.solve(BRADFORD_MATRIX, np.diag(gains) @ BRADFORD_MATRIX)
    return np.linalg.solve(target, adaptation @ source)


def _compute_rgb_to_xyz(chromaticities: tuple[Chromaticity, ...]) -> FloatArray:
    columns = np.array([(x, y, 1 - x - y) for x, y in chromaticities]).T
    primaries = columns[:, :3]
    white = columns[:, 3] / columns[1, 3]
    return primaries * np.linalg.solve(primaries, white)
