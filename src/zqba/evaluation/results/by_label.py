"""Misses and false alarms for each label of a binary or multi-label target."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zqba.core.errors import InputError
from zqba.core.thresholds import cutoffs, probabilities_in
from zqba.evaluation.results import Result, by_target
from zqba.evaluation.results.roc import roc_curve
from zqba.evaluation.results.worst_case import WorstCase, counts_in_worst_case

if TYPE_CHECKING:
    from zqba.evaluation.results.run import Run

LEAST_POSITIVES = 3


@dataclass(frozen=True)
class LabelResult:
    """What one attack did to one label of a target. A binary target has one: its positive class.

    Attributes:
        target, attack: Their names. In the "worst case", each image has its worst score for this
            label: when clean, or under any zero-query attack within the budget.
        label, output: The label's name, and its position among the target's outputs.
        threshold: The probability above which the target says yes.
        positives, negatives: How many images have the label, and how many lack it.
        clean_misses, misses: To how many positives it says no, before and after the attack.
        clean_false_alarms, false_alarms: To how many negatives it says yes.
        clean_auc, auc: The area under the ROC curve. None without both positives and negatives.

    Example:
        >>> run = zqba.evaluate("parts", "model.py:inspector,threshold=0.2", attack="learned")
        >>> worst = run.by_label()[0]
        >>> worst.attack, worst.label, worst.misses >= worst.clean_misses
        ('worst case', 'faulty', True)
    """

    target: str
    attack: str
    label: str
    output: int
    threshold: float
    positives: int
    negatives: int
    clean_misses: int
    misses: int
    clean_false_alarms: int
    false_alarms: int
    clean_auc: float | None
    auc: float | None


class Answers(NamedTuple):
    """A target's answers on one version of the images. Each is (images, outputs)."""

    probabilities: np.ndarray
    yes: np.ndarray


class LabelScores:
    """One target's stored scores, with the images in the order of their ids.

    Attributes:
        truth: Which images have which labels.
        attacked: The answers in the worst case, if there is one, and under each attack.
    """

    def __init__(self, run: Run, results: Sequence[Result], record: Mapping[str, Any]) -> None:
        self.target, self._names = results[0].target, record["class_names"]
        self.thresholds = {int(output): at for output, at in record["thresholds"].items()}
        tables = {result.attack: run.rows_of(result).sort_by("image") for result in results}
        first = tables[results[0].attack]
        self.clean = _answers(first, "clean_")
        self.truth = _marks(first, "label", self.clean.yes.shape)
        self.attacked = {attack: _answers(rows, "") for attack, rows in tables.items()}
        if counted := [self.attacked[r.attack] for r in results if counts_in_worst_case(r)]:
            worst = (
                np.where(self.truth, np.min(each, axis=0), np.max(each, axis=0))
                for each in zip(self.clean, *counted, strict=True)
            )
            self.attacked = {WorstCase.attack: Answers(*worst), **self.attacked}

    def results(self, threshold: float | Sequence[float] | None) -> Iterator[LabelResult]:
        thresholds = self.thresholds if threshold is None else self._spread(threshold)
        for output, at in thresholds.items():
            truth, other = self.truth[:, output], None if threshold is None else at
            clean = _errors(truth, self.clean, output, other)
            for attack, answers in self.attacked.items():
                yield LabelResult(
                    self.target,
                    attack,
                    self.name(output),
                    output,
                    at,
                    positives=int(truth.sum()),
                    negatives=int((~truth).sum()),
                    **{f"clean_{name}": value for name, value in clean.items()},
                    **_errors(truth, answers, output, other),
                )

    @property
    def never_finds(self) -> bool:
        """Whether the target misses every label of every clean image, and not just of a few."""
        labelled = self.truth[:, list(self.thresholds)]
        found = labelled & self.clean.yes[:, list(self.thresholds)]
        return bool(labelled.sum() >= LEAST_POSITIVES and not found.any())

    def name(self, output: int) -> str:
        return str(self._names.get(str(output), output))

    def _spread(self, threshold: float | Sequence[float]) -> dict[int, float]:
        given, count = probabilities_in(threshold), len(self.thresholds)
        if len(given) not in (1, count):
            raise InputError(f"Give one threshold, or {count} for the labels of {self.target}.")
        return dict(zip(self.thresholds, np.broadcast_to(given, count).tolist(), strict=True))


def label_scores(run: Run) -> dict[str, LabelScores]:
    """Reads the scores of each target that has thresholds, if the images have labels."""
    records = {record["name"]: record for record in run.settings.get("targets", ())}
    return {
        target: LabelScores(run, results, records[target])
        for target, results in by_target(run.results).items()
        if records.get(target, {}).get("thresholds") and results[0].metric == "accuracy"
    }


def blind_targets(run: Run) -> list[str]:
    """Returns a sentence for each target whose accuracy comes only from saying no."""
    return [
        f"{target} misses every label even on clean images, so its accuracy only shows that they "
        "are rare. Check its threshold, its weights and its normalisation."
        for target, scores in label_scores(run).items()
        if scores.never_finds
    ]


def _errors(
    truth: np.ndarray, answers: Answers, output: int, threshold: float | None
) -> dict[str, Any]:
    """Counts the target's own answers or, given another `threshold`, those that it would give."""
    scores = answers.probabilities[:, output]
    yes = answers.yes[:, output]
    if threshold is not None:
        yes = scores > 1 / (1 + np.exp(-cutoffs([threshold])))
    curve = roc_curve(truth, scores)
    return {
        "misses": int((truth & ~yes).sum()),
        "false_alarms": int((~truth & yes).sum()),
        "auc": curve and curve.area,
    }


def _answers(rows: pa.Table, prefix: str) -> Answers:
    flat = pc.list_flatten(rows[f"{prefix}probabilities"]).to_numpy()
    probabilities = flat.reshape(len(rows), -1)
    return Answers(probabilities, _marks(rows, f"{prefix}prediction", probabilities.shape))


def _marks(rows: pa.Table, column: str, shape: tuple[int, ...]) -> np.ndarray:
    """Spreads out a column of classes, or else the column of lists that takes its place."""
    marks = np.zeros(shape, bool)
    if rows[column].null_count:
        lists = rows[f"{column}s"].combine_chunks()
        marks[pc.list_parent_indices(lists).to_numpy(), lists.flatten().to_numpy()] = True
    else:
        marks[np.arange(len(rows)), rows[column].to_numpy()] = True
    return marks
