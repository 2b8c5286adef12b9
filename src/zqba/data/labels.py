"""From labels as sources store them to one class for each image."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from zqba.core.errors import InputError
from zqba.core.images import Label

ClassValue = int | str | None  # A class's number or name, or no label.
Where = Callable[[int], str]  # Says where the label at an index is, to begin a sentence.

ONE_CLASS = "Give each image one class, or pass --no-labels to measure agreement."


@lru_cache(maxsize=2**16)  # So that the images of a class share one.
def folder_label(name: str) -> Label:
    return Label(index=int(name)) if name.isdecimal() else Label(name=name)


def to_label(value: ClassValue, names: Mapping[int, str]) -> Label | None:
    """Joins a class number with its name, where the source has one."""
    if value is None:
        return None
    return folder_label(value) if isinstance(value, str) else _numbered(value, names.get(value))


@lru_cache(maxsize=2**16)
def _numbered(index: int, name: str | None) -> Label:
    # A name that only repeats the number would not be found among a model's class names.
    repeats_number = name is not None and name.isdecimal() and int(name) == index
    return Label(None if repeats_number else name, index)


def class_values(labels: Iterable[Any], where: Where) -> list[ClassValue]:
    """Reduces numbers, names, arrays of one element and one-hot rows to class numbers and names.

    Raises:
        InputError: If the labels are those of a multi-label or a regression task.
    """
    values: list[Any] = [label if type(label) is int else plain_value(label) for label in labels]
    widths = {len(value) if isinstance(value, list) else 0 for value in values if value is not None}
    # Only the whole set shows whether [0, 1] is a one-hot row or a list of two classes.
    if len(widths) == 1 and min(widths) > 1 and all(map(_is_indicator_row, filter(None, values))):
        return [value and _marked_class(value, where(row)) for row, value in enumerate(values)]
    return [_class_value(value, row, where) for row, value in enumerate(values)]


def plain_value(label: Any) -> Any:
    """Turns arrays and tensors into Python's own values, and unwraps a list of one."""
    label = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(label, list | tuple | set):
        return plain_value(next(iter(label))) if len(label) == 1 else list(label)
    return label.decode(errors="replace") if isinstance(label, bytes) else label


def _is_indicator_row(row: Sequence[Any]) -> bool:
    return row.count(0) + row.count(1) == len(row)


def _marked_class(row: Sequence[Any], place: str) -> int:
    if row.count(1) != 1:
        raise InputError(
            f"{place} marks {row.count(1)} classes, so the labels are multi-label, not one-hot. "
            f"{ONE_CLASS}"
        )
    return row.index(1)


def _class_value(value: Any, row: int, where: Where) -> ClassValue:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, float) and math.isnan(value):
        raise InputError(f"{where(row)} is NaN. Fill it in, or remove the image.")
    if isinstance(value, float):
        cause = "a fraction, as in regression, and not a class"
    elif isinstance(value, list) and any(isinstance(v, float) and v % 1 for v in value):
        cause = "a row of fractions, as in regression or soft labels, and not a class"
    elif isinstance(value, list):
        cause = f"a list of {len(value)} labels, as in multi-label classification"
    else:
        cause = "not a class number or name"
    raise InputError(f"{where(row)} is {value!r:.60}, which is {cause}. {ONE_CLASS}")
