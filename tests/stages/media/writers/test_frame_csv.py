import numpy as np
import pytest

from stages.core.frame import Frame, OutsideReason, Status
from stages.core.rendered_frame import RenderedFrame, Result
from stages.media.writers.frame_csv import FrameCsvWriter, read_generated_indices
from stages.media.writers.progress import WriteProgress

IMAGE = np.zeros((2, 2, 3), np.uint8)


@pytest.mark.parametrize("scores", [{}, {"score: polyp": 0.5}], ids=str)
def test_table_with_every_reason_is_recognized_until_a_reason_is_edited(tmp_path, scores):
    path = tmp_path / "frames.csv"
    writer = FrameCsvWriter(path, list(scores), lambda frame: list(scores.values()))
    results = [Result(IMAGE, None, Status.OUTSIDE, reason=reason) for reason in OutsideReason]
    results.append(Result(IMAGE, None, Status.CALIBRATED))
    for index, result in enumerate(results):
        writer.write(IMAGE, RenderedFrame.from_frame(Frame(index, 0, IMAGE), result))
    assert read_generated_indices(path) == list(range(len(results)))
    path.write_bytes(path.read_bytes().replace(b"blur", b"polyp"))
    assert read_generated_indices(path) is None


def test_table_of_release_0_1_0_with_scores_is_recognized(tmp_path):
    path = tmp_path / "frames.csv"
    path.write_bytes(
        b"frame,seconds,masked_area,status,repeat,score: polyp\r\n"
        b"3,0.12,0.25,outside calibration,0,0.5\r\n"
    )
    assert read_generated_indices(path) == [3]


def test_resumed_table_without_redness_keeps_its_cells_and_gains_the_column(tmp_path):
    path = tmp_path / "frames.csv"
    header = b"frame,seconds,masked_area,status,repeat,gain,reason"
    path.write_bytes(header + b"\r\n0,0.0,0.25,outside calibration,0,1.5,blur\r\n")
    assert read_generated_indices(path) == [0]
    writer = FrameCsvWriter(path)
    writer.resume_after(WriteProgress(1, 0, None))
    source = np.full((2, 2, 3), (128, 40, 0), np.uint8)
    writer.write(IMAGE, RenderedFrame.from_source(Frame(1, 0.04, source)))
    assert path.read_bytes().splitlines() == [
        header + b",redness",
        b"0,0.0,0.25,outside calibration,0,1.5,blur,",
        b"1,0.04,,unchecked,0,1.0,,0.1897",
    ]
