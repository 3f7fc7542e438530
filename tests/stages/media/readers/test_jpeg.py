import pytest
from PIL import ExifTags, Image
from support import compute_max_difference, generate_frames

from stages.media.readers.images import read_image
from stages.media.readers.jpeg import read_plain_jpeg


@pytest.mark.parametrize("orientation", [1, 2, 6])
@pytest.mark.parametrize("is_progressive", [False, True])
def test_plain_jpeg_equals_pillows_with_its_orientation(tmp_path, orientation, is_progressive):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / "a.jpg"
    Image.fromarray(generate_frames(1)[0]).save(path, exif=exif, progressive=is_progressive)
    assert compute_max_difference(read_plain_jpeg(path), read_image(path)) <= 1


def test_other_files_are_left_to_pillow(tmp_path):
    image = Image.fromarray(generate_frames(1)[0])
    image.save(tmp_path / "a.jpg")
    content = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "truncated.jpg").write_bytes(content[:-40])
    (tmp_path / "headerless.jpg").write_bytes(content[:4] + content[-2:])
    image.convert("CMYK").save(tmp_path / "cmyk.jpg")
    image.resize((8200, 8)).save(tmp_path / "wide.jpg")
    image.save(tmp_path / "png.jpg", "PNG")
    for name in ("truncated", "headerless", "cmyk", "wide", "png", "missing"):
        assert read_plain_jpeg(tmp_path / f"{name}.jpg") is None, name
