"""Output of a frame's estimated spectra as a hyperspectral cube."""

from pathlib import Path

import numpy as np

from stages.core.image import RgbImage
from stages.nbi.profile import WAVELENGTHS, Camera
from stages.utils.errors import translate_write_errors
from stages.utils.files import write_atomic


def get_cube_paths(stem: Path, envi: bool) -> list[Path]:
    """Return the paths of the cube at `stem`: the data file, and for ENVI the header."""
    return [stem.with_suffix(suffix) for suffix in ((".img", ".hdr") if envi else (".npy",))]


def write_cube(stem: Path, image: RgbImage, camera: Camera, envi: bool) -> None:
    """Write the spectra of `image` as (height, width, wavelengths) float32, row by row.

    The format is ENVI if `envi` is true, and otherwise NumPy's.
    """
    height, width, _ = image.shape
    data_path, *header_paths = get_cube_paths(stem, envi)
    with translate_write_errors(data_path), data_path.open("wb") as file:
        if not envi:
            npy_header = {
                "descr": "<f4",
                "fortran_order": False,
                "shape": (height, width, len(WAVELENGTHS)),
            }
            np.lib.format.write_array_header_1_0(file, npy_header)
        for row in image:
            file.write(camera.spectra(row / 255).astype("<f4").tobytes())
    fields = {
        "description": "{Reflectance estimated from RGB, not measured}",
        "samples": width,
        "lines": height,
        "bands": len(WAVELENGTHS),
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": 4,
        "interleave": "bip",
        "byte order": 0,
        "wavelength units": "Nanometers",
        "wavelength": "{" + ", ".join(f"{wavelength:g}" for wavelength in WAVELENGTHS) + "}",
    }
    for path in header_paths:
        lines = [f"{key} = {value}\n" for key, value in fields.items()]
        write_atomic(path, "".join(["ENVI\n", *lines]).encode())
