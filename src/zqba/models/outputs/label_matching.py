"""Matching labels to a model's outputs, where either may have several labels for an image."""

import re
from collections.abc import Collection

from zqba.core.images import Label, plain_name
from zqba.core.label_sets import NO_LABEL, LabelSet, are_multilabel, single_labels
from zqba.models.model import Model
from zqba.models.outputs.classes import (
    ClassIndex,
    LabelError,
    OutputsByLabel,
    label_widths,
    match_labels,
    outputs_needed,
)
from zqba.models.outputs.tasks import STATE_THE_TASK


def match_task(
    labels: Collection[Label], model: Model, outputs: int, positional_classes: int | None = None
) -> OutputsByLabel:
    """Returns the output of each single label, and refuses labels that are for another task."""
    if not model.is_multilabel:
        _require_one_each(labels, model)
        return match_labels(labels, model, outputs, positional_classes)
    _require_full_width(labels, model, outputs, positional_classes)
    index = ClassIndex(model.classes or ())
    unknown = [label for label in single_labels(labels) if not index.candidates(str(label))]
    blank = {label for label in unknown if label.index is None and _means_none(label)}
    kept = [label for label in single_labels(labels) if label not in blank]
    if labels and not kept:
        raise LabelError("No image has any label. Add some that do, or pass --no-labels.")
    for label in (label for label in unknown if label.name):
        if all(map(index.candidates, re.split(r"[\s,;|]+", str(label)))):
            raise LabelError(
                f"{model.name} has no class named {str(label)!r}, but has its parts. Give an "
                "image's labels as a list or, in a table, with bars between them, as in cat|dog."
            )
    return match_labels(kept, model, outputs, positional_classes)


def _require_full_width(
    labels: Collection[Label], model: Model, outputs: int, positional_classes: int | None
) -> None:
    """Refuses labels that say nothing about some outputs, which would all count as absent."""
    if model.offset > 0:
        raise LabelError(f"{model.name} is multi-label, so it has no background class to offset.")
    widths = label_widths(labels)
    if labels and not are_multilabel(labels):  # One-hot rows have become class numbers.
        are_bare = all(label.name is None for label in labels)
        widths = {outputs_needed(labels, model) if are_bare else positional_classes or outputs}
    if misfits := widths - {outputs}:
        raise LabelError(
            f"The labels have {min(misfits):,} columns or classes, and {model.name} has "
            f"{outputs:,} outputs. Give a column of 0 and 1 for each output, or list only the "
            "labelled ones with ,classes=."
        )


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
