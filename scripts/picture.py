"""Draw docs/before-after.jpg from the synthetic scene.

python scripts/picture.py
"""

from pathlib import Path

from PIL import Image

from endostream import Processor
from stages.data.synthetic import generate_scene, underexpose_image


def draw_comparison(output: Path) -> None:
    """Write the last frame of a dark clip next to its processed version."""
    processor = Processor(side_by_side=True)
    results = [
        processor.push(underexpose_image(image)) for image in generate_scene(140, 90, 12, noise=7)
    ]
    Image.fromarray(results[-1].frame).save(output, quality=88)


if __name__ == "__main__":
    draw_comparison(Path(__file__).parents[1] / "docs/before-after.jpg")
