"""An NBI profile: maps a camera's colors to spectra, and spectra to a narrow-band image.

The fields of `Camera` and `Bands` are the tensor names of a profile file. RGB values are (..., 3)
in [0, 1].
"""

from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from stages.core.weights_io import build_metadata, open_safetensors
from stages.utils.errors import InputError
from stages.utils.files import write_atomic

FORMAT_VERSION = 1
WAVELENGTHS = np.arange(380, 781, 5.0)
BAND_CENTERS = np.array([415, 540, 600, 700, 780])
COMPONENT_COUNT = 6
SRGB_TO_XYZ = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)
CUBIC_MONOMIALS = [
    term for order in range(4) for term in combinations_with_replacement(range(3), order)
]
PRODUCT_MONOMIALS = [term for order in (1, 2, 3) for term in combinations(range(3), order)]
TABLE_SIDE = 65
# The display curve is nearly linear below this, like sRGB's, so as not to amplify dark noise.
TOE = 0.01


def evaluate_monomials(xyz: np.ndarray, monomials: list[tuple[int, ...]]) -> np.ndarray:
    """Evaluate `monomials`, each a tuple of channel indices, on (..., 3) `xyz`."""
    return np.stack([xyz[..., list(term)].prod(-1) for term in monomials], axis=-1)


def srgb_to_xyz(rgb: np.ndarray) -> np.ndarray:
    """Convert `rgb` to CIE XYZ, assuming that it is sRGB."""
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return linear @ SRGB_TO_XYZ.T


@dataclass(frozen=True)
class Camera:
    """A camera model, which estimates reflectance spectra from RGB."""

    correction: np.ndarray
    """(20, 3): from `CUBIC_MONOMIALS` terms of its XYZ to true XYZ."""
    regression: np.ndarray
    """(7, 6): from `PRODUCT_MONOMIALS` of true XYZ to principal components."""
    basis: np.ndarray
    """(6, wavelengths)"""

    def compute_xyz(self, rgb: np.ndarray) -> np.ndarray:
        """Convert `rgb` to color-corrected CIE XYZ."""
        return evaluate_monomials(srgb_to_xyz(rgb), CUBIC_MONOMIALS) @ self.correction

    def compute_components(self, rgb: np.ndarray) -> np.ndarray:
        """Return the principal component scores of the spectra of `rgb`."""
        return evaluate_monomials(self.compute_xyz(rgb), PRODUCT_MONOMIALS) @ self.regression

    def spectra(self, rgb: np.ndarray, wavelengths: np.ndarray = WAVELENGTHS) -> np.ndarray:
        """Return (..., wavelengths) float32 reflectances at `wavelengths`, in nm.

        Raises:
            InputError: A wavelength is outside 380 to 780 nm.
        """
        if not (np.abs(wavelengths - WAVELENGTHS.mean()) <= np.ptp(WAVELENGTHS) / 2).all():
            raise InputError("a wavelength is outside 380 to 780 nm")
        basis = np.array([np.interp(wavelengths, WAVELENGTHS, row) for row in self.basis], "f4")
        reflectances = self.compute_components(rgb).astype(np.float32) @ basis
        return reflectances.clip(0, out=reflectances)


@dataclass(frozen=True)
class Bands:
    """The narrow bands, and their mapping to the display."""

    widths: np.ndarray
    """The half width at half maximum of the Lorentzian at each of `BAND_CENTERS`, in nm."""
    gains: np.ndarray
    """(bands, 3): each band's gain in the display's red, green and blue."""
    power: np.ndarray
    """(1,): the exponent of the display curve. sRGB's is about 0.45."""

    def render_bands(self, camera: Camera, components: np.ndarray) -> np.ndarray:
        """Render `components` as sRGB in [0, 1]. Black maps to black for any camera offset."""
        responses = 1 / (1 + ((WAVELENGTHS[:, None] - BAND_CENTERS) / self.widths) ** 2)
        mixing = camera.basis @ (responses / responses.sum(0)) @ self.gains
        linear = ((components - camera.compute_components(np.zeros(3))) @ mixing).clip(0)
        curve = ((linear + TOE) ** self.power - TOE**self.power) / (
            (1 + TOE) ** self.power - TOE**self.power
        )
        return curve.clip(max=1)


@dataclass(frozen=True)
class Profile:
    """A camera model and the narrow bands to simulate with it."""

    camera: Camera
    bands: Bands

    def render(self, rgb: np.ndarray) -> np.ndarray:
        """Return the narrow-band view of `rgb` by the full computation, without a LUT."""
        return self.bands.render_bands(self.camera, self.camera.compute_components(rgb))

    def table(self) -> np.ndarray:
        """Sample `render` into a 3D LUT of shape (blue, green, red, 3), red fastest."""
        grid = np.indices(3 * [TABLE_SIDE])[::-1] / (TABLE_SIDE - 1)
        return self.render(np.moveaxis(grid, 0, -1)).astype(np.float32)

    def encode_cube_file(self) -> bytes:
        """Return the LUT as the contents of a `.cube` file."""
        rows = ("{:.5f} {:.5f} {:.5f}".format(*row) for row in self.table().reshape(-1, 3).tolist())
        return "\n".join(['TITLE "Simulated NBI"', f"LUT_3D_SIZE {TABLE_SIDE}", *rows, ""]).encode()

    def save(self, path: Path) -> None:
        """Write the profile to `path` atomically."""
        fields = vars(self.camera) | vars(self.bands)
        arrays = {name: np.ascontiguousarray(array) for name, array in fields.items()}
        write_atomic(path, save(arrays, build_metadata("nbi", FORMAT_VERSION, {})))

    @classmethod
    def load(cls, path: Path | str | None = None) -> "Profile":
        """Read the profile at `path`, or by default the shipped one for an sRGB camera."""
        path = Path(path or Path(__file__).with_name("srgb.safetensors"))
        with open_safetensors(path, "nbi", FORMAT_VERSION) as (_, tensors):
            camera, bands = (
                {name: tensors[name].numpy() for name in component_type.__annotations__}
                for component_type in (Camera, Bands)
            )
            profile = cls(Camera(**camera), Bands(**bands))
            if not np.isfinite(profile.render(np.eye(3)) @ np.ones(3)).all():
                raise ValueError("its values are not finite")
            return profile
