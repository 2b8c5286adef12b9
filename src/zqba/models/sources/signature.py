"""Feeding a model that was exported or deployed with a fixed idea of its input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from zqba.errors import InputError
from zqba.models.scores import read_scores

ANY_BATCH = 2**31


@dataclass(frozen=True)
class Signature:
    shape: Sequence[int | None]  # None where any length will do.
    dtype: torch.dtype
    least_batch: int = 1
    most_batch: int = ANY_BATCH


class Adapted(nn.Module):
    """Takes any number of images as NCHW floats, whatever `run` needs."""

    def __init__(self, run: Callable[[Tensor], Any], signature: Signature, name: str) -> None:
        super().__init__()
        self.run, self._name, self._dtype = run, name, signature.dtype
        shape = tuple(signature.shape)
        self._batched = len(shape) != 3
        batch, *image = shape if self._batched else (1, *shape)
        self._channels_last = image[-1:] == [3] and image[0] != 3
        planar = [image[-1], *image[:-1]] if self._channels_last else image
        if len(image) != 3 or planar[0] not in (3, None):
            raise InputError(
                f"{name} takes input shaped {shape}, and zqba gives RGB images as NCHW or NHWC. "
                "Wrap it in a file.py:function that converts them."
            )
        self._size = planar[1:]
        self._least, self._most = batch or signature.least_batch, batch or signature.most_batch

    def forward(self, inputs: Tensor) -> Tensor:
        given = inputs.shape[2:]
        if any(side not in (None, got) for side, got in zip(self._size, given, strict=True)):
            wanted = "x".join(str(side or got) for side, got in zip(self._size, given, strict=True))
            raise InputError(
                f"{self._name} takes {wanted} images, and these are {given[0]}x{given[1]}. State "
                f"how it was trained to see them, such as {self._name},size={wanted}."
            )
        inputs = inputs.permute(0, 2, 3, 1) if self._channels_last else inputs
        return torch.cat([self._scores(few) for few in self._typed(inputs).split(self._most)])

    def _typed(self, inputs: Tensor) -> Tensor:
        if self._dtype.is_floating_point:
            return inputs.to(self._dtype)
        if inputs.min() < 0 or inputs.max() > 1:
            raise InputError(f"{self._name} takes 8-bit pixels. Leave out mean, std and range.")
        return inputs.mul(255).round_().to(self._dtype)

    def _scores(self, inputs: Tensor) -> Tensor:
        filler = inputs[-1:].expand(max(self._least - len(inputs), 0), *inputs.shape[1:])
        padded = torch.cat([inputs, filler]).contiguous()
        output = self.run(padded if self._batched else padded[0])
        return read_scores(output, len(padded), self._name)[: len(inputs)]


def choose_output(is_float: Mapping[str, bool], stated: str | None, model_name: str) -> str:
    """Which of several named outputs holds the scores."""
    floats = [name for name in is_float if is_float[name]]
    likely = [name for name in floats if name.lower() == "logits"] or floats
    chosen = likely if stated is None else [name for name in floats if name == stated]
    if len(chosen) != 1:
        raise InputError(
            f"Cannot tell which output of {model_name} has a score for each class. It has "
            f"{', '.join(is_float) or 'none'}; name a float one with output=NAME."
        )
    return chosen[0]


def require_one_input(names: Sequence[str], model_name: str) -> None:
    if len(names) != 1:
        raise InputError(
            f"{model_name} has {len(names)} inputs ({', '.join(names)}), and zqba gives only "
            "images. Wrap it in a file.py:function that supplies the others."
        )
