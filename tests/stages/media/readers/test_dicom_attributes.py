"""DICOM color, timing and geometry, where attributes are unusual or contradict the pixel data."""

import io
from fractions import Fraction

import numpy as np
import pydicom
import pytest
from decoding import encode_video
from dicom import encode_jpeg, save_codestreams, save_frames
from PIL import Image
from pydicom import Dataset, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.tag import Tag
from support import compute_max_difference

from stages.media.readers.factory import open_recording, read_frames
from stages.utils.errors import InputError

RAMP = np.linspace([180, 60, 50], [230, 90, 50], 48).round().astype(np.uint8)
RED_IMAGE = np.stack(40 * [RAMP])
GRAY = {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"}


def read_first_image(path):
    return next(read_frames(path)).source


def replace_first_segment(jpeg, replacement=b""):
    """Replace the JFIF or Adobe segment that Pillow writes first."""
    return jpeg[:2] + replacement + jpeg[4 + int.from_bytes(jpeg[4:6]) :]


def encode_jpeg_with_ffmpeg(image):
    """Return a 4:4:4 JPEG with no JFIF marker, and one quantization table for all components."""
    return encode_video([image], "mjpeg", "mjpeg", "yuvj444p", {"qmax": "1", "qmin": "1"})


ADOBE_YCBCR = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01"
RGB_JPEG = encode_jpeg(RED_IMAGE, keep_rgb=True)
JPEGS = {
    "JFIF": encode_jpeg(RED_IMAGE),
    "progressive": encode_jpeg(RED_IMAGE, progressive=True),
    "Adobe YCbCr": replace_first_segment(encode_jpeg(RED_IMAGE, 1), ADOBE_YCBCR),
    "JFIF and Adobe": b"\xff\xd8" + ADOBE_YCBCR + encode_jpeg(RED_IMAGE)[2:],
    "no marker, 4:2:2": replace_first_segment(encode_jpeg(RED_IMAGE, 1)),
    "no marker, 4:4:4": replace_first_segment(encode_jpeg(RED_IMAGE)),
    "no marker, one quantization table": encode_jpeg_with_ffmpeg(RED_IMAGE),
    "Adobe RGB": RGB_JPEG,
    "RGB identifiers": replace_first_segment(RGB_JPEG),
}


@pytest.mark.parametrize("stream", JPEGS)
def test_jpeg_stream_overrides_color_attributes(tmp_path, stream):
    for interpretation in ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_PARTIAL_422", "MONOCHROME2"):
        for planar in (0, 1):
            tags = {"PhotometricInterpretation": interpretation, "PlanarConfiguration": planar}
            path = save_codestreams(tmp_path / "a", [JPEGS[stream]], **tags)
            assert compute_max_difference(read_first_image(path), RED_IMAGE) <= 4, tags


def test_attribute_decides_when_jpeg_stream_states_no_color_space(tmp_path):
    jpeg = replace_first_segment(RGB_JPEG)
    jpeg = jpeg.replace(b"R\x11\x00G\x11\x00B\x11\x00", b"\x01\x11\x00\x02\x11\x00\x03\x11\x00")
    jpeg = jpeg.replace(b"\x03R\x00G\x00B\x00", b"\x03\x01\x00\x02\x00\x03\x00")
    path = save_codestreams(tmp_path / "a", [jpeg], PhotometricInterpretation="RGB")
    assert compute_max_difference(read_first_image(path), RED_IMAGE) <= 2


def test_jpeg_stream_overrides_size_and_sample_count(tmp_path):
    gray = RED_IMAGE[..., 0]
    path = save_codestreams(tmp_path / "a", [encode_jpeg(gray)], size=(48, 40))
    assert compute_max_difference(read_first_image(path), np.dstack(3 * [gray])) <= 2


@pytest.mark.parametrize(
    ("mode", "options", "interpretation"),
    [
        ("RGB", {"no_jp2": True, "mct": 1}, "YBR_RCT"),
        ("RGB", {"no_jp2": True, "mct": 1}, "YBR_FULL"),
        ("RGB", {"no_jp2": True, "mct": 0}, "RGB"),
        ("YCbCr", {"no_jp2": True, "mct": 0}, "YBR_FULL"),
        ("YCbCr", {}, "YBR_FULL"),
    ],
)
def test_jpeg_2000_color_transform_is_applied_once(tmp_path, mode, options, interpretation):
    Image.fromarray(RED_IMAGE).convert(mode).save(file := io.BytesIO(), "JPEG2000", **options)
    tags = {"PhotometricInterpretation": interpretation, "PlanarConfiguration": 1}
    path = save_codestreams(tmp_path / "a", [file.getvalue()], uid.JPEG2000Lossless, **tags)
    assert compute_max_difference(read_first_image(path), RED_IMAGE) <= 3


@pytest.mark.parametrize("stated_bits", [8, 16])
@pytest.mark.parametrize(
    ("dtype", "gain"), [("u1", 1), *[("<u2", gain) for gain in (1, 4, 16, 256, 257)]]
)
def test_palette_depth_comes_from_its_data(tmp_path, stated_bits, dtype, gain):
    palette = np.random.default_rng(0).integers(256, size=(300, 3))
    indices = np.arange(304, dtype="<u2").reshape(16, 19)
    tags = GRAY | {"PhotometricInterpretation": "PALETTE COLOR"}
    tags |= {"BitsAllocated": 16, "BitsStored": 16}
    for channel, table in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        tags[f"{channel}PaletteColorLookupTableDescriptor"] = [300, 2, stated_bits]
        tags[f"{channel}PaletteColorLookupTableData"] = (table * gain).astype(dtype).tobytes()
    actual = read_first_image(save_frames(tmp_path / "a", [indices], **tags))
    assert np.array_equal(actual, palette[(indices.astype(int) - 2).clip(0, 299)])


@pytest.mark.parametrize("stated_bits", [8, 16])
def test_segmented_palette_depth_comes_from_its_data(tmp_path, stated_bits):
    indices = np.arange(256, dtype="u1").reshape(16, 16)
    tags = GRAY | {"PhotometricInterpretation": "PALETTE COLOR"}
    linear_ramp = np.array([0, 1, 0, 1, 255, 65535], "<u2").tobytes()
    for channel in ("Red", "Green", "Blue"):
        tags[f"{channel}PaletteColorLookupTableDescriptor"] = [256, 0, stated_bits]
        tags[f"Segmented{channel}PaletteColorLookupTableData"] = linear_ramp
    actual = read_first_image(save_frames(tmp_path / "a", [indices], **tags))
    assert np.array_equal(actual, np.dstack(3 * [indices]))


@pytest.mark.parametrize(
    ("syntax", "interpretation"),
    [
        (uid.ExplicitVRLittleEndian, "HSV"),
        (uid.ExplicitVRLittleEndian, "YBR_ICT"),
        (uid.ExplicitVRLittleEndian, "YBR_PARTIAL_422"),
        (uid.ExplicitVRLittleEndian, "MONOCHROME1"),
        (uid.JPEGBaseline8Bit, "CIELAB"),
    ],
)
def test_unsupported_interpretation_is_rejected(tmp_path, syntax, interpretation):
    tags = {"PhotometricInterpretation": interpretation}
    with pytest.raises(InputError, match=f"Photometric Interpretation '?{interpretation}"):
        open_recording(save_frames(tmp_path / "a", [RED_IMAGE], syntax, **tags))


@pytest.mark.parametrize(
    ("frame_header", "syntax", "codec"),
    [
        (b"\xff\xc1\x00\x11\x0c", uid.JPEGExtended12Bit, "12-bit JPEG"),
        (b"\xff\xc3\x00\x11\x08", uid.JPEGLosslessSV1, "JPEG Lossless"),
        (b"\xff\xc3\x00\x11\x08", uid.JPEGBaseline8Bit, "JPEG Lossless"),
        (b"\xff\xf7\x00\x11\x08", uid.JPEGLSLossless, "JPEG-LS"),
    ],
)
def test_missing_codec_is_named(tmp_path, frame_header, syntax, codec):
    if get_decoder(uid.JPEGLSLossless).is_available:
        pytest.skip("an optional JPEG codec is installed")
    jpeg = JPEGS["JFIF"].replace(b"\xff\xc0\x00\x11\x08", frame_header)
    with pytest.raises(InputError, match=f"{codec}, whose codec is not installed.*pylibjpeg"):
        open_recording(save_codestreams(tmp_path / "a", 2 * [jpeg], syntax))


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_frame_time_vector_over_64_kilobytes(tmp_path):
    increments = [0, *5000 * ["333.333", "666.667"]]
    frames = len(increments) * [np.zeros((2, 2), "u1")]
    path = save_frames(tmp_path / "a", frames, FrameTimeVector=increments, **GRAY)
    assert pydicom.dcmread(path).get_item("FrameTimeVector").VR == "UN"
    actual = [frame.pts_seconds for frame in open_recording(path).read_frames(9999)]
    assert actual == pytest.approx([4999.333333, 5000], abs=1e-6)


@pytest.mark.parametrize(
    ("pointer", "vector", "expected"),
    [
        ("FrameTime", [0, 100, 700], [0, 0.5, 1]),
        ("FrameTimeVector", [0, 100, 700], [0, 0.1, 0.8]),
        ("FrameTimeVector", [100, 700], [0, 0.1, 0.8]),
        ("FrameTimeVector", [0, 0, 0], [0, 0.5, 1]),
        ("FrameTimeVector", None, [0, 0.5, 1]),
    ],
)
def test_frame_increment_pointer_selects_timing(tmp_path, pointer, vector, expected):
    tags = {"FrameIncrementPointer": Tag(pointer), "FrameTimeVector": vector}
    path = save_frames(tmp_path / "a", 3 * [RED_IMAGE], **tags)
    assert [frame.pts_seconds for frame in read_frames(path)] == expected


def test_frame_time_vector_of_wrong_length_is_not_replaced_by_default_rate(tmp_path):
    path = save_frames(tmp_path / "a", 4 * [RED_IMAGE], FrameTime=None, FrameTimeVector=[0, 9])
    with pytest.raises(InputError, match="4 frames but 2 values"):
        open_recording(path)


def create_functional_groups(spacing):
    measures = Dataset()
    measures.PixelSpacing = spacing
    group = Dataset()
    group.PixelMeasuresSequence = [measures]
    return [group]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"PixelSpacing": [0.3, 0.4]}, Fraction(4, 3)),
        ({"PixelSpacing": [0.2, 0.1], "PixelAspectRatio": [1, 1]}, Fraction(1, 2)),
        ({"PixelSpacing": [0.1000001, 0.1]}, 1),
        ({"PixelSpacing": [0, 0], "PixelAspectRatio": [0, 0]}, 1),
        ({"ImagerPixelSpacing": [0.1, 0.2]}, 2),
        ({"SharedFunctionalGroupsSequence": create_functional_groups([0.1, 0.3])}, 3),
    ],
)
def test_pixel_spacing_sets_pixel_aspect(tmp_path, tags, expected):
    path = save_frames(tmp_path / "a", [RED_IMAGE], **tags)
    assert next(read_frames(path)).pixel_aspect == expected


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.RLELossless,
        uid.JPEGBaseline8Bit,
    ],
)
def test_preamble_and_file_meta_are_optional(tmp_path, syntax):
    path = save_frames(tmp_path / "IM0001", [RED_IMAGE, RED_IMAGE // 2], syntax)
    expected = [frame.source for frame in read_frames(path)]
    assert compute_max_difference(expected, [RED_IMAGE, RED_IMAGE // 2]) <= 3
    content = path.read_bytes()
    data_set = content[144 + int.from_bytes(content[140:144], "little") :]
    for variant in (content[128:], content[132:], data_set, content[:132] + data_set):
        path.write_bytes(variant)
        assert np.array_equal([frame.source for frame in read_frames(path)], expected)
