"""Giving one numbering to joined datasets, each of which numbered its own classes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from zqba.core.images import Label
from zqba.data.labels import ClassValue, to_label


class ClassList(NamedTuple):
    """The labels of one dataset's items."""

    values: Sequence[ClassValue]
    names: Mapping[int, str]
    numbered_classes: int | None  # As in `Images`.


def shared_numbering(parts: Sequence[ClassList]) -> tuple[list[list[Label | None]], int | None]:
    """The labels of each part, matched by name, and the `numbered_classes` of the whole.

    A part that has every class lends its numbers to the others. Where there is none and the
    numberings clash, only the names are kept, so that no model is scored by a wrong number.
    """
    pairs = {pair for part in parts for pair in part.names.items()}
    all_names = {name for _, name in pairs}
    complete = [part for part in parts if set(part.names.values()) == all_names]
    if complete and all(part.names == complete[0].names for part in complete):
        names, numbered_classes = complete[0].names, complete[0].numbered_classes
    elif len(pairs) == len(all_names) == len(dict(pairs)):
        names, numbered_classes = dict(pairs), None
    else:
        names, numbered_classes = {}, None
    numbers = {name: number for number, name in names.items()}

    def label(part: ClassList, value: ClassValue) -> Label | None:
        if part.names == names or not isinstance(value, int) or value not in part.names:
            return to_label(value, names)
        name = part.names[value]
        return to_label(numbers[name], names) if name in numbers else Label(name)

    def labels(part: ClassList) -> list[Label | None]:
        by_value = {value: label(part, value) for value in set(part.values)}
        return [by_value[value] for value in part.values]

    return list(map(labels, parts)), numbered_classes
