"""The input of `endostream demo`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stages.data.synthetic import generate_scene, underexpose_image
from stages.media.writers.video import write_video

DEMO_SIZE = (180, 144)


@contextmanager
def create_demo_video(frame_count: int) -> Iterator[Path]:
    """Yield a temporary video of a generated scene, whose second half is underexposed."""
    images = (
        image if index < frame_count / 2 else underexpose_image(image)
        for index, image in enumerate(generate_scene(*DEMO_SIZE, frame_count, noise=4))
    )
    with tempfile.TemporaryDirectory(prefix="endostream-") as directory:
        path = Path(directory) / "scene.mp4"
        write_video(path, images)
        yield path
