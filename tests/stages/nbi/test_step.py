import json
from pathlib import Path

import numpy as np
import pytest
import torch
from figures import assert_matches_figures
from hypothesis import given
from hypothesis.extra.numpy import arrays
from support import (
    compute_max_difference,
    decode_video,
    generate_frames,
    load_images,
    run_cli,
    save_images,
)

import endostream
from endostream import InputError, Processor
from stages.metrics.color_difference import compute_ciede2000, import_colour_science, srgb_to_lab
from stages.nbi.profile import Profile
from stages.nbi.step import NarrowBand, load_dense_lut, simulate_narrow_band

(IMAGE,) = generate_frames(1, 96, 80, noise=6)
pytestmark = pytest.mark.usefixtures("in_scratch")


def test_lut_matches_full_computation_on_tissue():
    tissue = np.vstack([IMAGE, IMAGE // 2])
    expected = Profile.load().render(tissue / 255)
    assert (
        np.quantile(
            compute_ciede2000(
                srgb_to_lab(simulate_narrow_band(load_dense_lut(None), tissue)),
                srgb_to_lab(expected),
            ),
            0.99,
        )
        < 1
    )


@given(arrays(np.uint8, (4, 4, 3)))
def test_lut_approximates_any_color_and_preserves_black(image):
    image[0, 0] = 0
    actual = simulate_narrow_band(load_dense_lut(None), image)
    assert not actual[0, 0].any()
    assert compute_max_difference(actual, Profile.load().render(image / 255) * 255) < 12


@pytest.mark.parametrize(
    "settings", [{}, {"scale": 2}, {"sr": False}, {"backend": "eager"}], ids=str
)
def test_output_is_lut_of_white_light_image_with_same_mask(settings):
    white, narrow = (
        Processor(nbi=enabled, overlay=False, **settings).push(IMAGE) for enabled in (False, True)
    )
    assert np.array_equal(narrow.frame, simulate_narrow_band(load_dense_lut(None), white.frame))
    assert np.array_equal(narrow.mask, white.mask)
    assert (white.simulated, narrow.simulated) == (False, True)


def test_output_is_labeled_and_overlay_is_visible():
    without_overlay, with_overlay = (
        Processor(nbi=True, overlay=enabled, failure_db=28).push(IMAGE) for enabled in (False, True)
    )
    assert with_overlay.frame[:12, :60].min() == 0 and with_overlay.frame[:12, :60].max() > 200
    masked = with_overlay.mask & (np.arange(320) % 300 > 20)[:, None]
    assert (
        masked.any()
        and np.median(
            compute_ciede2000(srgb_to_lab(with_overlay.frame), srgb_to_lab(without_overlay.frame))[
                masked
            ]
        )
        > 4
    )


def test_side_by_side_in_processes_keeps_white_light_on_the_left():
    save_images(Path("in"), [IMAGE])
    flags = ["--nbi", "--side-by-side", "--placement", "processes", "--scale", 1, "--no-overlay"]
    assert run_cli("run", "in", "-o", "out/", "-o", "o.mp4", *flags).returncode == 0
    left, right = np.hsplit(load_images(Path("out"))[0], 2)
    assert np.array_equal(left, IMAGE) and len(decode_video("o.mp4")) == 1
    assert srgb_to_lab(right)[..., 1].mean() < srgb_to_lab(left)[..., 1].mean() - 10


def test_step_exports_as_one_static_graph():
    step = NarrowBand(load_dense_lut(None))
    pixels = torch.rand(1, 3, 16, 6, 8) * 1.2
    exported = torch.export.export(step, (), {"pixels": pixels}).module()
    assert (exported(pixels=pixels)["pixels"] - step(pixels=pixels)["pixels"]).abs().mean() < 1e-4


def test_colour_science_reads_exported_cube_file():
    Path("a.cube").write_bytes(Profile.load().encode_cube_file())
    actual = import_colour_science().read_LUT("a.cube").apply(IMAGE / 255)
    assert (
        compute_max_difference(
            actual * 255 + 0.5, simulate_narrow_band(load_dense_lut(None), IMAGE)
        )
        <= 1
    )


def test_spectra_command_matches_python_api():
    save_images(Path("in"), [IMAGE // 2, IMAGE])
    assert run_cli("spectra", "in", "-o", "c", "--frame", 1).returncode == 0
    assert run_cli("spectra", "in", "-o", "c", "--frame", 1, "--envi").returncode == 0
    cube = endostream.spectra(IMAGE)
    assert cube.shape == (80, 96, 81) and np.array_equal(np.load("c/000001.npy"), cube)
    assert Path("c/000001.img").read_bytes() == cube.tobytes()
    assert "samples = 96\nlines = 80\nbands = 81\n" in Path("c/000001.hdr").read_text()
    np.testing.assert_allclose(
        endostream.spectra(IMAGE, 542.5), cube[..., 32:34].mean(2), atol=1e-5
    )
    assert cube[..., 54].mean() > 1.5 * cube[..., 32].mean()  # Tissue is red.
    with pytest.raises(InputError, match="outside 380 to 780"):
        endostream.spectra(IMAGE, 900)


def run_nbi_benchmark(stills_directory):
    arguments = [stills_directory / "colon", "--narrow", stills_directory / "nbi", "--json"]
    return json.loads(run_cli("bench", "nbi", *arguments).stdout)


def assert_improves_contrast(report):
    white, tint, simulated = report["view"].values()
    for name in simulated.keys() - {"chroma_distance"}:
        assert simulated[name] > max(white[name], tint[name]), name
    assert report["CIEDE2000"]["table against the full computation"]["p99"] < 1


def test_output_on_real_tissue_has_narrow_band_chroma_and_higher_contrast(shared, tmp_path):
    stills_directory = shared / "data/stills"
    header, *rows = (stills_directory / "index.csv").read_text().splitlines()
    rows = [row for row in rows if row.startswith(("colon/test/", "nbi/"))][::10]
    (tmp_path / "index.csv").write_text("\n".join([header, *rows]))
    for row in rows:
        image_name, *_, mask_name = row.split(",")
        for name in filter(None, (image_name, mask_name)):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes((stills_directory / name).read_bytes())
    report = run_nbi_benchmark(tmp_path)
    assert_improves_contrast(report)
    white, _, simulated = report["view"].values()
    assert simulated["chroma_distance"] < white["chroma_distance"]


@pytest.mark.slow
def test_output_on_real_tissue_matches_published_figures(shared):
    report = run_nbi_benchmark(shared / "data/stills")
    assert_improves_contrast(report)
    white, tint, simulated = report["view"].values()
    assert_matches_figures(
        "nbi", {"White light": white, "Green tint": tint, "Simulated NBI": simulated}
    )
