from pathlib import Path
from zipfile import ZipFile

from support import generate_frames

from pipeline.review.exports import add_stills
from stages.core.frame import Frame
from stages.draw.renderer import Renderer
from stages.media.writers.tags import Tags, read_tags


def test_an_exported_still_is_tagged_as_simulated_but_its_source_is_not(in_scratch):
    frame = Frame(0, 0, generate_frames(1)[0], nbi_applied=True)
    with ZipFile("stills.zip", "w") as archive:
        add_stills(archive, Renderer(overlay=False)(frame))
    with ZipFile("stills.zip") as archive:
        archive.extractall()
    assert read_tags(Path("000000.png")) == Tags(simulated_nbi=True)
    assert read_tags(Path("000000-source.png")) == Tags()
