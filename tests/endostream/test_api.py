import numpy as np
import pytest
from combing import generate_fields, weave_fields
from decoding import encode_video
from support import generate_frames

import endostream
from stages.media.readers.factory import read_frames
from stages.metrics.psnr import psnr


def test_push_returns_frame_mask_and_status_without_modifying_input():
    (image,) = generate_frames(1)
    view = image[::-1, :, ::-1]
    view.flags.writeable = False
    original = image.copy()
    for settings, scale in (({}, 4), ({"sr": False, "enhance": False}, 1)):
        result = endostream.Processor(**settings).push(view)
        assert result.frame.shape == (40 * scale, 48 * scale, 3) and result.frame.dtype == np.uint8
        assert result.mask is None if scale == 1 else result.mask.shape == (160, 192)
        assert repr(result).startswith(f"Result({48 * scale}x{40 * scale}, {result.status}")
    assert np.array_equal(image, original)


@pytest.mark.parametrize(
    "frame", [np.zeros((8, 8, 3)), np.zeros((8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8), None]
)
def test_push_rejects_arrays_that_are_not_uint8_rgb(frame):
    with pytest.raises(endostream.InputError, match="uint8 RGB"):
        endostream.Processor().push(frame)


@pytest.mark.parametrize("settings", [{}, {"deinterlace": "off"}, {"stills": True}])
def test_push_deinterlaces_combed_video_by_default_without_delay(caplog, settings):
    fields = generate_fields(16)
    processor = endostream.Processor(sr=False, enhance=False, overlay=False, **settings)
    buffer = np.empty_like(fields[0])
    for image in weave_fields(fields, "bff"):
        buffer[:] = image
        actual = processor.push(buffer).frame
        assert np.array_equal(buffer, image)
    if settings:
        assert np.array_equal(actual, buffer) and not caplog.messages
    else:
        assert psnr(actual, fields[-2]) > 40 and len(caplog.messages) == 1


def test_run_deinterlaces_unflagged_video_from_any_first_frame(tmp_path, caplog):
    fields = generate_fields(16)
    path = tmp_path / "a.nut"
    path.write_bytes(encode_video(weave_fields(fields, "tff"), "nut", "rawvideo", "rgb24"))
    endostream.run(path, tmp_path / "frames", first=5, sr=False, enhance=False, overlay=False)
    actual = [frame.source for frame in read_frames(tmp_path / "frames")]
    assert all(psnr(*pair) > 40 for pair in zip(actual, fields[10::2], strict=True))
    assert sum("interlaced" in message for message in caplog.messages) == 1
