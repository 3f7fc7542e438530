import numpy as np
import torch

from stages.core.view import rank_blocks
from stages.draw.step import Draw


def test_ranks_give_the_mask_of_the_draw_stage_for_every_threshold():
    # 0.1 is not a float32 value, and the next threshold rounds to the same one.
    thresholds = [0.1, 0.1 + 1e-12, -3.5, np.inf, -np.inf, np.nan, 2.0]
    nearest = np.float32(0.1)
    neighbors = [np.nextafter(nearest, np.float32(bound)) for bound in (0, 1)]
    errors = [nearest, *neighbors, -3.5, -9, 2, 9, np.inf, -np.inf, np.nan]
    log_error = np.array([errors, errors], np.float32)
    fov_mask = np.array([[True], [False]]).repeat(len(errors), 1)

    ranks, min_ranks = rank_blocks(log_error, fov_mask, thresholds)

    assert np.array_equal(ranks > 0, fov_mask)
    for threshold, min_rank in zip(thresholds, min_ranks, strict=True):
        expected = Draw(overlay=False)(
            torch.zeros(1, 3, 1, *ranks.shape),
            torch.from_numpy(log_error)[None, None],
            torch.tensor(threshold),
            torch.from_numpy(fov_mask),
        )["block_mask"]
        assert np.array_equal(ranks >= min_rank, expected)
