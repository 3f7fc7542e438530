import io
import socket
from contextlib import closing
from fractions import Fraction
from itertools import product
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support import compute_max_difference, generate_frames, make_video

from stages.core.frame import Frame
from stages.draw.renderer import Renderer
from stages.encode.stage import EncodeStage
from stages.media.readers.factory import read_frames
from stages.media.readers.images import IMAGE_SUFFIXES
from stages.media.writers.encoder import Encoder
from stages.media.writers.tags import Tags, encode_image, read_tags
from stages.media.writers.video import CONTAINERS, VideoWriter

(IMAGE,) = generate_frames(1, 128, 64)
ALL_TAGS = [Tags(*flags) for flags in product((False, True), repeat=3)]
pytestmark = pytest.mark.usefixtures("in_scratch")


def write_frames(target, renderer, frame_fields, encoder=None):
    """Render and encode one frame for each dictionary of `Frame` fields."""
    with closing(EncodeStage([VideoWriter(target, encoder or Encoder())], None, renderer)) as stage:
        for index, fields in enumerate(frame_fields):
            stage.process(Frame(index, index / 25, IMAGE, **fields))


def has_top_label(image):
    return compute_max_difference(image[:8, :40], IMAGE[:8, :40]) > 100


@pytest.mark.parametrize("pixel_aspect", [Fraction(1), Fraction(2)])
@pytest.mark.parametrize("suffix", [*IMAGE_SUFFIXES, ".PNG"])
def test_image_tags_round_trip_and_leave_the_pixels_alone(suffix, pixel_aspect):
    path = Path(f"image{suffix}")
    for tags in ALL_TAGS:
        if suffix == ".bmp" and tags.simulated_nbi and not tags.overlay:
            continue
        path.write_bytes(encode_image(IMAGE, tags, pixel_aspect, suffix))
        assert read_tags(path) == tags
        with Image.open(path) as image:
            assert compute_max_difference(image, IMAGE) <= (16 if "jp" in suffix else 0)
            if pixel_aspect != 1 and suffix != ".webp":
                assert image.info["dpi"] == pytest.approx((300, 600), abs=0.1)


def test_png_mask_has_a_valid_text_chunk():
    mask = IMAGE[..., 0].copy()
    content = encode_image(mask, Tags())
    Image.open(io.BytesIO(content)).verify()  # It checks each chunk's CRC.
    image = Image.open(io.BytesIO(content))
    assert image.text == {"Description": "endostream"}
    assert np.array_equal(image, mask)


def test_bmp_has_no_metadata_so_simulated_nbi_is_labeled_on_a_copy():
    image = IMAGE.copy()
    Path("a.bmp").write_bytes(encode_image(image, Tags(simulated_nbi=True), suffix=".bmp"))
    assert has_top_label(np.asarray(Image.open("a.bmp")))
    assert read_tags(Path("a.bmp")) == Tags(overlay=True, simulated_nbi=True)
    assert np.array_equal(image, IMAGE)


def test_foreign_and_unreadable_files_have_no_tags():
    for suffix in IMAGE_SUFFIXES:
        Image.fromarray(IMAGE).save(f"foreign{suffix}")
    make_video(Path("foreign.mp4"), [IMAGE])
    for name in ("empty.png", "empty.mp4"):
        Path(name).touch()
    for name in ("text.jpg", "text.ts"):
        Path(name).write_text("endostream; overlay")
    Path("cut.png").write_bytes(encode_image(IMAGE, Tags())[:50])
    Path("directory.png").mkdir()
    paths = [*Path().iterdir(), Path("missing.png")]
    assert [path for path in paths if read_tags(path, all_frames=True)] == []


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("suffix", CONTAINERS)
def test_video_tags_are_in_the_container(suffix, lossless):
    path = Path(f"video{suffix}")
    for tags in (Tags(), Tags(overlay=True), Tags(side_by_side=True), Tags(simulated_nbi=True)):
        renderer = Renderer(tags.overlay, tags.side_by_side)
        fields = [{"nbi_applied": tags.simulated_nbi}] * 2
        write_frames(path, renderer, fields, Encoder(lossless=lossless))
        assert read_tags(path) == read_tags(path, all_frames=True) == tags
        with av.open(path) as container:
            sections = [container, *container.programs]
            assert any(str(tags) in section.metadata.values() for section in sections)
    assert not any(has_top_label(frame.source) for frame in read_frames(path))


def test_standard_output_is_tagged(capfdbinary):
    write_frames("-", Renderer(False), [{"nbi_applied": True}] * 2)
    Path("piped.ts").write_bytes(capfdbinary.readouterr().out)
    with av.open("piped.ts") as container:
        assert container.programs[0].metadata["service_provider"] == "endostream; simulated NBI"


def test_a_network_stream_shows_the_simulated_nbi_label():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        write_frames(url, Renderer(False), [{"nbi_applied": True}] * 2)
        with server.accept()[0] as connection, connection.makefile("rb") as stream:
            Path("received.ts").write_bytes(stream.read())
    assert [has_top_label(frame.source) for frame in read_frames(Path("received.ts"))] == [True] * 2
    assert read_tags(Path("received.ts")) == Tags(overlay=True, simulated_nbi=True)


def test_tags_survive_a_remux_that_drops_the_container_metadata():
    write_frames(Path("a.ts"), Renderer(True), [{}] * 2)
    with av.open("a.ts") as source, av.open("b.mp4", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    assert read_tags(Path("b.mp4")) == Tags(overlay=True)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_simulated_nbi_switched_on_in_mid_run_is_labeled_on_the_picture(suffix):
    path = Path(f"video{suffix}")
    expected = [False, False, True, True, False]
    fields = [{"nbi_applied": is_on} for is_on in expected]
    write_frames(path, Renderer(False), fields)
    assert [has_top_label(frame.source) for frame in read_frames(path)] == expected
    assert read_tags(path, all_frames=True) == Tags(overlay=True, simulated_nbi=True)
