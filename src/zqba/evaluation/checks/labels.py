"""Signs that the labels are numbered in another way than the model's outputs."""

from collections import Counter, defaultdict

import numpy as np

from zqba.evaluation.checks.sample import STANDARD_ERRORS, Sample
from zqba.evaluation.results.roc import error_by_chance, roc_curve

LEAST_TO_JUDGE_A_CLASS = 4
LEAST_AREA_GAINED = 0.2  # Under a label's ROC curve.


def check_folder_order(sample: Sample) -> str | None:
    """Finds folders numbered as `ImageFolder` does, with "10" as 2, for a model from elsewhere."""
    names = (str(picture.label) for picture in sample.pictures)
    pairs = zip(names, sample.predictions, strict=True)
    right = sum(name.isdecimal() and int(name) == predicted for name, predicted in pairs)
    if right <= max(2 * sum(sample.correct), sum(sample.correct) + 3):
        return None
    return (
        f"{sample.in_words()}, but on {right} if the folders' names are the class numbers. The "
        "dataset sorted them as text, with 10 before 2. Give the path of its folder instead."
    )


def check_label_offset(sample: Sample) -> str | None:
    """Finds predictions that are mostly one above or one below the label."""
    shifts = Counter(p - label for p, label in zip(sample.predictions, sample.labels, strict=True))
    shift, offset = max((-1, 1), key=shifts.__getitem__), sample.runner.model.offset
    could_help = all(
        label and label.index == output - offset and 0 <= output + shift < sample.runner.outputs
        for label, output in sample.outputs.items()
    )
    if not could_help or shifts[shift] <= max(len(sample) / 2, 3) or len(set(sample.labels)) < 2:
        return None
    return (
        f"{sample.in_words()}, and its predictions are mostly the label {shift:+d}: the labels "
        f"have an offset, or the model an extra background class. Add ,offset={offset + shift} to "
        "the model's name."
    )


def check_class_order(sample: Sample) -> str | None:
    """Finds whole classes that swap places. A weak model merges classes, and does not swap them."""
    by_label = defaultdict(list)
    for label, prediction in zip(sample.labels, sample.predictions, strict=True):
        by_label[label].append(prediction)
    usual = {
        label: top
        for label, predictions in by_label.items()
        for top, count in Counter(predictions).most_common(1)
        if count >= max(0.7 * len(predictions), LEAST_TO_JUDGE_A_CLASS)
    }
    takers = Counter(usual.values())
    unused = takers.keys() - sample.outputs.values()
    moved = {
        label: top
        for label, top in usual.items()
        if top != label and takers[top] == 1 and (top in usual or top in unused)
    }
    if len(moved) < (1 if len(by_label) == 2 else 2):
        return None
    examples = " and ".join(f"{label} for {top}" for label, top in sorted(moved.items())[:2])
    return (
        f"{sample.in_words()}, and steadily takes class {examples}, so its outputs are in "
        "another order than the labels, unless these images were attacked already. List them in "
        "its order with ,classes=FILE."
    )


def check_label_order(sample: Sample) -> str | None:
    """Finds labels of a multi-label model that each follow another output, and not their own."""
    marks, scores = sample.marks, sample.logits.numpy()
    ranks, moved = scores.argsort(axis=0).argsort(axis=0), {}
    for label in np.flatnonzero(marks.any(axis=0) & ~marks.all(axis=0)):
        truth = marks[:, label]
        best = int(ranks[truth].mean(axis=0).argmax())
        own, other = (roc_curve(truth, scores[:, output]) for output in (label, best))
        gap = max(STANDARD_ERRORS * error_by_chance(truth), LEAST_AREA_GAINED)
        if own and other and other.area > max(own.area, 0.5) + gap:
            moved[int(label)] = best
    # Labels that go together make a weak output lose to a good one, but not the other way too.
    swapped = {label: best for label, best in moved.items() if best in moved}
    if len(set(swapped.values())) < 2:
        return None
    examples = " and ".join(f"label {a} follows output {b}" for a, b in list(swapped.items())[:2])
    return (
        f"{sample.in_words()}, and {examples}, so its outputs are in another order than the "
        "labels. List them in its order with ,classes=FILE."
    )
