"""Reading and writing calibration files."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from stages.core.weights_io import build_metadata, open_safetensors
from stages.ood.network import OodNetwork
from stages.ood.region import DescriptorRegion
from stages.trust.calibration import Calibration
from stages.trust.class_calibration import ClassCalibration
from stages.trust.feature_ranges import FeatureRange
from stages.trust.regression_calibration import RegressionCalibration
from stages.utils.files import write_atomic

FORMAT_VERSION = 2
ARRAY_NAMES = ("samples", "coefficients", "limits", "alphas", "shifts")
# The file holds its OOD network, so that it stays valid when a release ships another.
NETWORK_PREFIX = "ood."


def save_calibration(calibration: RegressionCalibration, path: Path) -> None:
    """Write `calibration` to `path` atomically."""
    header = {
        "weights": calibration.weights,
        "failure_db": calibration.failure_db,
        "covers_video": calibration.covers_video,
        "region": asdict(calibration.region),
    }
    tensors = {name: torch.tensor(getattr(calibration, name)).contiguous() for name in ARRAY_NAMES}
    for name, weight in calibration.ood_network.export_weights().items():
        tensors[NETWORK_PREFIX + name] = weight
    write_atomic(path, save(tensors, build_metadata("calibration", FORMAT_VERSION, header)))


def load_calibration(path: Path) -> Calibration:
    """Read a calibration of any version from `path`, and validate the shapes of its tables."""
    with open_safetensors(path, "calibration", FORMAT_VERSION) as (header, tensors):
        arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in tensors.items()}
        if "likeness" in header:
            feature_ranges = [FeatureRange(**bounds) for bounds in header.pop("likeness")]
            return ClassCalibration(likeness=feature_ranges, **header, **arrays)
        network = OodNetwork.build({}, str(path)).eval().requires_grad_(False)
        network.load_state_dict(
            {name: tensors[NETWORK_PREFIX + name] for name in network.state_dict()}
        )
        return RegressionCalibration(
            ood_network=network,
            region=DescriptorRegion(**header.pop("region")),
            **header,
            **{name: arrays[name] for name in ARRAY_NAMES},
        )
