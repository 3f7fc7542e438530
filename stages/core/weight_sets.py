"""Several sets of weights for one network, each specialized for one class of input."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

WEIGHT_SET_KEYS = {"weight_sets", "stateless_sets", "shared_blocks"}
"""The hyperparameters that describe weight sets."""

Mixture = tuple[float, ...]
"""The fraction of each weight set, which sum to one. It is empty for a network that has no sets."""


def create_pure_mixture(index: int, set_count: int) -> Mixture:
    """Return the mixture that consists of the set at `index` alone."""
    return tuple(1.0 if set_index == index else 0.0 for set_index in range(set_count))


class WeightSets(nn.Module):
    """Each set is an offset from the network's own parameters, which all sets share.

    Training also visits mixtures of two sets, so that a stream can move between sets gradually.

    Args:
        set_names: The name of each set.
        parameters: The parameters that differ between the sets, by name.
    """

    def __init__(self, set_names: Sequence[str], parameters: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.parameter_names = list(parameters)
        # A kernel's offset is stored as a matrix, which has no channels-last form to convert from.
        matrices = [value.flatten(1) if value.ndim > 1 else value for value in parameters.values()]
        self.offsets = nn.ModuleList(
            nn.ParameterList(torch.zeros(matrix.shape) for matrix in matrices) for _ in set_names
        )

    def blend_weights(self, network: nn.Module, mixture: Tensor) -> dict[str, Tensor]:
        """Return the parameters of `network` that differ between sets, for (sets,) `mixture`."""
        shared = {name: network.get_parameter(name) for name in self.parameter_names}
        flat_offsets = torch.cat([offset.flatten() for offset in self.parameters()])
        blended = (mixture[:, None] * flat_offsets.view(len(mixture), -1)).sum(0)
        offsets = blended.split([weight.numel() for weight in shared.values()])
        return {
            name: weight + offset.view(weight.shape)
            for (name, weight), offset in zip(shared.items(), offsets, strict=True)
        }
