"""The implementation of `endostream fit nbi` and `endostream fit endoqm`."""

from pathlib import Path

import numpy as np

from pipeline.tools.score.overlay_check import reject_annotated_files
from stages.data.clips import ClipSampler
from stages.data.dataset import list_split_items
from stages.data.input_files import list_dataset_files
from stages.metrics.niqe import Niqe
from stages.training.nbi.fit import ErrorTable, ProfileInputs, fit_profile
from stages.utils.errors import InputError
from stages.utils.files import write_atomic
from stages.utils.outputs import reserve_outputs


def fit_profile_to_file(
    inputs: ProfileInputs, output: Path, lut_output: Path | None, overwrite: bool
) -> ErrorTable:
    """Fit an NBI profile, write it to `output`, and return its errors.

    Args:
        lut_output: A file for the same transform as a `.cube` lookup table.
    """
    input_files = [
        inputs.chart,
        inputs.patch_spectra,
        inputs.light_spectrum,
        inputs.narrow_band_chart,
    ]
    for directory in filter(None, (inputs.narrow_band_directory, inputs.white_light_directory)):
        input_files += list_dataset_files(directory)
    with reserve_outputs([output, lut_output], input_files, overwrite):
        profile, errors = fit_profile(inputs)
        profile.save(output)
        if lut_output:
            write_atomic(lut_output, profile.encode_cube_file())
    return errors


def fit_endoqm_to_file(
    data_directory: Path, output: Path, block_size: int, overwrite: bool
) -> None:
    """Fit EndoQM's reference model to the training split, and write it to `output`.

    Args:
        block_size: The side of a block in pixels. It must be even.
    """
    if block_size % 2:
        raise InputError(f"--block {block_size} is odd, and the second scale halves it")
    items = list_split_items(data_directory, "train")
    reject_annotated_files(item.path for item in items)
    with reserve_outputs([output], list_dataset_files(data_directory), overwrite):
        sampler = ClipSampler(items, 1, np.random.default_rng(0))
        images = (sampler.get_clip(index)[0] for index in range(len(sampler.probabilities)))
        Niqe.fit(images, block_size).save(output)
