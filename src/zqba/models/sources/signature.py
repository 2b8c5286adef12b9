"""Feeding a model that was exported or deployed with a fixed idea of its input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from zqba.core.errors import InputError
from zqba.models.model import Model

ANY_BATCH = 2**31
CHANNEL_COUNTS = (3, 1)


@dataclass(frozen=True)
class Signature:
    shape: Sequence[int | None]  # None where any length will do.
    dtype: torch.dtype
    least_batch: int = 1
    most_batch: int = ANY_BATCH


class BatchRefusedError(InputError):
    """The model refused a batch, and may take a smaller one."""


class Adapted(nn.Module):
    """Takes any number of images as NCHW floats, whatever `run` needs.

    It returns what `run` does, be that a tensor, a tuple or a dict, with a row for each image.
    """

    def __init__(self, run: Callable[[Tensor], Any], signature: Signature, name: str) -> None:
        super().__init__()
        self.run, self._name, self._dtype = run, name, signature.dtype
        shape = tuple(signature.shape)
        self._batched = len(shape) != 3
        batch, *image = shape if self._batched else (1, *shape)
        self._channels_last = (
            len(image) == 3 and image[-1] in CHANNEL_COUNTS and image[0] not in CHANNEL_COUNTS
        )
        planar = [image[-1], *image[:-1]] if self._channels_last else image
        if len(image) != 3 or planar[0] not in (*CHANNEL_COUNTS, None):
            raise InputError(
                f"{name} takes input shaped {shape}, and zqba gives colour or grey images as NCHW "
                "or NHWC. Wrap it in a file.py:function that converts them."
            )
        self._channels, *self._size = planar
        self._least, self._most = batch or signature.least_batch, batch or signature.most_batch

    def model(self) -> Model:
        """This network, with what its signature shows of its channels."""
        return Model(self, channels="grey" if self._channels == 1 else None)

    def forward(self, inputs: Tensor) -> Any:
        given = inputs.shape[2:]
        if any(side not in (None, got) for side, got in zip(self._size, given, strict=True)):
            wanted = "x".join(str(side or got) for side, got in zip(self._size, given, strict=True))
            raise InputError(
                f"{self._name} takes {wanted} images, and these are {given[0]}x{given[1]}. State "
                f"how it was trained to see them, such as {self._name},size={wanted}."
            )
        left = self._typed(inputs.permute(0, 2, 3, 1) if self._channels_last else inputs)
        outputs = []
        while len(left):
            few = left[: self._most]
            try:
                outputs.append(self._output(few))
            except BatchRefusedError:
                if len(few) <= self._least:
                    raise
                self._most = max(len(few) // 2, self._least)
            else:
                left = left[len(few) :]
        return tree_map(_joined, *outputs)

    def _typed(self, inputs: Tensor) -> Tensor:
        if self._dtype.is_floating_point:
            return inputs.to(self._dtype)
        levels = inputs.mul(255).round_()
        if levels.min() < 0 or levels.max() > 255:
            raise InputError(f"{self._name} takes 8-bit pixels. Leave out mean, std and range.")
        return levels.to(self._dtype)

    def _output(self, inputs: Tensor) -> Any:
        filler = inputs[-1:].expand(max(self._least - len(inputs), 0), *inputs.shape[1:])
        padded = torch.cat([inputs, filler]).contiguous()
        output = self.run(padded if self._batched else padded[0])
        rows = tree_map(partial(_first_rows, len(inputs), len(padded)), output)
        if all(leaf is None for leaf in tree_leaves(rows)):
            shapes = ", ".join(str(tuple(getattr(o, "shape", ()))) for o in tree_leaves(output))
            raise InputError(
                f"{self._name} returned shape {shapes} for a batch of {len(padded)}. A classifier "
                "returns (images, classes)."
            )
        return rows


def _first_rows(count: int, batch: int, output: Any) -> Tensor | None:
    """One output without the rows of the padding, or None if it has no row for each image."""
    if not isinstance(output, Tensor):
        return None
    if output.shape[:1] == (batch,):
        return output[:count]
    return output[None] if batch == 1 else None  # The model has no batch axis, or squeezed it.


def _joined(*parts: Tensor | None) -> Tensor | None:
    tensors = [part for part in parts if part is not None]
    if len(tensors) < len(parts):
        return None
    # A surrogate's logits are found behind its softmax by their address, which a copy would lose.
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)


def score_outputs(is_float: Mapping[str, bool], stated: str | None, model_name: str) -> list[str]:
    """Which of a model's named outputs may hold the scores. `stated` is a name or a position."""
    floats = [name for name in is_float if is_float[name]]
    if stated is None:
        chosen = [name for name in floats if name.lower() == "logits"] or floats
    else:
        stated = output_name(list(is_float), stated)
        chosen = [name for name in floats if name == stated]
    if not chosen:
        raise InputError(
            f"Cannot tell which output of {model_name} has a score for each class. It has "
            f"{', '.join(is_float) or 'none'}; name a float one with output=NAME."
        )
    return chosen


def output_name(names: Sequence[str], stated: str) -> str:
    """A number is a position, unless an output has it as its name, as many in ONNX files do."""
    stated = stated.strip()
    by_position = {str(p): names[p] for p in range(-len(names), len(names))}
    return stated if stated in names else by_position.get(stated, stated)


def alone_or_by_name(outputs: dict[str, Tensor]) -> Tensor | dict[str, Tensor]:
    """Several outputs keep their names, and the scores are picked from them as from any dict."""
    return next(iter(outputs.values())) if len(outputs) == 1 else outputs


def require_one_input(names: Sequence[str], model_name: str) -> None:
    if len(names) != 1:
        raise InputError(
            f"{model_name} has {len(names)} inputs ({', '.join(names)}), and zqba gives only "
            "images. Wrap it in a file.py:function that supplies the others."
        )
