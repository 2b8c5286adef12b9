"""From labels as sources store them to a class, or a set of labels, for each image."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.core.label_sets import LabelSet, members_of


class LabelList(NamedTuple):
    """The numbers or names of a multi-label image's labels, as in `LabelSet`."""

    values: tuple[int | str, ...]
    width: int | None = None


ClassValue = int | str | LabelList | None  # A class's number or name, several, or no label.
Where = Callable[[int], str]  # Says where the label at an index is, to begin a sentence.

USE_CLASSES = "Give each image its class or classes, or pass --no-labels to measure agreement."


def to_label(value: ClassValue, names: Mapping[int, str]) -> Label | None:
    """Joins a class number with its name in `names`. A name made of digits is a class number."""
    if isinstance(value, LabelList):
        members = {to_label(member, names) for member in value.values}
        return LabelSet(members=tuple(sorted(filter(None, members), key=repr)), width=value.width)
    name = names.get(value) if isinstance(value, int) else None
    return None if value is None else _label(value, name)


def to_value(label: Label | None) -> ClassValue:
    """Undoes `to_label`."""
    values = [
        member.name or "" if member.index is None else member.index for member in members_of(label)
    ]
    if isinstance(label, LabelSet):
        return LabelList(tuple(values), label.width)
    return values[0] if values else None


@lru_cache(maxsize=2**16)  # So that the images of a class share one object.
def _label(value: int | str, name: str | None) -> Label:
    if isinstance(value, str):
        return Label(index=int(value)) if value.isdecimal() else Label(value)
    # A name that only repeats the number would not be found among a model's class names.
    repeats_number = name is not None and name.isdecimal() and int(name) == value
    return Label(None if repeats_number else name, value)


def count_positional_classes(folders: Sequence[str]) -> int | None:
    """Gives `Images.positional_classes` for sorted folders. Numbered ones need no order."""
    own_numbers = all(name.isdecimal() and int(name) == i for i, name in enumerate(folders))
    return None if own_numbers else len(folders)


def listed_values(labels: Any, count: int, where: Where) -> list[ClassValue]:
    """Reads a list, an array or a data frame that has a label for each of `count` images."""
    if isinstance(labels, Mapping | set) or not hasattr(labels, "__len__"):
        raise InputError("Give the labels as a list, in the order of the images.")
    if len(labels) != count:
        raise InputError(f"There are {count} images and {len(labels)} labels. Give one label each.")
    # Iterating over a data frame would give the names of its columns.
    return class_values(labels.to_numpy() if hasattr(labels, "to_numpy") else labels, where)


def class_values(labels: Iterable[Any], where: Where) -> list[ClassValue]:
    """Reduces numbers, names, arrays of one element and one-hot rows to class numbers and names.

    If any image has several labels or none, each gets a list. Those of a regression are refused.
    """
    values: list[Any] = [label if type(label) is int else plain_value(label) for label in labels]
    rows = [value for value in values if value is not None]
    widths = {len(row) if isinstance(row, list) else 0 for row in rows}
    # Only the whole set shows whether [0, 1] is a one-hot row or a list of two classes.
    has_rows = len(widths) == 1 and min(widths) > 1
    is_one_hot = has_rows and all(row.count(0) + row.count(1) == len(row) for row in rows)
    if is_one_hot and all(row.count(1) == 1 for row in rows):
        return [row and row.index(1) for row in values]
    if is_one_hot:
        return [row and _marked(row) for row in values]
    if has_rows and any(len(set(row)) < len(row) for row in rows if set(map(type, row)) <= {int}):
        _require_marks(values, where)  # No list of class numbers repeats one.
    read = _label_list if any(isinstance(row, list) for row in rows) else _class_value
    return [None if value is None else read(value, i, where) for i, value in enumerate(values)]


def plain_value(label: Any) -> Any:
    """Turns arrays and tensors into Python's own values, and unwraps a list of one."""
    label = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(label, list | tuple | set):
        return plain_value(next(iter(label))) if len(label) == 1 else list(label)
    return label.decode(errors="replace") if isinstance(label, bytes) else label


def _require_marks(rows: Sequence[list[Any] | None], where: Where) -> None:
    for index, row in enumerate(rows):
        if odd := [mark for mark in row or () if mark not in (0, 1)]:
            raise InputError(
                f"{where(index)} holds {odd[0]!r}, and multi-label rows hold only 0 and 1."
            )


def _marked(marks: list[Any]) -> LabelList:
    return LabelList(tuple(index for index, mark in enumerate(marks) if mark), len(marks))


def _label_list(value: Any, row: int, where: Where) -> LabelList:
    listed = value if isinstance(value, list) else [value]
    if any(isinstance(member, float) and member % 1 for member in listed):
        raise InputError(
            f"{where(row)} is {value!r:.60}, which is a row of fractions, as in regression or soft "
            f"labels, and not a class. {USE_CLASSES}"
        )
    members = [_class_value(plain_value(member), row, where) for member in listed]
    numbers = [member for member in members if isinstance(member, int)]
    if len(set(numbers)) < len(numbers) or min(numbers, default=0) < 0:
        raise InputError(
            f"{where(row)} is {value!r:.60}, which is no list of class numbers. Multi-label rows "
            "must all be of one length, and hold only 0 and 1."
        )
    return LabelList(tuple(members))


def _class_value(value: Any, row: int, where: Where) -> int | str:
    if isinstance(value, str):
        return value
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, float) and math.isnan(value):
        raise InputError(f"{where(row)} is NaN. Fill it in, or remove the image.")
    cause = "not a class number or name"
    if isinstance(value, float):
        cause = "a fraction, as in regression, and not a class"
    raise InputError(f"{where(row)} is {value!r:.60}, which is {cause}. {USE_CLASSES}")


def second_label(place: object, name: object) -> InputError:
    return InputError(
        f"{place} gives {name!r} a second, different label. Remove one or, for a multi-label "
        "model, put all of an image's labels in one row, as in cat|dog."
    )
