"""PIQE (Venkatanath et al., 2015), from 0 to 100. Lower is better."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stages.core.image import RgbImage
from stages.metrics.mscn import check_scorable, compute_mscn, split_blocks, to_grayscale

BLOCK_SIDE = 16
SEGMENT_LENGTH = 6
ACTIVITY_THRESHOLD = 0.1  # A block with a higher variance is spatially active.
IMPAIRMENT_THRESHOLD = 0.1  # An edge segment with a lower standard deviation is impaired.
# The authors' code leaves column 8 in a block's surround and removes column 9. Scores must do the
# same to be comparable with published ones.
CENTER_COLUMNS = [7, 8]
NON_SURROUND_COLUMNS = [7, 9]


def piqe(image: RgbImage) -> float:
    """Return the PIQE score of `image`, or raise `UnscorableImageError`."""
    check_scorable(image, BLOCK_SIDE)
    plane = np.pad(
        to_grayscale(image), [(0, -side % BLOCK_SIDE) for side in image.shape[:2]], "symmetric"
    )
    blocks = split_blocks(compute_mscn((plane * (255 / plane.max())).round())[0], BLOCK_SIDE)
    variance = blocks.var((1, 2), ddof=1)
    is_active = variance > ACTIVITY_THRESHOLD
    blocks = blocks[is_active]
    variance = variance[is_active]

    edges = np.concatenate([blocks[:, [0, -1]], blocks[:, :, [0, -1]].mT], axis=1)
    impaired = (
        sliding_window_view(edges, SEGMENT_LENGTH, 2).std(3, ddof=1) < IMPAIRMENT_THRESHOLD
    ).any((1, 2))
    center, surround = (
        part.std((1, 2), ddof=1)
        for part in (blocks[..., CENTER_COLUMNS], np.delete(blocks, NON_SURROUND_COLUMNS, 2))
    )
    deviation = np.sqrt(variance)
    ratio = center / np.maximum(surround, 1e-12)
    noisy = deviation > 2 * np.abs(deviation - ratio) / np.maximum(deviation, ratio)
    distortion = (impaired * (1 - variance) + noisy * variance).sum()
    return float(100 * (distortion + 1) / (len(blocks) + 1))
