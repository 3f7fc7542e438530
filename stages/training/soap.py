"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariances.

For networks this small the rotations cost little, and give a higher image quality than Adam in
the same training time. Parameters of one shape are updated as one batch, and in place, so that a
CUDA graph can capture the update.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
SECOND_MOMENT_DECAY = 0.99
STEPS_PER_BASIS_UPDATE = 25
FIRST_BASIS_UPDATE_STEP = 5
MAX_BASIS_SIZE = 640  # A longer side of a weight matrix is left unrotated.


class Soap(torch.optim.Optimizer):
    """`lr` may be a scalar tensor, which a captured update reads again on each replay."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        parameters_by_shape = defaultdict(list)
        for parameter in self.param_groups[0]["params"]:
            parameters_by_shape[parameter.shape].append(parameter)
        self.batches = [_ParameterBatch(members) for members in parameters_by_shape.values()]
        self.step_count = 0

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self.update_parameters()
        self.step_count += 1
        if self.step_count % STEPS_PER_BASIS_UPDATE == FIRST_BASIS_UPDATE_STEP:
            self.update_bases()

    @torch.no_grad()
    def update_parameters(self) -> None:
        """Apply the gradients. This part of `step` never synchronizes with the device."""
        group = self.param_groups[0]
        for batch in self.batches:
            batch.update_parameters(group["lr"], group["weight_decay"])

    @torch.no_grad()
    def update_bases(self) -> None:
        """Move each eigenbasis towards its covariance matrix by one round of power iteration."""
        for batch in self.batches:
            batch.update_bases()

    def state_dict(self) -> dict[str, Any]:
        for batch in self.batches:
            for index, parameter in enumerate(batch.parameters):
                self.state[parameter] = batch.get_state(index)
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for batch in self.batches:
            for index, parameter in enumerate(batch.parameters):
                if state := self.state.get(parameter):
                    batch.set_state(index, state)
                    self.step_count = max(self.step_count, state["count"])


class _ParameterBatch:
    """Parameters of one shape. Their state is stacked as (parameter, row, column)."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        first = parameters[0]
        matrix_shape = (len(first), first[0].numel())
        self.update_count = first.new_zeros(len(parameters), 1, 1)
        self.mean = first.new_zeros(len(parameters), *matrix_shape)
        self.square = torch.zeros_like(self.mean)
        self.bases = {
            side: torch.eye(size, device=first.device).repeat(len(parameters), 1, 1)
            for side, size in enumerate(matrix_shape)
            if min(matrix_shape) > 1 and size <= MAX_BASIS_SIZE
        }
        self.covariances = {side: torch.zeros_like(basis) for side, basis in self.bases.items()}

    def update_parameters(self, learning_rate: float | Tensor, weight_decay: float) -> None:
        """Leave parameters that have no gradient, and their state, unchanged."""
        gradients = {
            index: parameter.grad
            for index, parameter in enumerate(self.parameters)
            if parameter.grad is not None
        }
        if len(gradients) == len(self.parameters):
            self._update_slice(slice(None), [*gradients.values()], learning_rate, weight_decay)
            return
        for index, gradient in gradients.items():
            self._update_slice(slice(index, index + 1), [gradient], learning_rate, weight_decay)

    def update_bases(self) -> None:
        for side, basis in self.bases.items():
            covariance = self.covariances[side]
            trace = covariance.diagonal(dim1=1, dim2=2).sum(1).view(-1, 1, 1)
            product = covariance / (trace + 1e-30) @ basis
            order = (basis * product).sum(1).argsort(descending=True)
            new_basis = torch.linalg.qr(product.take_along_dim(order[:, None], dim=2)).Q
            overlap = (basis.mT @ new_basis).square()
            self.square.copy_(_rotate_matrices(self.square, {side: overlap}))
            basis.copy_(new_basis)

    def get_state(self, index: int) -> dict[str, Any]:
        """Return one parameter's state under the names that resume files store."""
        return {
            "count": int(self.update_count[index]),
            "mean": self.mean[index],
            "square": self.square[index],
            "covariances": {side: stack[index] for side, stack in self.covariances.items()},
            "bases": {side: stack[index] for side, stack in self.bases.items()},
        }

    def set_state(self, index: int, state: dict[str, Any]) -> None:
        self.update_count[index] = state["count"]
        self.mean[index] = state["mean"]
        self.square[index] = state["square"]
        for side in self.bases:
            self.covariances[side][index] = state["covariances"][side]
            self.bases[side][index] = state["bases"][side]

    def _update_slice(
        self,
        members: slice,
        gradients: list[Tensor],
        learning_rate: float | Tensor,
        weight_decay: float,
    ) -> None:
        gradient = torch.stack(gradients).reshape(self.mean[members].shape)
        bases = {side: stack[members] for side, stack in self.bases.items()}
        count = self.update_count[members].add_(1)
        mean = self.mean[members].lerp_(gradient, 1 - MOMENTUM)
        square = self.square[members]
        square.lerp_(_rotate_matrices(gradient, bases).square(), 1 - SECOND_MOMENT_DECAY)
        deviation = (square / (1 - SECOND_MOMENT_DECAY**count)).sqrt_().add_(1e-10)
        # The clamp guards the steps after a change of basis, when `square` is briefly stale.
        update = (_rotate_matrices(mean, bases) / deviation).div_(1 - MOMENTUM**count).clamp_(-1, 1)
        update = _rotate_matrices(update, {side: basis.mT for side, basis in bases.items()})

        for side, covariance in self.covariances.items():
            rows = gradient.mT if side else gradient
            covariance[members].baddbmm_(
                rows, rows.mT, beta=SECOND_MOMENT_DECAY, alpha=1 - SECOND_MOMENT_DECAY
            )

        parameters = self.parameters[members]
        weights = torch.stack(parameters)
        update = update.reshape(weights.shape)
        if parameters[0].ndim > 1:
            update = update.add(weights, alpha=weight_decay)
        torch._foreach_copy_(parameters, weights.sub_(update * learning_rate).unbind())


def _rotate_matrices(matrices: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for side, basis in bases.items():
        matrices = matrices @ basis if side else basis.mT @ matrices
    return matrices
