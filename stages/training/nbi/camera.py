"""Fitting a camera model to the color chart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stages.metrics.color_difference import compute_ciede2000, import_colour_science
from stages.nbi.profile import (
    COMPONENT_COUNT,
    CUBIC_MONOMIALS,
    PRODUCT_MONOMIALS,
    SRGB_TO_XYZ,
    WAVELENGTHS,
    Camera,
    evaluate_monomials,
    srgb_to_xyz,
)
from stages.utils.errors import InputError

# 20 terms on 24 patches would nearly interpolate, so the nonlinear terms get a ridge penalty,
# which leave-one-out cross-validation selects from these.
PENALTIES = np.geomspace(1e-5, 10, 13)
PRODUCT_PENALTY = 1e-2
MAX_CIEDE2000 = 12  # A larger error means that the patches are not the chart's.


@dataclass(frozen=True)
class Chart:
    """A color chart under an illuminant, sampled at `WAVELENGTHS`."""

    spectra: np.ndarray
    """The patches' reflectances, (24, wavelengths)."""
    light: np.ndarray
    """The illuminant's relative spectral power, (wavelengths,)."""

    @classmethod
    def from_measurements(
        cls, spectra: np.ndarray | None = None, light: np.ndarray | None = None
    ) -> "Chart":
        """Create a chart. The defaults are Ohta's measurements of the ColorChecker, and D65."""
        library = import_colour_science()
        if spectra is None:
            distributions = library.SDS_COLOURCHECKERS["ColorChecker N Ohta"].values()
            spectra = np.array(list(map(_resample_spectrum, distributions)))
        if light is None:
            light = _resample_spectrum(library.SDS_ILLUMINANTS["D65"])
        return cls(spectra, light)

    def convert_spectra_to_xyz(self, spectra: np.ndarray) -> np.ndarray:
        """Return CIE XYZ under the illuminant, where a perfect reflector has Y = 1."""
        observer = import_colour_science().MSDS_CMFS["CIE 1931 2 Degree Standard Observer"][
            WAVELENGTHS
        ]
        return spectra * self.light @ observer / (self.light @ observer[:, 1])

    def convert_xyz_to_lab(self, xyz: np.ndarray) -> np.ndarray:
        """Return CIELAB, with the illuminant as the white point."""
        library = import_colour_science()
        white_xyz = self.convert_spectra_to_xyz(np.ones_like(self.light))
        return library.XYZ_to_Lab(xyz, library.XYZ_to_xy(white_xyz))

    def render_srgb(self) -> np.ndarray:
        """Return the patches as an ideal camera records them: (24, 3) sRGB from 0 to 1."""
        linear = self.convert_spectra_to_xyz(self.spectra) @ np.linalg.inv(SRGB_TO_XYZ).T
        return import_colour_science().cctf_encoding(linear.clip(0, 1))


def fit_camera(rgb: np.ndarray, chart: Chart) -> tuple[Camera, dict[str, dict[str, float]]]:
    """Return the fitted camera, and its errors under the keys `fit` and `leave one out`.

    Args:
        rgb: The camera's colors for the patches of `chart`, (24, 3) from 0 to 1.

    Raises:
        InputError: The leave-one-out error exceeds `MAX_CIEDE2000`.
    """
    fitter = _CameraFitter(rgb, chart)
    indices = np.arange(len(rgb))
    camera = fitter.fit_patches(indices)
    # Each fold selects its own penalty, so that its test patch has no influence on the fit.
    fold_cameras = [fitter.fit_patches(indices[indices != index]) for index in indices]
    errors = {
        "fit": fitter.measure_errors([camera] * len(rgb)),
        "leave one out": fitter.measure_errors(fold_cameras),
    }
    error = errors["leave one out"]["camera_ciede2000"]
    if not error <= MAX_CIEDE2000:  # This also rejects NaN.
        raise InputError(
            f"the patches are {error:.0f} CIEDE2000 units from any fit to the chart's spectra; "
            "check their order, and that the light is white"
        )
    return camera, errors


