"""The built-in stages, in execution order, and the named groups that are derived from them."""

from dataclasses import dataclass
from enum import Enum, auto


class StageKind(Enum):
    """What a stage does, which decides the groups that it belongs to."""

    INPUT = auto()
    NETWORK = auto()
    """Runs a network, so its worker gets a share of the cores."""
    FILTER = auto()
    """Changes pixels after the networks. If `workers` omits it, it runs with the next stage."""
    DRAW = auto()
    OUTPUT = auto()


@dataclass(frozen=True)
class StageSpec:
    """A built-in stage. The module `pipeline.chain.factories.<name>` builds it."""

    name: str
    kind: StageKind
    enabled_by: str | None = None
    """The boolean attribute of `Settings` that enables the stage. None means always enabled."""


STAGE_REGISTRY = (
    StageSpec("decode", StageKind.INPUT),
    StageSpec("sr", StageKind.NETWORK, enabled_by="sr"),
    StageSpec("trust", StageKind.NETWORK, enabled_by="sr"),
    StageSpec("enhance", StageKind.NETWORK, enabled_by="enhancing"),
    StageSpec("display", StageKind.FILTER, enabled_by="adjusting_display"),
    StageSpec("nbi", StageKind.FILTER, enabled_by="nbi"),
    StageSpec("draw", StageKind.DRAW),
    StageSpec("encode", StageKind.OUTPUT),
)


def _select_names(*kinds: StageKind) -> tuple[str, ...]:
    return tuple(spec.name for spec in STAGE_REGISTRY if spec.kind in kinds)


ALL_STAGES = _select_names(*StageKind)
INPUT_STAGES = _select_names(StageKind.INPUT)
NETWORK_STAGES = _select_names(StageKind.NETWORK)
FILTER_STAGES = _select_names(StageKind.FILTER)
PIXEL_STAGES = _select_names(StageKind.NETWORK, StageKind.FILTER)
"""The stages that compute the pixels and the error estimate that draw consumes."""
PROCESSING_STAGES = _select_names(StageKind.NETWORK, StageKind.FILTER, StageKind.DRAW)
"""The stages between input and output, which a remote worker can run."""
