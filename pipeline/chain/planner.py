"""Selecting the networks and the calibration that settings describe, and checking that they fit."""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from pipeline.chain.model_selection import list_calibration_paths, match_enhancer, match_user_files
from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan, SourceInfo
from pipeline.config.settings import Settings
from pipeline.config.stage_registry import NETWORK_STAGES
from stages.backends.devices import get_precision_name
from stages.classify.network import Classifier
from stages.core.network import Network
from stages.trust.network import ErrorNetwork
from stages.trust.risk_control import RiskControl
from stages.utils.errors import InputError

TUNED_SETTINGS = ("scale", "backend")
"""The settings that a frame of a live run may override."""


def create_plan(
    settings: Settings,
    models: ModelStore,
    source: SourceInfo | None = None,
    *,
    masking: bool = True,
    reuse_repeats: bool = False,
) -> PipelinePlan:
    """Return a plan on the back end that `settings` names. `resolve_plan` adds the parity check.

    Raises:
        InputError: Weights do not load or do not match, or the calibration cannot meet `alpha`.
    """
    plan = PipelinePlan(
        settings=match_enhancer(match_user_files(settings, models), models),
        source=source or SourceInfo(),
        masking=masking,
        reuse_repeats=reuse_repeats,
    )
    return _select_models(plan, models)


def apply_overrides(
    plan: PipelinePlan,
    models: ModelStore,
    overrides: dict[str, Any],
    allowed_names: Sequence[str] = TUNED_SETTINGS,
) -> PipelinePlan:
    """Return `plan` with `overrides` of its settings, or raise InputError if they are invalid."""
    settings = override_settings(plan.settings, overrides, allowed_names)
    return _select_models(plan.model_copy(update={"settings": settings}), models)


def find_enhancement_error(plan: PipelinePlan, models: ModelStore) -> str | None:
    """Return why the frames of `plan` can have no enhanced view, or None if they can."""
    if plan.settings.enhancing:
        return None
    if not plan.settings.strength:
        return "the run's strength is 0"
    try:
        enhanced_plan = apply_overrides(plan, models, {"enhance": True}, ["enhance"])
    except InputError as error:
        return str(error)
    if enhanced_plan.calibration_path != plan.calibration_path:
        return "the run's calibration was made with another enhancer"
    return None


def override_settings(
    settings: Settings, overrides: dict[str, Any], allowed_names: Sequence[str]
) -> Settings:
    """Return validated settings with `overrides`, whose keys must be in `allowed_names`."""
    if unknown_names := [name for name in overrides if name not in allowed_names]:
        raise InputError(f"{unknown_names[0]!r:.40} cannot be changed")
    return Settings.parse(settings.model_dump() | overrides, "bad setting")


def load_networks(
    plan: PipelinePlan, models: ModelStore, names: Collection[str] = NETWORK_STAGES
) -> list[Network]:
    """Return the original networks of those stage `names` that are enabled, in execution order."""
    enabled_names = [name for name in plan.stage_names if name in names]
    networks: list[Network] = []
    if "sr" in enabled_names:
        networks.append(models.load_sr(plan.sr_model_name))
    if "trust" in enabled_names:
        networks.append(models.load_error_network(plan.require_error_network()))
    if "enhance" in enabled_names:
        networks.append(models.load_enhancer(plan.settings.enhance_model))
    return networks


def load_classifier(plan: PipelinePlan, models: ModelStore) -> Classifier | None:
    """Return the classifier, if any. It is not a stage, so it never delays a frame."""
    name = plan.settings.classifier
    return models.load_classifier(name, plan.backend.device) if name else None


def load_risk_control(plan: PipelinePlan, models: ModelStore) -> RiskControl | None:
    """Return the mask's target miss rate with its calibration, or None if there is no mask."""
    if plan.calibration_path is None:
        return None
    settings = plan.settings
    calibration = models.load_calibration(Path(plan.calibration_path))
    is_full_strength = not settings.enhancing or settings.strength == 1
    return RiskControl(
        calibration,
        settings.alpha,
        settings.failure_db,
        settings.rule,
        settings.enhancing,
        is_full_strength,
    )


def find_calibration(plan: PipelinePlan, models: ModelStore) -> Path:
    """Return the calibration file that was made with `plan.fingerprints`.

    Raises:
        InputError: There is none. Thresholds that were fitted to other weights are meaningless.
    """
    settings = plan.settings
    for path in list_calibration_paths(settings):
        if plan.fingerprints.items() <= models.load_calibration(path).weights.items():
            return path
    command = ["endostream", "calibrate", "DATA", "-o", "FILE", "--model", plan.sr_model_name]
    for key in ("trust_model", "enhance_model"):
        if (value := getattr(settings, key)) != Settings.model_fields[key].default:
            command += [f"--{key.replace('_', '-')}", value]
    raise InputError(
        f"{settings.calibration or 'the shipped calibration'} was made with other weights; run "
        f"`{shlex.join(command)}`, then add --calibration FILE"
    )


def _select_models(plan: PipelinePlan, models: ModelStore) -> PipelinePlan:
    """Return `plan` with every field that depends on weights computed from its settings."""
    backend = plan.backend
    if "sr" in plan.stage_names:
        _check_scale(plan, models)
    plan = plan.model_copy(update={"error_network_name": _find_error_network(plan, models)})
    fingerprints = {}
    precision = {}
    for network in load_networks(plan, models):
        fingerprints[network.kind] = models.get_fingerprint(network)
        precision[network.kind] = get_precision_name(backend.get_precision(network), backend.device)
    plan = plan.model_copy(
        update={"fingerprints": fingerprints, "precision": precision, "calibration_path": None}
    )
    return _select_calibration(plan, models) if plan.masking else plan


def _check_scale(plan: PipelinePlan, models: ModelStore) -> None:
    scale = plan.settings.scale
    max_scale = models.load_sr(plan.sr_model_name).max_scale
    if scale != "auto" and scale > max_scale:
        raise InputError(
            f"scale = {scale}, but the model {plan.sr_model_name} enlarges at most {max_scale} "
            f"times; use --scale {max_scale}, or --model realtime"
        )


def _find_error_network(plan: PipelinePlan, models: ModelStore) -> str | None:
    """Return the error network that was trained on the SR model's features, if there is one."""
    if "sr" not in plan.stage_names:
        return None
    sr_fingerprint = models.get_fingerprint(models.load_sr(plan.sr_model_name))
    requested_name = plan.settings.trust_model
    for name in [requested_name] if requested_name else ErrorNetwork.list_trained_sizes():
        if models.load_error_network(name).provenance["sr"] == sr_fingerprint:
            return name
    if requested_name:
        raise InputError(f"the error network {requested_name} was trained for another SR model")
    return None


def _select_calibration(plan: PipelinePlan, models: ModelStore) -> PipelinePlan:
    settings = plan.settings
    if settings.calibration and "sr" in plan.stage_names:
        plan.require_error_network()
    if plan.error_network_name is None:
        return plan
    plan = plan.model_copy(update={"calibration_path": str(find_calibration(plan, models))})
    risk_control = load_risk_control(plan, models)
    assert risk_control
    # `auto` is lower for large frames.
    max_scale = models.load_sr(plan.sr_model_name).max_scale
    scale = max_scale if settings.scale == "auto" else settings.scale
    risk_control.check_support(scale)
    return plan
