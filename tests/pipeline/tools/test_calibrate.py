import cv2
import pytest
from support import generate_frames, make_video, save_images

from endostream import Processor
from pipeline.config.settings import load_settings
from pipeline.tools.calibrate import calibrate_to_file
from stages.data.dataset import DatasetItem
from stages.enhance.network import QRNet
from stages.utils.errors import InputError


def test_copied_training_procedure_is_excluded(tmp_path):
    frames = generate_frames(2)
    data = tmp_path / "data"
    save_images(data / "a", frames)
    save_images(data / "b", frames[:1])
    enhancer = QRNet.load("realtime")
    enhancer.provenance["footage"] = [DatasetItem(data / "a/0.png", "a").key]
    enhancer.save(tmp_path / "enhance")
    settings = load_settings(enhance_model=tmp_path / "enhance", alpha=0.5)
    with pytest.raises(InputError, match="there are 0"):
        calibrate_to_file(data, tmp_path / "calibration", settings, overwrite=False)


def write_pairs(directory, frames):
    """Write three procedures with ground truth at twice the size, as images if `frames` is 1."""
    for side in ("small", "large"):
        (directory / side).mkdir()
    for index in range(3):
        large = generate_frames(frames, 96, 80, seed=index, noise=8)
        small = [cv2.resize(image, (48, 40), interpolation=cv2.INTER_AREA) for image in large]
        for side, clip in (("small", small), ("large", large)):
            if frames == 1:
                save_images(directory / side, clip, [f"{index}.png"])
            else:
                make_video(directory / side / f"{index}.mkv", clip, "ffv1", "bgr0")
    return small


def calibrate_pairs(directory):
    settings = load_settings(alpha=0.25, failure_db=30)
    calibrate_to_file(directory / "small", directory / "own", settings, False, directory / "large")
    return {"calibration": directory / "own", "alpha": 0.25, "failure_db": 30}


@pytest.mark.parametrize(("frames", "later"), [(8, "calibrated"), (1, "outside calibration")])
def test_paired_calibration_covers_only_its_scale_and_conditions(tmp_path, frames, later):
    first = write_pairs(tmp_path, frames)[0]
    own = calibrate_pairs(tmp_path)
    processor = Processor(scale=2, **own)
    assert [processor.push(frame).status for frame in (first, first ^ 1)] == ["calibrated", later]
    with pytest.raises(InputError, match="no truth at 4x; use --scale 2"):
        Processor(**own)


@pytest.mark.parametrize(
    ("ground_truth", "message"),
    [(None, "needs one truth"), ((7, 96, 80), "differ in length"), ((8, 96, 96), "not 4, 2 or 1")],
    ids=["missing", "short", "misshapen"],
)
def test_mismatched_ground_truth_is_reported(tmp_path, ground_truth, message):
    write_pairs(tmp_path, 8)
    (tmp_path / "large/1.mkv").unlink()
    if ground_truth:
        make_video(tmp_path / "large/1.mp4", generate_frames(*ground_truth))
    with pytest.raises(InputError, match=message):
        calibrate_pairs(tmp_path)
    assert not (tmp_path / "own").exists()
