"""Running a model that was exported or deployed, which fixed its input or its device."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from zqba.core.errors import InputError
from zqba.models.model import Model

ANY_BATCH = 1, 2**31
CHANNEL_COUNTS = (3, 1)


class BatchRefusedError(InputError):
    """The model refused a batch, and may take a smaller one."""


class Adapter(nn.Module):
    """Takes any number of images as NCHW floats, and gives them to `run` in the form that it needs.

    Args:
        name: What messages call the model.
        shape: That of the model's input, with None where any length will do.
        dtype: That of the model's input.
        batches: The fewest and the most images that it takes, unless `shape` fixes their number.
    """

    def __init__(
        self, name: str, shape: Sequence[int | None], dtype: torch.dtype, batches: tuple[int, int]
    ) -> None:
        super().__init__()
        self.name, self.dtype, self._batched = name, dtype, len(shape) != 3
        batch, *image = shape if self._batched else (1, *shape)
        self._channels_last = (
            len(image) == 3 and image[-1] in CHANNEL_COUNTS and image[0] not in CHANNEL_COUNTS
        )
        planar = [image[-1], *image[:-1]] if self._channels_last else image
        if len(image) != 3 or planar[0] not in (*CHANNEL_COUNTS, None):
            raise InputError(
                f"{name} takes input shaped {tuple(shape)}, and zqba gives colour or grey images "
                "as NCHW or NHWC. Wrap it in a file.py:function that converts them."
            )
        self._channels, *self._size = planar
        self._fewest, self._most = (batch, batch) if batch else batches

    def run(self, inputs: Tensor) -> Any:
        """Runs the model on one batch, and returns a tensor, a tuple or a dict."""
        raise NotImplementedError

    def require_device(self, device: str) -> None:
        """Refuses a device that the user asked for, if the model would silently run elsewhere."""

    def model(self, **fields: Any) -> Model:
        return Model(self, channels="grey" if self._channels == 1 else None, **fields)

    def forward(self, inputs: Tensor) -> Any:
        height, width = inputs.shape[2:]
        wanted = f"{self._size[0] or height}x{self._size[1] or width}"
        if wanted != f"{height}x{width}":
            raise InputError(
                f"{self.name} takes {wanted} images, and these are {height}x{width}. State how it "
                f"was trained to see them, such as {self.name},size={wanted}."
            )
        if not self.dtype.is_floating_point:
            inputs = inputs.mul(255).round_()
            if inputs.min() < 0 or inputs.max() > 255:
                raise InputError(f"{self.name} takes 8-bit pixels. Leave out mean, std and range.")
        left = (inputs.permute(0, 2, 3, 1) if self._channels_last else inputs).to(self.dtype)
        outputs = []
        while len(batch := left[: self._most]):
            try:
                outputs.append(self._run_padded(batch))
                left = left[len(batch) :]
            except BatchRefusedError:
                if len(batch) <= self._fewest:
                    raise
                self._most = max(len(batch) // 2, self._fewest)
        return tree_map(_joined, *outputs)

    def _run_padded(self, inputs: Tensor) -> Any:
        filler = inputs[-1:].expand(max(self._fewest - len(inputs), 0), *inputs.shape[1:])
        padded = torch.cat([inputs, filler]).contiguous()
        output = self.run(padded if self._batched else padded[0])
        rows = tree_map(partial(_first_rows, len(inputs), len(padded)), output)
        if all(leaf is None for leaf in tree_leaves(rows)):
            shapes = ", ".join(str(tuple(getattr(o, "shape", ()))) for o in tree_leaves(output))
            raise InputError(
                f"{self.name} returned shape {shapes} for a batch of {len(padded)}. A classifier "
                "returns (images, classes)."
            )
        return rows


def _first_rows(count: int, batch: int, output: Any) -> Tensor | None:
    """Cuts the padding off one output, or returns None if it has no row for each image."""
    if not isinstance(output, Tensor):
        return None
    if output.shape[:1] == (batch,):
        return output[:count]
    return output[None] if batch == 1 else None  # The model has no batch axis, or squeezed it.


def _joined(*parts: Any) -> Any:
    if any(part is None for part in parts):
        return None
    # A surrogate's logits are found behind its softmax by their address, which a copy would lose.
    return parts[0] if len(parts) == 1 else torch.cat(parts)


class Reloading(nn.Module):
    """A graph that is loaded again for each device that it is moved to, or gets images from.

    Moving only its parameters would leave its constants behind.
    """

    def __init__(self, on_cpu: nn.Module, load: Callable[[torch.device], nn.Module]) -> None:
        super().__init__()
        self.graph, self._load, self._device = on_cpu, load, torch.device("cpu")

    def forward(self, inputs: Tensor) -> Any:
        return self.on(inputs.device)(inputs)

    def on(self, device: torch.device) -> nn.Module:
        if device != self._device:
            self.graph, self._device = self._load(device), device
        return self.graph

    def train(self, mode: bool = True) -> Self:  # noqa: ARG002
        return self  # The graph stays in eval mode, and one from `torch.export` refuses this call.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:  # noqa: ARG002
        self.on(fn(torch.empty(0, device=self._device)).device)
        return self


def require_one_input(names: Sequence[str], model_name: str) -> None:
    if len(names) != 1:
        raise InputError(
            f"{model_name} has {len(names)} inputs ({', '.join(names)}), and zqba gives only "
            "images. Wrap it in a file.py:function that supplies the others."
        )


def score_outputs(is_float: Mapping[str, bool], stated: str | None, model_name: str) -> list[str]:
    """Lists the outputs that may hold the scores. `stated` is the user's name or position."""
    floats = [name for name in is_float if is_float[name]]
    if stated is None:
        chosen = [name for name in floats if name.lower() == "logits"] or floats
    else:
        chosen = [name for name in floats if name == output_name(list(is_float), stated)]
    if not chosen:
        raise InputError(
            f"Cannot tell which output of {model_name} has a score for each class. It has "
            f"{', '.join(is_float) or 'none'}; name a float one with output=NAME."
        )
    return chosen


def output_name(names: Sequence[str], stated: str) -> str:
    """Reads a number as a position, unless it is an output's name, as in many ONNX files."""
    by_position = {str(p): names[p] for p in range(-len(names), len(names))}
    return stated if stated in names else by_position.get(stated, stated)


def alone_or_by_name(names: Sequence[str], outputs: Sequence[Tensor]) -> Any:
    """Returns one output as it is, and several as a dict, from which the runner picks."""
    return outputs[0] if len(outputs) == 1 else dict(zip(names, outputs, strict=True))