class _CameraFitter:
    """Fits cameras to subsets of a chart's patches, and evaluates them."""

    def __init__(self, rgb: np.ndarray, chart: Chart) -> None:
        self.rgb = rgb
        self.chart = chart
        self.target_xyz = chart.convert_spectra_to_xyz(chart.spectra)
        self.target_lab = chart.convert_xyz_to_lab(self.target_xyz)

    def fit_patches(self, indices: np.ndarray) -> Camera:
        """Fit a camera to the patches at `indices`, with a cross-validated penalty."""
        penalty = min(PENALTIES, key=lambda penalty: self._cross_validate(indices, penalty))
        spectra = self.chart.spectra[indices]
        basis = np.linalg.svd(spectra, full_matrices=False)[2][:COMPONENT_COUNT]
        scores = spectra @ basis.T
        regression = _solve_ridge(
            self.target_xyz[indices], PRODUCT_MONOMIALS, scores, PRODUCT_PENALTY
        )
        return Camera(self._fit_correction(indices, penalty), regression, basis)

    def measure_errors(self, cameras: list[Camera]) -> dict[str, float]:
        """Return the mean errors when each patch is predicted by the camera at its index."""
        chart = self.chart
        xyz_rows = []
        spectrum_rows = []
        projections = []
        for camera, rgb, spectrum in zip(cameras, self.rgb, chart.spectra, strict=True):
            xyz_rows.append(camera.compute_xyz(rgb))
            spectrum_rows.append(camera.spectra(rgb))
            projections.append(spectrum @ camera.basis.T @ camera.basis)
        spectra = np.array(spectrum_rows)
        residual_variance = np.square(np.array(projections) - chart.spectra).mean()
        return {
            "camera_ciede2000": self._measure_ciede2000(np.array(xyz_rows)),
            "spectra_ciede2000": self._measure_ciede2000(chart.convert_spectra_to_xyz(spectra)),
            "spectral_rmse": float(np.sqrt(np.square(spectra - chart.spectra).mean(1)).mean()),
            "variance_percent": float(100 * (1 - residual_variance / chart.spectra.var(0).mean())),
        }

    def _fit_correction(self, indices: np.ndarray, penalty: float) -> np.ndarray:
        return _solve_ridge(
            srgb_to_xyz(self.rgb[indices]), CUBIC_MONOMIALS, self.target_xyz[indices], penalty
        )

    def _cross_validate(self, indices: np.ndarray, penalty: float) -> float:
        """Return the mean leave-one-out CIEDE2000 error of the color correction."""
        predictions = []
        for index in indices:
            correction = self._fit_correction(indices[indices != index], penalty)
            predictions.append(
                evaluate_monomials(srgb_to_xyz(self.rgb[index]), CUBIC_MONOMIALS) @ correction
            )
        return self._measure_ciede2000(np.array(predictions), indices)

    def _measure_ciede2000(
        self, xyz: np.ndarray, indices: np.ndarray | slice = slice(None)
    ) -> float:
        return float(
            compute_ciede2000(self.chart.convert_xyz_to_lab(xyz), self.target_lab[indices]).mean()
        )


def _resample_spectrum(distribution: Any) -> np.ndarray:
    return np.interp(WAVELENGTHS, distribution.wavelengths, distribution.values)


def _solve_ridge(
    xyz: np.ndarray, monomials: list[tuple[int, ...]], target: np.ndarray, penalty: float
) -> np.ndarray:
    """Return polynomial coefficients. Dark patches get more weight, as in human perception."""
    weights = 1 / np.sqrt(xyz[:, 1:2] + 0.05)
    design = evaluate_monomials(xyz, monomials) * weights
    penalties = [penalty if len(monomial) > 1 else 0 for monomial in monomials]
    regularizer = np.diag(np.add(penalties, 1e-9))
    return np.linalg.solve(design.T @ design + regularizer, design.T @ (target * weights))
