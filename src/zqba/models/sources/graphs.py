"""What `.pt2` and TorchScript files share: a graph with its device and its mode fixed into it."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from zqba.core.errors import InputError

MODE_DEPENDENT = ("dropout", "batch_norm")


class Reloading(nn.Module):
    """A graph that is loaded again for each device that it is moved to, or gets images from.

    Moving only its parameters would leave its constants behind.
    """

    def __init__(self, on_cpu: nn.Module, load: Callable[[torch.device], nn.Module]) -> None:
        super().__init__()
        self.graph, self._load, self._device = on_cpu, load, torch.device("cpu")

    def forward(self, inputs: Tensor) -> Any:
        self._move(inputs.device)
        return self.graph(inputs)

    def train(self, mode: bool = True) -> Self:  # noqa: ARG002
        """The graph stays in eval mode. One from `torch.export` refuses to be told so."""
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:  # noqa: ARG002
        self._move(fn(torch.empty(0, device=self._device)).device)
        return self

    def _move(self, device: torch.device) -> None:
        if device != self._device:
            self.graph, self._device = self._load(device), device


def require_eval_mode(calls: Iterable[Mapping[str, Any]], path: Path) -> None:
    """`calls` has the constant arguments of each call to a `MODE_DEPENDENT` operator."""
    for given in calls:
        changes_output = given.get("p") != 0 and given.get("running_mean", True) is not None
        if given.get("train", given.get("training")) and changes_output:
            raise InputError(
                f"{path} was exported in train mode, which fixes dropout and batch statistics "
                "into it. Call model.eval() and export it again."
            )
