"""The Muon optimiser (Jordan et al., 2024), which steps along orthogonalised momentum.

`torch.optim.Muon` takes no convolutions, and always iterates in bfloat16, which makes a step over
ten times slower on a CPU that has to emulate it.
"""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor

from zqba.core.batching import groups_of

MOMENTUM = 0.8
NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # The published coefficients.
ITERATIONS = 3
CPU_VALUES, ACCELERATOR_VALUES = 2**19, 2**26  # In the layers that take their step together.
# The work on each value grows with a matrix's shorter side. Whole, VGG's first linear layer would
# take a CPU over a minute a step.
LONGEST_SHORT_SIDE, BLOCK_ROWS = 2048, 64


class Muon(torch.optim.Optimizer):
    """Holds each weight at its initial norm. `lr` is a step's length as a share of that norm.

    One rate then suits every layer of every network, and no weight decay is needed.
    """

    def __init__(self, weights: Iterable[Tensor], dtype: torch.dtype) -> None:
        super().__init__(weights, {"lr": 0.0})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, _closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        # A GPU spends longer on starting each operation than on doing it, so layers go together.
        for same in groups_of(weights, lambda w: (w.shape, w.stride()), _layers_at_once):
            self._step_together(same, group["lr"])

    def _step_together(self, weights: list[Tensor], rate: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(momentum=torch.zeros_like(weight), norm=weight.norm())
        momenta = [self.state[weight]["momentum"] for weight in weights]
        norms = torch.stack([self.state[weight]["norm"] for weight in weights]).view(-1, 1, 1)
        gradients = cast(list[Tensor], [weight.grad for weight in weights])
        torch._foreach_mul_(momenta, MOMENTUM)
        torch._foreach_add_(momenta, gradients)
        ahead = _stacked(torch._foreach_add(gradients, momenta, alpha=MOMENTUM))
        directions = _orthogonal(_scaled(_in_blocks(ahead), 1).to(self._dtype))
        directions = directions.float().reshape(ahead.shape)
        moved = _scaled(_stacked(weights).sub_(_scaled(directions, rate * norms)), norms)
        torch._foreach_copy_(list(map(_as_matrix, weights)), moved.unbind())


def _layers_at_once(weight: Tensor) -> int:
    return (CPU_VALUES if weight.is_cpu else ACCELERATOR_VALUES) // weight.numel()


def _stacked(tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(map(_as_matrix, tensors)))


def _as_matrix(weight: Tensor) -> Tensor:
    """Returns a view with a row for each output, whether or not it is stored channels last."""
    return (weight if weight.is_contiguous() else weight.movedim(1, -1)).view(len(weight), -1)


def _in_blocks(matrices: Tensor) -> Tensor:
    _, rows, columns = matrices.shape
    if min(rows, columns) <= LONGEST_SHORT_SIDE or rows % BLOCK_ROWS:
        return matrices
    return matrices.view(-1, BLOCK_ROWS, columns)


def _scaled(matrices: Tensor, norms: Tensor | float) -> Tensor:
    own = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    return matrices.mul_(norms / (own + 1e-20))


def _orthogonal(matrices: Tensor) -> Tensor:
    """Brings the singular values, which must be at most 1, close to 1 by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
