"""A stream's private copy of a network, which holds one mixture of its weight sets."""

from itertools import chain

import torch

from stages.core.network import Network
from stages.core.weight_sets import WEIGHT_SET_KEYS, Mixture, create_pure_mixture


class SpecializedNetwork[N: Network]:
    """`network` is an ordinary network of the size of `source`, so the sets cost no time a frame.

    Its weights are overwritten in place, so a CUDA graph or compiled code stays valid. If `source`
    has no weight sets, `network` is `source` itself.
    """

    def __init__(self, source: N) -> None:
        self.source = source
        self.network = source
        self.mixture: Mixture = ()
        if not source.set_names:
            return
        hyperparameters = source.config_type(
            **source.hyperparameters.model_dump(exclude=WEIGHT_SET_KEYS)
        )
        self.device = next(source.parameters()).device
        self.network = type(source)(hyperparameters).eval().requires_grad_(False)
        self.network.configure_device(self.device, source.precision)
        self.select_mixture(create_pure_mixture(0, len(source.set_names)))

    @torch.no_grad()
    def select_mixture(self, mixture: Mixture) -> N:
        """Give `network` the weights of `mixture`, unless it has them, and return it."""
        if not self.source.set_names or mixture == self.mixture:
            return self.network
        weights: dict[str, torch.Tensor] = dict(self.source.named_parameters())
        weights |= self.source.blend_weights(torch.tensor(mixture, device=self.device))
        for name, tensor in chain(self.network.named_parameters(), self.network.named_buffers()):
            if name in weights:
                tensor.copy_(weights[name])
        self.network.round_weights()
        self.network.pack_weights()
        self.mixture = mixture
        return self.network
