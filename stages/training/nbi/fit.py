"""Fitting of an NBI profile: the camera model first, then the narrow bands."""

from dataclasses import dataclass
from pathlib import Path

from stages.data.dataset import list_dataset_items, list_split_items
from stages.media.readers.images import is_image
from stages.nbi.profile import Profile
from stages.training.nbi import bands
from stages.training.nbi.camera import Chart, fit_camera
from stages.training.nbi.chart import PATCH_COUNT, read_patch_colors, read_spectra
from stages.utils.errors import InputError

COLOR_SAMPLES_PER_ITEM = 300
# The errors that the method's paper reports for its own camera.
PUBLISHED_ERRORS = {
    "camera_ciede2000": 0.63,
    "spectra_ciede2000": 0.75,
    "spectral_rmse": 0.056,
    "variance_percent": 99.64,
}

ErrorTable = dict[str, dict[str, float]]
"""Fit errors, by row name and then by metric."""


@dataclass(frozen=True, kw_only=True)
class ProfileInputs:
    """The measurements to fit a profile to.

    Attributes:
        chart: A photograph of the 24-patch chart, or a CSV of its colors. None assumes an ideal
            sRGB camera.
        corners: The chart's corners in the photograph, as `X,Y X,Y X,Y X,Y`.
        patch_spectra: A CSV of the patches' measured spectra.
        light_spectrum: A CSV of the illuminant's spectrum. None selects D65.
        narrow_band_chart: Like `chart`, under narrow-band light.
        narrow_band_corners: The corners in `narrow_band_chart`. None selects `corners`.
        narrow_band_directory: Real narrow-band frames of tissue.
        white_light_directory: White-light frames to match to `narrow_band_directory`.

    Raises:
        InputError: Only one directory is given, or both with `narrow_band_chart`.
    """

    chart: Path | None = None
    corners: str | None = None
    patch_spectra: Path | None = None
    light_spectrum: Path | None = None
    narrow_band_chart: Path | None = None
    narrow_band_corners: str | None = None
    narrow_band_directory: Path | None = None
    white_light_directory: Path | None = None

    def __post_init__(self) -> None:
        is_unpaired = bool(self.narrow_band_directory) != bool(self.white_light_directory)
        if is_unpaired or (self.narrow_band_directory and self.narrow_band_chart):
            raise InputError(
                "fit the bands on --narrow-chart, or else on both --narrow and --white"
            )


def fit_profile(inputs: ProfileInputs) -> tuple[Profile, ErrorTable]:
    """Fit a profile, and return it with its errors.

    Without narrow-band input, the profile keeps the shipped bands.
    """
    reference_chart = Chart.from_measurements(
        read_spectra(inputs.patch_spectra, PATCH_COUNT) if inputs.patch_spectra else None,
        read_spectra(inputs.light_spectrum, 1)[0] if inputs.light_spectrum else None,
    )
    if inputs.chart:
        patch_colors = read_patch_colors(inputs.chart, inputs.corners)
    else:
        patch_colors = reference_chart.render_srgb()
    camera, errors = fit_camera(patch_colors, reference_chart)

    if inputs.narrow_band_chart:
        corners = inputs.narrow_band_corners
        if not corners:
            corners = inputs.corners if is_image(inputs.narrow_band_chart) else None
        narrow_band_colors = read_patch_colors(inputs.narrow_band_chart, corners)
        fitted_bands, band_error = bands.fit_to_chart(camera, patch_colors, narrow_band_colors)
    elif inputs.narrow_band_directory and inputs.white_light_directory:
        white_light_items = list_split_items(inputs.white_light_directory, "train")
        narrow_band_items = bands.split_narrow_band_items(
            list_dataset_items(inputs.narrow_band_directory)
        )[0]
        fitted_bands, band_error = bands.fit_to_tissue(
            camera,
            bands.sample_tissue_colors(white_light_items, COLOR_SAMPLES_PER_ITEM),
            bands.sample_tissue_colors(narrow_band_items, COLOR_SAMPLES_PER_ITEM),
        )
    else:
        return Profile(camera, Profile.load().bands), errors
    errors["fit"]["bands_ciede2000"] = band_error
    return Profile(camera, fitted_bands), errors
