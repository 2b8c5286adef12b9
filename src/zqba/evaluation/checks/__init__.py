"""Catching a wrong setup before it turns into a plausible wrong number.

Each check takes a `Sample` and returns None, or a message with the cause and its fix.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zqba.evaluation.checks.labels import (
    check_class_order,
    check_folder_order,
    check_label_offset,
    check_label_order,
)
from zqba.evaluation.checks.outputs import (
    check_deterministic,
    check_not_features,
    check_single_label,
)
from zqba.evaluation.checks.preprocessing import check_preprocessing
from zqba.evaluation.checks.sample import Sample
from zqba.evaluation.results.statistics import wilson_interval

PLAINLY_RIGHT = 0.9  # A share of the first few images. No slip leaves that many right.
RANKING_ALLOWANCE = 0.1  # A useful multi-label model's mean AUC is at least 0.625 plus this.


class CheckResult(NamedTuple):
    problems: Sequence[str]  # What would make every later figure meaningless.
    warnings: Sequence[str]


def examine(sample: Sample) -> CheckResult:
    """Runs the checks until one finds a problem. If none does, it looks for lesser doubts."""
    check_meaning = _low_accuracy if sample.labelled else check_not_features
    if (
        problem := check_deterministic(sample)
        or check_single_label(sample)
        or check_meaning(sample)
    ):
        return CheckResult([problem], [])
    return CheckResult([], list(_doubts(sample)))


def _low_accuracy(sample: Sample) -> str | None:
    if sample.accuracy >= PLAINLY_RIGHT:
        return None
    sample.enlarge()
    is_multilabel = sample.runner.model.is_multilabel
    numbering = check_label_order(sample) if is_multilabel else _check_numbering(sample)
    # Swapped channels can pass for swapped classes, so both are named where both would help.
    if causes := [cause for cause in (numbering, check_preprocessing(sample)) if cause]:
        return " Or else: ".join(causes)
    return None if sample.beats_chance else check_not_features(sample) or _near_chance(sample)


def _check_numbering(sample: Sample) -> str | None:
    return check_folder_order(sample) or check_label_offset(sample) or check_class_order(sample)


def _near_chance(sample: Sample) -> str | None:
    chance = 1 / sample.runner.outputs
    highest = wilson_interval(sum(sample.correct), len(sample))[1]
    if sample.runner.model.is_multilabel:
        chance, highest = 0.5, sample.ranking_interval()[1] - RANKING_ALLOWANCE
    if highest > chance + (1 - chance) / 4:
        return None  # On so few images, it could still be a good model.
    return (
        f"{sample.in_words()}, which is near chance. Likely causes: normalisation missing or "
        "applied twice, labels numbered in another order than the outputs, weights that were not "
        "loaded, or outputs that are not class scores, such as features or a regression's values "
        "(output= picks among several)."
    )


def _doubts(sample: Sample) -> Iterator[str]:
    model = sample.runner.model
    answers, labels = (len(set(map(str, each))) for each in (sample.predictions, sample.labels))
    if len(sample) >= 8 and answers == 1 and labels != 1 and not model.is_multilabel:
        yield (
            f"{model.name} predicts class {sample.predictions[0]} for all of {len(sample)} images. "
            "Unless they are all of that class, check its weights and its normalisation."
        )
    if sample.labelled and sample.accuracy < 0.5 and not sample.beats_chance:
        yield (
            f"{sample.in_words()}, which may be chance. Check its labels, weights and "
            "normalisation."
        )
    package = type(model.network).__module__.partition(".")[0]
    usually_normalised = package in ("timm", "torchvision", "transformers")
    if usually_normalised and not sample.labelled and model.preprocessing.std == (1, 1, 1):
        yield (
            f"{model.name} gets RGB in 0..1, though {package}'s networks usually expect a mean and "
            "std, and without labels that cannot be tested. State them if it was trained with them."
        )
