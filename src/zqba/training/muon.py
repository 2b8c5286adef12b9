"""The Muon optimiser (Jordan et al., 2024), which steps along orthogonalised momentum.

`torch.optim.Muon` takes no convolutions, and always iterates in bfloat16, which makes a step over
ten times slower on a CPU that has to emulate it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.8
NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # The published coefficients.
ITERATIONS = 3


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
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            state = self.state[weight]
            if not state:
                state.update(momentum=torch.zeros_like(weight), norm=weight.norm())
            momentum = state["momentum"].mul_(MOMENTUM).add_(weight.grad)
            ahead = _as_matrix(weight.grad.add(momentum, alpha=MOMENTUM))
            direction = _orthogonal(_unit(ahead).to(self._dtype)).float()
            _as_matrix(weight).sub_(_unit(direction).mul_(group["lr"] * state["norm"]))
            weight.mul_(state["norm"] / weight.norm())


def _as_matrix(weight: Tensor) -> Tensor:
    """Returns a view with a row for each output, whether or not it is stored channels last."""
    return (weight if weight.is_contiguous() else weight.movedim(1, -1)).view(len(weight), -1)


def _unit(matrix: Tensor) -> Tensor:
    return matrix.div_(matrix.norm() + 1e-20)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Brings the singular values, which must be at most 1, close to 1 by Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix
