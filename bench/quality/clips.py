"""Listing test data and running it through the pipeline."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.chain.local_pipeline import LocalPipeline
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from stages.core.frame import Frame
from stages.core.image import RgbImage
from stages.core.network import Network
from stages.data.clips import Clip
from stages.data.dataset import DatasetItem, exclude_training_groups, list_split_items

VIDEO_FRAMES = 50
Table = dict[str, dict[str, float]]
"""By row, then by column."""
log = logging.getLogger("endostream")


@dataclass(frozen=True)
class BenchmarkItem(DatasetItem):
    """A test video or image, with the directory that it was listed from."""

    directory_number: int = 1
    """The directory's position among the benchmark's arguments, starting at 1."""


def list_test_items(directories: list[Path], networks: list[Network]) -> list[BenchmarkItem]:
    """Return the test split of `directories`. Warn if `networks` trained on its procedures."""
    items = []
    for number, directory in enumerate(directories, start=1):
        for item in list_split_items(directory, "test"):
            fields = asdict(item)
            fields["group"] = f"{directory}/{item.group}"
            items.append(BenchmarkItem(**fields, directory_number=number))
    if trained_count := len(items) - len(exclude_training_groups([*items], *networks)):
        log.warning(
            "The networks trained on the procedures of %d files, so scores flatter.", trained_count
        )
    return items


def render_clip(plan: PipelinePlan, models: ModelStore, clip: Clip) -> list[RgbImage]:
    """Return the output images of `clip`, starting from an empty state."""
    pipeline = LocalPipeline(plan, models)
    frames = (Frame(index, 0, image) for index, image in enumerate(clip))
    return [pipeline.process(frame).result.frame for frame in frames]


def resize_bicubic(image: RgbImage, size: tuple[int, ...]) -> RgbImage:
    """Resize `image` to `size`, which is (width, height), with Pillow's bicubic filter."""
    return np.asarray(Image.fromarray(image).resize((size[0], size[1]), Image.Resampling.BICUBIC))
