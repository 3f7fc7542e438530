"""The figures that `bench quality` draws."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bench.quality.masks import MaskEvaluator
from pipeline.tools.plots import open_figure
from stages.core.image import RgbImage
from stages.media.writers.label import draw_label
from stages.media.writers.tags import Tags, encode_image
from stages.utils.files import write_atomic

CROP_SIDE = 128
DISPLAY_SIZE = (384, 384)


class CropGrid:
    """Holds a row of crops for the first source of each kind and degradation.

    Each crop is taken at the most detailed region of the ground truth.
    """

    def __init__(self) -> None:
        self.rows: dict[str, list[RgbImage]] = {}

    def add_row(
        self,
        row: str,
        outputs: dict[str, RgbImage],
        mask: NDArray[np.bool_] | None,
        ground_truth: RgbImage,
        with_truth: bool = True,
    ) -> None:
        if row in self.rows:
            return
        side = min(CROP_SIDE, *ground_truth.shape[:2])
        edges = np.abs(cv2.Laplacian(ground_truth[..., 1], cv2.CV_32F)).clip(
            max=20
        )  # Caps highlights.
        detail = cv2.blur(edges, (side, side), anchor=(0, 0))[
            : 1 - side or None, : 1 - side or None
        ]
        top, left = np.unravel_index(detail.argmax(), detail.shape)
        images = outputs | ({f"truth ({row})": ground_truth} if with_truth else {})
        if mask is not None:
            images["mask"] = np.dstack(3 * [mask * np.uint8(255)])
        self.rows[row] = []
        for name, image in images.items():
            crop = image[top : top + side, left : left + side]
            crop = np.array(Image.fromarray(crop).resize(DISPLAY_SIZE, Image.Resampling.NEAREST))
            draw_label(crop, name)
            self.rows[row].append(crop)

    def save(self, path: Path) -> None:
        write_atomic(
            path, encode_image(np.vstack(list(map(np.hstack, self.rows.values()))), Tags())
        )


def plot_trade_off(evaluators: dict[str, MaskEvaluator], path: Path) -> None:
    """Plot the miss rate against the masked area.

    Bounding the worst unmasked error, as Adame et al. do, is the curve's right-hand end.
    """
    with open_figure(path, (6, 4)) as figure:
        axes = figure.add_subplot(xlabel="masked, %", ylabel="failing blocks missed, %")
        for kind, evaluator in evaluators.items():
            areas, misses = evaluator.compute_trade_off()
            axes.plot(100 * areas, 100 * misses, label=kind)
        axes.set(xlim=(0, 100), ylim=(0, 30))
        axes.grid()
        axes.legend()
