"""The choice among the shipped models, from the input's size and from the user's own files."""

from pathlib import Path

from pipeline.chain.model_store import ModelStore
from pipeline.chain.plan import PipelinePlan, select_default_model
from pipeline.config.settings import Settings
from stages.core.network import PREVIOUS_REVISIONS
from stages.core.subpixel import SCALES
from stages.sr.model import SRModel
from stages.sr.step import select_auto_scale
from stages.trust.calibration import get_shipped_calibration_path
from stages.trust.network import ErrorNetwork


def use_previous_revision(settings: Settings) -> Settings:
    """Return `settings` with release 0.1.0's weights in place of the shipped ones that it names."""
    return _use_previous_enhancer(_use_previous_sr_model(settings))


def _use_previous_sr_model(settings: Settings) -> Settings:
    names = {"model": _get_full_scale_model(settings), "trust_model": settings.trust_model}
    return settings.model_copy(
        update={key: PREVIOUS_REVISIONS.get(name or "", name) for key, name in names.items()}
    )


def _use_previous_enhancer(settings: Settings) -> Settings:
    name = PREVIOUS_REVISIONS.get(settings.enhance_model, settings.enhance_model)
    return settings.model_copy(update={"enhance_model": name})


def select_model_for_size(settings: Settings, size: tuple[int, int]) -> Settings:
    """Return `settings` with the default model for input whose frames all have this `size`."""
    has_user_files = settings.calibration or settings.trust_model
    if settings.model != "auto" or settings.scale != "auto" or settings.remote or has_user_files:
        return settings
    device = PipelinePlan(settings=settings).backend.device
    model_name = select_default_model(device.type, select_auto_scale(*size))
    return settings.model_copy(update={"model": model_name})


def _get_full_scale_model(settings: Settings) -> str:
    return PipelinePlan(settings=settings.model_copy(update={"scale": SCALES[0]})).sr_model_name


def match_user_files(settings: Settings, models: ModelStore) -> Settings:
    """Return `settings` with the shipped model that its calibration or error network is for."""
    is_replaceable = settings.model == "auto" or settings.model in PREVIOUS_REVISIONS
    if settings.remote or not settings.sr or not is_replaceable:
        return settings
    if settings.calibration:
        required_fingerprint = models.load_calibration(Path(settings.calibration)).weights.get("sr")
    elif settings.trust_model:
        required_fingerprint = models.load_error_network(settings.trust_model).provenance["sr"]
    else:
        return settings
    current = settings.model_copy(update={"model": _get_full_scale_model(settings)})
    candidates = [_use_previous_sr_model(settings)]
    if settings.model == "auto":
        names = SRModel.list_trained_sizes()
        candidates += [settings.model_copy(update={"model": name}) for name in names]
    for candidate in candidates:
        if models.get_fingerprint(models.load_sr(candidate.model)) == required_fingerprint:
            return candidate
    return current


def match_enhancer(settings: Settings, models: ModelStore) -> Settings:
    """Return `settings` with release 0.1.0's enhancer, if the calibration was made with it."""
    if settings.remote or not settings.sr or settings.enhance_model not in PREVIOUS_REVISIONS:
        return settings
    sr_model = models.load_sr(PipelinePlan(settings=settings).sr_model_name)
    for path in list_calibration_paths(settings):
        weights = models.load_calibration(path).weights
        if weights.get("sr") != models.get_fingerprint(sr_model):
            continue
        for candidate in (settings, _use_previous_enhancer(settings)):
            enhancer = models.load_enhancer(candidate.enhance_model)
            if weights.get("enhance") == models.get_fingerprint(enhancer):
                return candidate
    return settings


def list_calibration_paths(settings: Settings) -> list[Path]:
    """Return the calibration that `settings` names, or else every shipped one."""
    if settings.calibration:
        return [Path(settings.calibration)]
    return [get_shipped_calibration_path(size) for size in ErrorNetwork.list_trained_sizes()]
