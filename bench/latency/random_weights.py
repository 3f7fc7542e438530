"""Random weights for timing network sizes that ship without trained weights."""

import time
from dataclasses import replace
from pathlib import Path

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import create_plan
from pipeline.config.settings import Settings
from stages.core.network import Network
from stages.enhance.network import QRNet
from stages.sr.network import SRNetwork
from stages.training.tasks.trust import derive_hyperparameters
from stages.trust.calibration import get_shipped_calibration_path
from stages.trust.calibration_file import load_calibration, save_calibration
from stages.trust.network import ErrorNetwork
from stages.trust.regression_calibration import (
    COVARIATES_PER_WEIGHT_SET,
    FIXED_COVARIATE_COUNT,
    RegressionCalibration,
)
from stages.utils.config import read_toml


def substitute_random_weights(settings: Settings, directory: Path) -> tuple[Settings, list[str]]:
    """Return `settings` with random weights where none ship, and the kinds of those networks.

    Random weights take as long to run as trained ones. They are saved in `directory`.
    """
    overrides: dict[str, str] = {}
    untrained = []
    models = ModelStore()
    network_types: dict[str, type[Network]] = {"model": SRNetwork, "trust_model": ErrorNetwork}
    network_types = (network_types if settings.sr else {}) | (
        {"enhance_model": QRNet} if settings.enhancing else {}
    )
    for key, network_type in network_types.items():
        size = getattr(settings, key)
        if size not in network_type.sizes or network_type.get_shipped_path(size).exists():
            continue
        hyperparameters = read_toml(size, "train", f"{network_type.kind}-")["network"]
        provenance = {}
        if network_type is ErrorNetwork:
            sr_plan = PipelinePlan(settings=settings.model_copy(update=overrides))
            sr = models.load_sr(sr_plan.sr_model_name)
            hyperparameters = derive_hyperparameters(sr, hyperparameters)
            provenance = {"sr": sr.compute_fingerprint()}
        network = network_type(network_type.config_type.parse(hyperparameters, size))
        network.provenance = provenance
        overrides[key] = str(directory / f"{network_type.kind}-{time.monotonic_ns()}")
        network.save(Path(overrides[key]))
        untrained.append(network_type.kind)
    settings = settings.model_copy(update=overrides)
    if not untrained:
        return settings, untrained
    plan = create_plan(settings, models, masking=False)
    if plan.error_network_name:
        # The thresholds do not affect timing, and the output frames are discarded.
        fingerprints = plan.fingerprints
        path = directory / f"calibration-{time.monotonic_ns()}"
        calibration = load_calibration(get_shipped_calibration_path("realtime"))
        assert isinstance(calibration, RegressionCalibration)
        sr = models.load_sr(plan.sr_model_name)
        covariate_count = FIXED_COVARIATE_COUNT + COVARIATES_PER_WEIGHT_SET * len(sr.set_names)
        coefficients = calibration.coefficients[..., :covariate_count]
        calibration = replace(calibration, weights=fingerprints, coefficients=coefficients)
        save_calibration(calibration, path)
        settings = settings.model_copy(update={"calibration": str(path)})
    return settings, untrained
