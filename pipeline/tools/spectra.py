"""The implementation of `endostream spectra`."""

from collections.abc import Callable, Iterable
from pathlib import Path

from stages.media.readers.factory import open_recording
from stages.nbi.cube import get_cube_paths, write_cube
from stages.nbi.cube_output import CubeFile
from stages.nbi.profile import Profile
from stages.utils.outputs import ExclusiveDirectory, reserve_outputs


def export_spectra(
    input_path: Path,
    output_directory: Path,
    frame_indices: Iterable[int],
    *,
    envi: bool,
    pattern: str | None,
    nbi_profile: str | None,
    overwrite: bool,
    on_written: Callable[[Path], object],
) -> None:
    """Write one spectral cube for each of `frame_indices`, in ascending order.

    Args:
        envi: Whether to write ENVI files instead of NumPy files.
        pattern: A glob that selects the files of an input directory.
        nbi_profile: The profile with the camera model. None selects the shipped one.
        on_written: Called with the data file of each cube once it is written.
    """
    recording = open_recording(input_path, pattern=pattern)
    camera = Profile.load(nbi_profile).camera
    stems = {index: output_directory / f"{index:06d}" for index in sorted(frame_indices)}
    output_files = [file for stem in stems.values() for file in get_cube_paths(stem, envi)]
    input_files = [*recording.files, Path(nbi_profile) if nbi_profile else None]
    directory = ExclusiveDirectory(output_directory)
    outputs = [CubeFile(file, directory.get_lock_path()) for file in output_files]
    with reserve_outputs([directory, *outputs], input_files, overwrite) as reservation:
        for index, stem in stems.items():
            (frame,) = recording.read_frames(index, index)
            paths = get_cube_paths(stem, envi)
            for path in paths:
                reservation.prepare_file(path)
            write_cube(stem, frame.source, camera, envi)
            on_written(paths[0])
