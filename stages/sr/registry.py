"""Selection of the SR architecture for a recipe or a checkpoint."""

from pathlib import Path
from typing import Any

from stages.core.network import read_network
from stages.core.weights_io import is_foreign
from stages.sr.model import SRModel
from stages.sr.network import SRNetwork
from stages.sr.spandrel_adapter import SpandrelModel
from stages.sr.uncapstsr import UnCapsTSRGenerator
from stages.utils.errors import InputError

MISSING_INITIAL_MODEL_MESSAGE = "this recipe goes on from a trained model; name it with --from"


def build_sr(hyperparameters: dict[str, Any], origin: str) -> SRModel:
    """Build an untrained model from the `hyperparameters` of a recipe or a checkpoint.

    `origin` names their source in error messages.
    """
    model_type = UnCapsTSRGenerator if "architecture" in hyperparameters else SRNetwork
    return model_type.build(hyperparameters, origin)


def load_sr(name: str | Path) -> SRModel:
    """Load a shipped model by name, or an endostream or spandrel checkpoint by path."""
    if is_foreign(Path(name)):
        return SpandrelModel(Path(name))
    return read_network(SRModel.locate_weights(str(name)), SRModel.kind, build_sr)


def load_hyperparameters(start: str | None) -> dict[str, Any]:
    """Return the hyperparameters of the model `start`, for a recipe without `[network]`.

    Raises:
        InputError: `start` is not given, or is a spandrel model.
    """
    if not start:
        raise InputError(MISSING_INITIAL_MODEL_MESSAGE)
    hyperparameters = load_sr(start).hyperparameters.model_dump()
    if not hyperparameters:
        raise InputError(f"{start} is another program's model, which cannot be trained here")
    return hyperparameters
