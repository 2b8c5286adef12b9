"""Finding the scores among the several things that a network may return."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zqba.core.errors import InputError
from zqba.models.trace import is_among

OutputPath = tuple[int | str, ...]  # Keys and positions, from the outside in.

DEEPEST = 3
FEATURE_NAMES = re.compile(r"embed|pool|feat|hidden|latent|token", re.IGNORECASE)


@dataclass(frozen=True)
class Hints:
    """What is known about a network besides its outputs."""

    named_classes: Collection[int] = ()  # The numbers of outputs that its class names would fit.
    labelled_classes: int = 0  # The number of outputs that the labels need.
    features: Collection[Tensor] = ()  # The vectors that it fed to a linear layer.
    is_opaque: bool = False  # Whether it hides its layers, so that features would go unnoticed.


def choose_output(output: Any, count: int, model_name: str, hints: Hints) -> int | str | None:
    """Returns the position or name of the scores for `count` images, or None if they are alone."""
    if _is_one_array(output, count) or not (arrays := _arrays(output)):
        return None
    floats = {path: as_floats(array) for path, array in arrays.items()}
    # Outputs that cannot be scores are not weighed, unless there are no others to explain.
    shaped = {
        path: values.reshape(count, -1)
        for path, values in floats.items()
        if values is not None and has_a_row_for_each(values, count)
    }
    named = [path for path in arrays if path[0] == "logits"]
    paths = named[:1] or _likeliest(shaped, floats, hints) or list(arrays)[:1]
    # Of equals in a tuple, the first is the main one, as in (logits, auxiliary logits).
    in_a_tuple = all(isinstance(path[-1], int) for path in paths) or isinstance(output, tuple)
    widths = {path: shaped[path].shape[1] for path in paths if path in shaped}
    if len(widths) > 1 and (hints.is_opaque or not in_a_tuple or len(set(widths.values())) > 1):
        choices = " or ".join(f"output={_key(p)} ({width:,} values)" for p, width in widths.items())
        raise InputError(
            f"Cannot tell which output of {model_name} has a score for each class. Add "
            f"{choices} after its name, or in its zqba.Model."
        )
    return _key(paths[0])


def select_output(output: Any, key: int | str | None, model_name: str) -> Any:
    """Returns the output at that position or of that name. Dots lead into nested outputs."""
    if key is None:
        return output
    steps = [str(key)] if str(key) in map(str, _members(output)) else str(key).split(".")
    for step in steps:
        members = {str(name): value for name, value in _members(output).items()} or {"0": output}
        if step in members:
            output = members[step]
        elif re.fullmatch(r"-?\d+", step) and -len(members) <= int(step) < len(members):
            output = list(members.values())[int(step)]
        else:
            raise InputError(
                f"{model_name} has no output {step!r}. Set output= to one of {', '.join(members)}."
            )
    return output


def as_floats(array: Any) -> Tensor | None:
    """Converts a NumPy array or a list to a tensor. Returns None for anything but floats."""
    try:
        if isinstance(array, list) and any(getattr(row, "ndim", 0) for row in array):
            array = torch.stack([torch.as_tensor(row) for row in array])
        values = torch.as_tensor(array)
    except TypeError, ValueError, RuntimeError:
        return None
    return values if values.is_floating_point() else None


def has_a_row_for_each(values: Tensor, count: int) -> bool:
    if count == 1 and values.ndim < 2:  # The network squeezed its batch axis away.
        return values.numel() > 0
    one_axis = sum(side > 1 for side in values.shape[1:]) <= 1
    return values.shape[:1] == (count,) and one_axis and values.numel() > 0


def _likeliest(
    shaped: Mapping[OutputPath, Tensor], floats: Mapping[OutputPath, Tensor | None], hints: Hints
) -> list[OutputPath]:
    """Narrows the choice by one test after another, but skips a test that would leave nothing."""
    width = {path: values.shape[1] for path, values in shaped.items()}
    name = {path: str(_key(path)) for path in shaped}
    # The surest come first.
    tests: list[Callable[[OutputPath], object]] = [
        lambda path: getattr(floats[path], "ndim", 0),  # A lone number is a loss.
        lambda path: width[path] in hints.named_classes,
        lambda path: width[path] == 1 and 2 in hints.named_classes,
        lambda path: not is_among(shaped[path], hints.features),
        lambda path: not FEATURE_NAMES.search(name[path]) and "aux" not in name[path],
        lambda path: len(path) == min(map(len, paths)),
        lambda path: max(width[path], 2) >= hints.labelled_classes,
        lambda path: width[path] == hints.labelled_classes,
        lambda path: max(width[path], 2) == hints.labelled_classes,
        lambda path: "logit" in name[path].lower(),
    ]
    paths = list(shaped)
    for test in tests:
        paths = list(filter(test, paths)) or paths
    return paths


def _key(path: OutputPath) -> int | str:
    return path[0] if len(path) == 1 else ".".join(map(str, path))


def _arrays(output: Any, path: OutputPath = ()) -> dict[OutputPath, Any]:
    if _is_array(output):
        return {path: output}
    members = _members(output).items() if len(path) < DEEPEST else ()
    return {p: a for key, member in members for p, a in _arrays(member, (*path, key)).items()}


def _members(output: Any) -> Mapping[int | str, Any]:
    if _is_array(output):
        return {}
    if isinstance(output, Mapping):
        return {key if isinstance(key, int) else str(key): value for key, value in output.items()}
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    if hasattr(output, "logits"):
        return {**getattr(output, "__dict__", {}), "logits": output.logits}
    return dict(getattr(output, "__dict__", {}))


def _is_array(value: Any) -> bool:
    if isinstance(value, tuple | list):
        rows = (row if isinstance(row, tuple | list) else [row] for row in value)
        return bool(value) and all(row and isinstance(row[0], Number) for row in rows)
    return isinstance(value, Tensor | np.ndarray) or hasattr(value, "__array__")


def _is_one_array(output: Any, count: int) -> bool:
    """Returns whether the output is an array, or a list with a vector for each image."""
    rows = isinstance(output, list) and len(output) == count
    return _is_array(output) or (rows and all(getattr(row, "ndim", 0) == 1 for row in output))
