"""A step that keeps tensors for the viewer's branch."""

from torch import Tensor

from stages.core.step import Step, StepOutputs


class AliasTensors(Step):
    """Gives tensors a second key, so that they outlive a step that replaces or frees them.

    Args:
        aliases: The new key for each existing key.
    """

    name = "view"

    def __init__(self, **aliases: str) -> None:
        super().__init__()
        self.aliases = aliases
        self.inputs = tuple(aliases)
        self.outputs = tuple(aliases.values())

    def forward(self, **tensors: Tensor) -> StepOutputs:
        return {self.aliases[key]: tensor for key, tensor in tensors.items()}
