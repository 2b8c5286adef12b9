"""Misses and false alarms as sentences, tables and curves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zqba.evaluation.results.by_label import LabelResult, LabelScores
from zqba.evaluation.results.roc import roc_curve
from zqba.evaluation.results.worst_case import CLEAN, WorstCase

LISTED_LABELS, DRAWN_LABELS = 40, 12
CURVE_STEPS = 200  # A curve is drawn on a grid this fine, however many images there are.

NOTE = (
    "A miss is a no to an image that has the label, and a false alarm a yes to one that lacks it. "
    "AUC is the area under the ROC curve: 1 if every image with the label scores above every image "
    "without it, and 0.5 for guessing."
)
MULTILABEL_NOTE = (
    "A multi-label image is right only if all its labels are, so an attack goes for the easiest. "
    "To test one label as hard as zqba can, name it with --from for misses, or with --toward for "
    "false alarms."
)
CHOSEN_LABELS_NOTE = "A multi-label image is judged only on the labels of --toward or else --from."


class Curve(NamedTuple):
    """A ROC curve, with the point at which the target works. Points are (x, y) in 0..1."""

    name: str
    area: float
    points: list[tuple[float, float]]
    at_threshold: tuple[float, float]


class LabelSummary:
    """What to say about one binary or multi-label target."""

    def __init__(self, scores: LabelScores) -> None:
        self._scores, self._results = scores, list(scores.results(None))
        self._first = next(iter(scores.attacked))  # The worst case, if there is one.
        self._where = (
            "in the worst case" if self._first == WorstCase.attack else f"under {self._first}"
        )
        leading = (result for result in self._results if result.attack == self._first)
        self._by_harm = sorted(leading, key=_harm, reverse=True)
        self.is_binary = len(scores.thresholds) == 1

    @property
    def title(self) -> str:
        first, count = self._by_harm[0], len(self._by_harm)
        if self.is_binary:
            return f"{first.target}: says yes to {first.label} above {first.threshold:g}"
        which = f"the {LISTED_LABELS} most harmed of {count:,} labels"
        which = which if count > LISTED_LABELS else "each label"
        return f"{first.target}: {which}, clean -> {self._where}"

    def headline(self) -> str:
        """Gives the errors of the one label, or of that which the attacks harm most."""
        r, parts = self._by_harm[0], []
        if r.positives:
            parts.append(f"misses {r.misses:,} of {r.positives:,} ({r.clean_misses:,} when clean)")
        if r.negatives:
            counts = f"{r.false_alarms:,} of {r.negatives:,} ({r.clean_false_alarms:,} when clean)"
            parts.append(f"false alarms {counts}")
        label = f"{r.label} above {r.threshold:g}"
        label = label if self.is_binary else f"its most harmed label, {label},"
        return f"{r.target}: for {label} {self._where}, {' and '.join(parts)}"

    def rows(self) -> list[dict[str, str]]:
        if self.is_binary:
            attacked = [{"Attack": result.attack} | _cells(result) for result in self._results]
            return [{"Attack": CLEAN} | _cells(self._results[0], "clean_"), *attacked]
        return [
            {"Label": r.label, "Above": f"{r.threshold:g}", "Images": f"{r.positives:,}"}
            | {
                "Misses": f"{r.clean_misses:,} -> {r.misses:,}",
                "False alarms": f"{r.clean_false_alarms:,} -> {r.false_alarms:,}",
                "AUC": "n/a" if r.auc is None else f"{r.clean_auc:.3f} -> {r.auc:.3f}",
            }
            for r in self._by_harm[:LISTED_LABELS]
        ]

    def curves(self) -> dict[str, list[Curve]]:
        """Returns the clean and the attacked curve of the most harmed labels that have any."""
        drawn = [result for result in self._by_harm if result.auc is not None][:DRAWN_LABELS]
        return {result.label: list(self._curves_of(result.output)) for result in drawn}

    def _curves_of(self, output: int) -> Iterator[Curve]:
        scores, truth = self._scores, self._scores.truth[:, output]
        for name, answers in (("clean", scores.clean), (self._first, scores.attacked[self._first])):
            roc, yes = roc_curve(truth, answers.probabilities[:, output]), answers.yes[:, output]
            assert roc is not None
            on_grid = (np.round(np.multiply(roc, CURVE_STEPS)) / CURVE_STEPS).tolist()
            points = list(dict.fromkeys(zip(*on_grid, strict=True)))
            yield Curve(name, roc.area, points, (yes[~truth].mean(), yes[truth].mean()))


def notes(summaries: Sequence[LabelSummary], has_chosen_classes: bool) -> Iterator[str]:
    if summaries:
        yield NOTE
    if not all(summary.is_binary for summary in summaries):
        yield CHOSEN_LABELS_NOTE if has_chosen_classes else MULTILABEL_NOTE


def _harm(result: LabelResult) -> float:
    """The rise in both error rates. It is damped, so that a label of one image does not lead."""
    return (result.misses - result.clean_misses) / (result.positives + 2) + (
        result.false_alarms - result.clean_false_alarms
    ) / (result.negatives + 2)


def _cells(result: LabelResult, prefix: str = "") -> dict[str, str]:
    def share(count: int, of: int) -> str:
        return f"{count:,} of {of:,} ({count / of:.1%})" if of else "n/a"

    misses, false_alarms, auc = (
        getattr(result, prefix + name) for name in ("misses", "false_alarms", "auc")
    )
    return {
        "Misses": share(misses, result.positives),
        "False alarms": share(false_alarms, result.negatives),
        "AUC": "n/a" if auc is None else f"{auc:.3f}",
    }
