"""A surrogate's gradients on random views of an image, which depend on no exact alignment."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from zqba.core.errors import InputError
from zqba.core.images import Size
from zqba.core.tensors import Floats, Inputs, Maps
from zqba.models.defences import Defence
from zqba.models.defences.transforms import defend_differentiably
from zqba.models.surrogates.objectives import Loss
from zqba.models.surrogates.softening import softened_gradients
from zqba.models.surrogates.surrogate import GradientError, Surrogate
from zqba.models.surrogates.views import DRAWS, Jitter, views


class Probe(NamedTuple):
    """Images of one size at which to take gradients. They may be shrunken copies of their files."""

    inputs: Inputs
    file_size: Size


class Gradients:
    """Takes one surrogate's gradients, through a defence if one is given."""

    def __init__(
        self, surrogate: Surrogate, jitter: Jitter, defence: Defence | None = None
    ) -> None:
        self.surrogate, self._jitter, self._defence = surrogate, jitter, defence
        self._soften = True
        self._ever_had_gradient = False

    def of(
        self, loss: Loss, probes: Sequence[Probe], generators: Sequence[np.random.Generator]
    ) -> list[Maps]:
        """Returns each probe's gradients of `loss`, from one softened pass on a random view.

        The probes share passes, so the surrogate must frame them all to one size. `loss` and
        `generators` count their images as one sequence.
        """
        framed = self.surrogate.model.preprocessing.framed_size(probes[0].file_size)
        draws = np.stack([each.uniform(-1, 1, DRAWS) for each in generators])
        passes = self.surrogate.in_batches(
            lambda rows: self._pass(loss, rows, probes, draws), len(draws), framed
        )
        gradients = [
            torch.cat([found[number] for found in passes if number in found])
            for number in range(len(probes))
        ]
        self._ever_had_gradient = self._ever_had_gradient or any(map(torch.any, gradients))
        if not self._ever_had_gradient:
            raise InputError(
                f"The gradients of {self.surrogate.name} are zero or not finite, so it cannot be "
                "a surrogate. Does it round its input?"
            )
        return gradients

    def _pass(
        self, loss: Loss, rows: slice, probes: Sequence[Probe], draws: Floats
    ) -> dict[int, Maps]:
        """Returns the gradients for these `rows`, by the number of the probe that holds them."""
        leaves, seen = {}, []
        for number, (inputs, size), own_rows in _parts_in(rows, probes):
            leaves[number] = inputs.detach().requires_grad_()
            seen.append(self._views(leaves[number], size, draws[own_rows]))
        joined = torch.cat(seen)
        # A view's matrices would spread one value that is not finite over the whole image.
        pull = self._gradient(loss, rows, joined).nan_to_num_(0, 0, 0)
        return dict(zip(leaves, torch.autograd.grad(joined, [*leaves.values()], pull), strict=True))

    def _views(self, inputs: Inputs, size: Size, draws: Floats) -> Inputs:
        seen = defend_differentiably(self._defence, inputs, size) if self._defence else inputs
        return views(seen, size, self.surrogate.model.preprocessing, self._jitter, draws)

    def _gradient(self, loss: Loss, rows: slice, seen: Inputs) -> Maps:
        activations = self.surrogate.activations(seen, softened_gradients() if self._soften else {})
        try:
            return self.surrogate.gradient(loss(rows, activations), seen)
        except GradientError:
            if not self._soften:
                raise
            self._soften = False  # Gradient checkpointing cannot rerun a softened layer.
            return self._gradient(loss, rows, seen)


def _parts_in(rows: slice, probes: Sequence[Probe]) -> Iterator[tuple[int, Probe, slice]]:
    """Yields the number of each probe that has some of the `rows`, that part, and its rows."""
    start = 0
    for number, (inputs, size) in enumerate(probes):
        first, last = max(rows.start, start), min(rows.stop, start + len(inputs))
        if first < last:
            yield number, Probe(inputs[first - start : last - start], size), slice(first, last)
        start += len(inputs)
