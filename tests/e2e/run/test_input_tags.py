"""An earlier run's output passes its simulated NBI tag on when it is processed again."""

from pathlib import Path

import av
import pytest
from live import pipe_to_stdin
from support import compute_max_difference, generate_frames, make_video

from endostream import run
from stages.media.readers.factory import read_frames
from stages.media.writers.tags import Tags, read_tags

PLAIN = {"sr": False, "enhance": False, "overlay": False}
pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture
def source():
    return make_video(Path("in.mp4"), generate_frames(2, 128, 64))


@pytest.mark.parametrize("name", ["first.mp4", "first/"])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, Tags()),
        ({"nbi": True}, Tags(simulated_nbi=True)),
        ({"overlay": True, "side_by_side": True}, Tags()),
    ],
    ids=str,
)
def test_a_file_passes_only_its_nbi_tag_on(source, name, settings, expected):
    run(source, name, **PLAIN | settings)
    run(name, ["second.mkv", "second/"], **PLAIN)
    assert read_tags(Path("second.mkv")) == read_tags(Path("second/000001.png")) == expected


@pytest.mark.parametrize("settings", [{"play": True}, {"placement": "processes"}], ids=str)
def test_tags_reach_the_renderer_in_other_modes(source, settings):
    run(source, "first.mp4", nbi=True, **PLAIN)
    run(
        "first.mp4",
        "second.mp4",
        workers="decode+sr+trust+enhance+draw+encode",
        **PLAIN,
        **settings,
    )
    assert read_tags(Path("second.mp4")) == Tags(simulated_nbi=True)


@pytest.mark.parametrize("name", ["first.ts", "remuxed.mkv"])
def test_a_pipe_passes_its_tags_on(source, name):
    run(source, "first.ts", nbi=True, **PLAIN)
    with av.open("first.ts") as original, av.open("remuxed.mkv", "w") as remuxed:
        stream = remuxed.add_stream_from_template(original.streams.video[0], opaque=True)
        for packet in original.demux():
            if packet.size:
                packet.stream = stream
                remuxed.mux(packet)
    with pipe_to_stdin([Path(name).read_bytes()]):
        run("-", "second/", **PLAIN)
    assert read_tags(Path("second/000000.png")) == Tags(simulated_nbi=True)


def test_an_overlay_labels_an_input_that_is_simulated_nbi(source):
    run(source, "first.mp4", nbi=True, **PLAIN)
    run("first.mp4", "second.mp4", **PLAIN | {"overlay": True})
    paths = [Path("first.mp4"), Path("second.mp4")]
    label_regions = [next(read_frames(path)).source[:8, :40] for path in paths]
    assert compute_max_difference(*label_regions) > 100
