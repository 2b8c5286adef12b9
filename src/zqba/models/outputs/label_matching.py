"""Matching labels to a model's outputs, where either may have several labels for an image."""

import re
from collections.abc import Collection

from zqba.core.images import Label, plain_name
from zqba.core.label_sets import LabelSet, single_labels
from zqba.models.model import Model
from zqba.models.outputs.classes import (
    ClassIndex,
    LabelError,
    OutputsByLabel,
    label_widths,
    match_labels,
)
from zqba.models.outputs.tasks import STATE_THE_TASK

NO_LABEL = ("no finding", "no findings", "none")  # How tables say that an image has none.


def match_task(
    labels: Collection[Label], model: Model, outputs: int, positional_classes: int | None = None
) -> OutputsByLabel:
    """Returns the output of each single label, and refuses labels that are for another task."""
    if not model.task:
        _require_one_each(labels, model)
        return match_labels(labels, model, outputs, positional_classes)
    if misfits := label_widths(labels) - {outputs}:
        raise LabelError(
            f"The labels have {min(misfits):,} columns, and {model.name} has {outputs:,} outputs. "
            "Give a column for each output, or list only the labelled ones with ,classes=."
        )
    index = ClassIndex(model.classes or ())
    unknown = [label for label in single_labels(labels) if not index.candidates(str(label))]
    blank = {label for label in unknown if label.index is None and _means_none(label)}
    kept = [label for label in single_labels(labels) if label not in blank]
    if labels and not kept:
        raise LabelError("No image has any label. Add some that do, or pass --no-labels.")
    for label in (label for label in unknown if label.name):
        if all(map(index.candidates, re.split(r"[\s,;|]+", str(label)))):
            raise LabelError(
                f"{model.name} has no class named {str(label)!r}, but has its parts. Put a bar "
                "between an image's labels, as in cat|dog."
            )
    return match_labels(kept, model, outputs, positional_classes)


def _means_none(label: Label) -> bool:
    return plain_name(str(label)) in NO_LABEL


def _require_one_each(labels: Collection[Label], model: Model) -> None:
    if sets := [label for label in labels if isinstance(label, LabelSet)]:
        odd = next((label for label in sets if len(label.members) != 1), sets[0])
        raise LabelError(
            f"The labels are multi-label, since an image has {len(odd.members)} of them: {odd}. "
            f"If {model.name} is a multi-label model, {STATE_THE_TASK}. If not, give each image "
            "one class, or pass --no-labels to measure agreement."
        )
