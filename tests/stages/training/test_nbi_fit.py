import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support import generate_frames, run_cli

from endostream import InputError, Processor
from stages.nbi.profile import WAVELENGTHS, Profile
from stages.training.nbi.camera import Chart, fit_camera
from stages.training.nbi.chart import read_patch_colors, read_spectra

CHART = Chart.from_measurements()
# A camera with crosstalk, underexposure and a nonstandard tone curve.
CAMERA_RGB = (
    (0.85 * CHART.render_srgb() ** 1.15 @ (0.85 * np.eye(3) + 0.05) * 255 + 4).round().astype(int)
)
pytestmark = pytest.mark.usefixtures("in_scratch")


def write_table(rows, delimiter=",", decimal_mark=".", name="t.csv"):
    lines = (delimiter.join(str(cell).replace(".", decimal_mark) for cell in row) for row in rows)
    Path(name).write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return Path(name)


def write_photograph(colors):
    cells = np.pad(np.ones((40, 40, 1)), ((5, 5), (5, 5), (0, 0)))
    rectified = np.kron(colors.reshape(4, 6, 3), cells).astype(np.uint8)
    corners = np.float32([[380, 290], [30, 270], [50, 40], [360, 20]])  # Rotated by 180 degrees.
    homography = cv2.getPerspectiveTransform(
        np.float32([[0, 0], [300, 0], [300, 200], [0, 200]]), corners
    )
    Image.fromarray(cv2.warpPerspective(rectified, homography, (400, 300))).save("chart.png")
    return Path("chart.png"), "380,290 30,270 50,40 360,20"


def test_photograph_yields_patch_colors_and_rejects_invalid_corners():
    path, corners = write_photograph(CAMERA_RGB)
    np.testing.assert_allclose(read_patch_colors(path, corners) * 255, CAMERA_RGB)
    message_by_corners = {
        "50,40 360,20 380,290 30,270": "which corner is first",
        "1,2 3,4": "four pairs",
        "380,290 50,40 30,270 360,20": "go round",
        None: "needs the",
    }
    for invalid_corners, message in message_by_corners.items():
        with pytest.raises(InputError, match=message):
            read_patch_colors(path, invalid_corners)


@pytest.mark.parametrize(
    ("delimiter", "decimal_mark"), [(",", "."), (";", ","), ("\t", ","), (" ", ".")]
)
def test_tables_accept_spreadsheet_dialects_and_layouts(delimiter, decimal_mark):
    numbered_rows = [
        [index + 1, "patch", b, g, r] for index, (r, g, b) in enumerate(CAMERA_RGB * 1.0)
    ]
    for rows in (
        CAMERA_RGB,
        CAMERA_RGB / 255,
        [["Chart", 2027], [], ["No", "Name", "Blue", "G", "R"], *numbered_rows[::-1], [""] * 5],
    ):
        np.testing.assert_allclose(
            read_patch_colors(write_table(rows, delimiter, decimal_mark), None) * 255, CAMERA_RGB
        )
    column_layout = [["nm", *range(1, 25)], *np.c_[WAVELENGTHS, CHART.spectra.T * 100][::-1]]
    row_layout = [
        ["patch", *WAVELENGTHS],
        *([index, *row] for index, row in enumerate(CHART.spectra)),
    ]
    wavelengths_last = [[*row[1:], row[0]] for row in column_layout]
    for rows in (column_layout, column_layout[1:], row_layout, wavelengths_last):
        np.testing.assert_allclose(
            read_spectra(write_table(rows, delimiter, decimal_mark), 24), CHART.spectra
        )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (CAMERA_RGB[:23], "23 rows"),
        (CAMERA_RGB * 257, "from 0 to 255"),
        ([[index, *row] for index, row in enumerate(CAMERA_RGB)], "names the columns R, G and B"),
        ([*CAMERA_RGB[:4], [9, "n/a", 9], *CAMERA_RGB[5:]], "line 5: 'n/a' is not a plain number"),
        ([['"1,234"', 0.5, 0.5], *CAMERA_RGB[1:]], "thousands"),
        (
            [["n", "R", "G"], *([index, r, g] for index, (r, g, _) in enumerate(CAMERA_RGB))],
            "names the columns",
        ),
        ([["X", "Y", "Z"], *CAMERA_RGB], "names the columns"),
        ([], "names the columns"),
    ],
)
def test_ambiguous_tables_raise_input_error(rows, message):
    with pytest.raises(InputError, match=message):
        read_patch_colors(write_table(rows), None)


def test_permuted_patches_raise_input_error():
    with pytest.raises(InputError, match="check their order"):
        fit_camera(np.vstack([CAMERA_RGB[17::-1], CAMERA_RGB[18:]]) / 255, CHART)


@pytest.mark.slow
def test_fit_recovers_camera_and_bands():
    shipped = Profile.load()
    reference = Profile(
        shipped.camera, replace(shipped.bands, gains=shipped.bands.gains * [0.7, 1.1, 0.9])
    )
    write_table((reference.render(CHART.render_srgb()) * 255).round(), name="narrow.csv")
    write_table(np.c_[WAVELENGTHS, CHART.light], name="light.csv")
    path, corners = write_photograph(CAMERA_RGB)
    flags = ["--corners", corners, "--light", "light.csv", "--narrow-chart", "narrow.csv"]
    result = run_cli("fit", "nbi", path, "-o", "p", *flags, "--cube", "p.cube", "--json")
    fit, leave_one_out, paper = json.loads(result.stdout)["errors"].values()
    assert fit["camera_ciede2000"] < leave_one_out["camera_ciede2000"] < 2
    assert fit["bands_ciede2000"] < 2
    assert fit["spectral_rmse"] < 0.07
    assert paper["variance_percent"] == 99.64
    processor = Processor(nbi=True, nbi_profile="p", sr=False, enhance=False, overlay=False)
    actual = processor.push(CAMERA_RGB[None].astype(np.uint8)).frame[0]
    assert np.abs(actual - reference.render(CHART.render_srgb()) * 255).mean() < 4
    with pytest.raises(InputError, match="not an endostream nbi file"):
        Processor(nbi=True, nbi_profile="p.cube").push(generate_frames(1)[0])
