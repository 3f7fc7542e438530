"""Which files in a directory of spectral cubes `overwrite` covers."""

import re
from collections.abc import Sequence

from stages.nbi.profile import WAVELENGTHS
from stages.utils.errors import InputError
from stages.utils.outputs import Output

PROBE_BYTES = 256
HEADER_PATTERNS = {
    ".npy": rb"\x93NUMPY\x01\0..\{'descr': '<f4', 'fortran_order': False, 'shape': \(\d+, \d+, %d\)"
    % len(WAVELENGTHS),
    ".hdr": rb"ENVI\ndescription = \{Reflectance estimated from RGB",
}


class CubeFile(Output):
    """A file of `write_cube`. As the user names only its directory, a user's own is never lost."""

    def check_existing(self, overwrite: bool, outputs: Sequence[Output]) -> None:
        if self.path.exists() and not self._is_cube():
            raise InputError(
                f"{self.path} is not known to be a cube that endostream wrote, so it is not "
                "replaced; move or delete it, or choose another directory"
            )
        super().check_existing(overwrite, outputs)

    def _is_cube(self) -> bool:
        header_path = self.path if self.path.suffix == ".npy" else self.path.with_suffix(".hdr")
        if self.path.is_symlink() or not header_path.is_file():
            return False
        with header_path.open("rb") as file:
            header = file.read(PROBE_BYTES)
        return bool(re.match(HEADER_PATTERNS[header_path.suffix], header, re.DOTALL))
