"""The display controls and the mean gain, through whole runs."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import generate_frames, load_images, save_images

from endostream import InputError, Processor, Status, run
from endostream.cli.console import format_run_summary
from stages.data.synthetic import underexpose_image

pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.mark.parametrize("name", ["shadow_lift", "sharpen"])
@pytest.mark.parametrize("value", [-0.1, 1.1, float("nan")])
def test_control_outside_its_range_is_rejected(name, value):
    with pytest.raises(InputError, match=name):
        Processor(**{name: value})


@pytest.mark.parametrize("settings", [{"sr": False}, {"scale": 2, "shadow_lift": 1}])
def test_gain_is_the_ratio_of_mean_levels(settings):
    image = underexpose_image(generate_frames(1, 96, 64, noise=2)[0])
    result = Processor(overlay=False, **settings).push(image)
    assert result.gain > 1.5
    assert result.gain == pytest.approx(result.frame.mean() / image.mean(), rel=0.05)
    assert result.status != Status.CALIBRATED


@pytest.mark.parametrize("settings", [{}, {"shadow_lift": 1}])
def test_gain_of_a_black_frame_is_one(settings):
    processor = Processor(sr=False, backend="eager", **settings)
    assert processor.push(np.zeros((16, 16, 3), np.uint8)).gain == pytest.approx(1)


def test_csv_has_the_gain_of_each_frame_and_repeat_across_processes():
    first, second = (image // 2 for image in generate_frames(2, noise=2))
    frames = [first, first, second]
    settings = {"sr": False, "enhance": False, "overlay": False, "shadow_lift": 1}
    workers = "decode,sr+trust+enhance+display,nbi+draw+encode"
    source = save_images(Path("in"), frames)
    run(source, "out/", csv="out.csv", placement="processes", workers=workers, **settings)
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["repeat"] for row in rows] == ["0", "1", "0"]
    outputs = load_images(Path("out"))
    expected = [output.mean() / image.mean() for output, image in zip(outputs, frames, strict=True)]
    assert min(expected) > 1.1
    assert [float(row["gain"]) for row in rows] == pytest.approx(expected, abs=0.01)


def test_csv_report_and_summary_give_the_reason():
    source = save_images(Path("in"), generate_frames(1, 96, 80, noise=3) * 2)
    report = run(source, csv="out.csv", report="out.json", sharpen=0.5)
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    actual = [(row["status"], row["reason"], row["repeat"]) for row in rows]
    assert actual == [("outside calibration", "display control", repeat) for repeat in "01"]
    assert json.loads(Path("out.json").read_text())["reasons"] == {"display control": 2}

    status_counts = {"outside calibration": 5, "calibrated": 7}
    report = replace(report, status=status_counts, reasons={"blur": 3, "noise": 2})
    expected = "5 outside calibration (blur: 3, noise: 2), 7 calibrated; 1 repeats"
    assert format_run_summary(report, []).splitlines()[1] == expected
