"""The labels of a multi-label image, of which there can be several, one or none."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from zqba.core.images import Label

NO_LABEL = ("no finding", "no findings", "none")  # How tables say that an image has none.


@dataclass(frozen=True)
class LabelSet(Label):
    """Takes the place of an image's one label.

    Attributes:
        members: The labels that the image has. It lacks all others.
        width: How many labels there are in all, if the data has a column for each.
    """

    members: tuple[Label, ...] = ()
    width: int | None = None

    def __str__(self) -> str:
        return "|".join(sorted(map(str, self.members))) or "(none)"


def members_of(label: Label | None) -> tuple[Label, ...]:
    if isinstance(label, LabelSet):
        return label.members
    return () if label is None else (label,)


def single_labels(labels: Iterable[Label | None]) -> list[Label]:
    """Returns the distinct labels, with each set of labels taken apart."""
    return list(dict.fromkeys(member for label in labels for member in members_of(label)))


def are_multilabel(labels: Iterable[Label | None]) -> bool:
    return any(isinstance(label, LabelSet) for label in labels)


def label_from(fields: Mapping[str, Any]) -> Label:
    """Rebuilds a label or a set of labels from what `dataclasses.asdict` made of it."""
    if "members" not in fields:
        return Label(**fields)
    return LabelSet(members=tuple(map(label_from, fields["members"])), width=fields["width"])
