"""Catching a wrong setup before it turns into a plausible wrong number."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import torch

from zqba.evaluation.checks.outputs import features, multi_label
from zqba.evaluation.checks.preprocessing import better_preprocessing
from zqba.evaluation.checks.sample import Sample
from zqba.evaluation.results import wilson_interval

PLAINLY_RIGHT = 0.9  # A share of the first few images. No slip leaves that many right.
# How far logits may move, as shares of their spread. Quantised models move a little with a batch.
REPEAT_TOLERANCE, BATCH_TOLERANCE = 0.02, 0.2
LEAST_SPREAD = 0.5  # Near a decision boundary, logits have next to none.
LEAST_TO_JUDGE_A_CLASS = 4


@dataclass(frozen=True)
class Findings:
    """Each is a sentence or two with its cause and its fix."""

    problems: Sequence[str]  # What would make every later figure meaningless.
    warnings: Sequence[str]


def examine(sample: Sample) -> Findings:
    problems = list(_unsteady(sample))
    problems = problems or list(multi_label(sample))
    if not problems and not sample.labelled:
        problems = list(features(sample))
    if sample.labelled and not problems and sample.accuracy < PLAINLY_RIGHT:
        sample.enlarge()
        # Swapped channels can pass for swapped classes, so both are named where both would help.
        numberings = _sorted_as_text(sample), _offset(sample), _renumbered(sample)
        causes = [*islice(chain(*numberings), 1), *_preprocessing(sample)]
        if causes:
            problems = [" Or else: ".join(causes)]
        elif not sample.beats_chance:
            problems = list(features(sample)) or list(_near_chance(sample))
    return Findings(problems, [] if problems else list(_doubts(sample)))


def _unsteady(sample: Sample) -> Iterator[str]:
    model, rasters = sample.model, [picture.raster for picture in sample.pictures[:4]]
    together = model.logits_of(rasters)

    def moved(again: torch.Tensor, tolerance: float) -> bool:
        before = together[: len(again)]
        # The logarithm of a vanishing probability is all rounding, so that must move too.
        visible = (again.softmax(1) - before.softmax(1)).abs().max() > 1e-7
        spread = together.std(dim=1).max().clamp(min=LEAST_SPREAD)
        return bool((again - before).std(dim=1).max() > tolerance * spread and visible)

    if moved(model.logits_of(rasters), REPEAT_TOLERANCE):
        yield (
            f"{model.name} gives other scores each time it sees the same image. Dropout or an "
            "augmentation is probably still on; switch it off in the model or its export."
        )
    elif moved(model.logits_of(rasters[:1]), BATCH_TOLERANCE):
        yield (
            f"The scores of {model.name} for an image depend on the rest of its batch. Batch norm "
            "is probably in train mode; export the model in eval mode."
        )


def _sorted_as_text(sample: Sample) -> Iterator[str]:
    """`ImageFolder` numbers the folder "10" as 2, which a model from elsewhere does not."""
    names = (str(picture.label) for picture in sample.pictures)
    pairs = zip(names, sample.predictions, strict=True)
    right = sum(name.isdecimal() and int(name) == predicted for name, predicted in pairs)
    if right > max(2 * sample.right, sample.right + 3):
        yield (
            f"{_score(sample)}, but on {right} if the folders' names are the class numbers. The "
            "dataset sorted them as text, with 10 before 2. Give the path of its folder instead."
        )


def _offset(sample: Sample) -> Iterator[str]:
    shifts = Counter(p - t for p, t in zip(sample.predictions, sample.truths, strict=True))
    shift = max((-1, 1), key=shifts.__getitem__)
    offset = sample.model.model.offset
    could_help = all(
        label and label.index == output - offset and 0 <= output + shift < sample.model.outputs
        for label, output in sample.outputs.items()
    )
    if could_help and shifts[shift] > max(len(sample) / 2, 3) and len(set(sample.truths)) > 1:
        yield (
            f"{_score(sample)}, and its predictions are mostly the label {shift:+d}: the labels "
            "have an offset, or the model an extra background class. Add "
            f",offset={offset + shift} to the model's name."
        )


def _preprocessing(sample: Sample) -> Iterator[str]:
    if better := better_preprocessing(sample):
        yield (
            f"{_score(sample)}, but on {sum(better.hits)} with {better.settings}, so "
            f"{better.cause}. Change that after the model's name, or in its zqba.Model."
        )


def _renumbered(sample: Sample) -> Iterator[str]:
    """Whole classes that swap places. A weak model merges classes, and does not swap them."""
    by_truth = defaultdict(list)
    for truth, prediction in zip(sample.truths, sample.predictions, strict=True):
        by_truth[truth].append(prediction)
    usual = {
        truth: top
        for truth, predictions in by_truth.items()
        for top, count in Counter(predictions).most_common(1)
        if count >= max(0.7 * len(predictions), LEAST_TO_JUDGE_A_CLASS)
    }
    takers = Counter(usual.values())
    unused = takers.keys() - sample.outputs.values()
    moved = {
        truth: top
        for truth, top in usual.items()
        if top != truth and takers[top] == 1 and (top in usual or top in unused)
    }
    if len(moved) > 1 or (moved and len(by_truth) == 2):
        examples = " and ".join(f"{t} for {top}" for t, top in sorted(moved.items())[:2])
        yield (
            f"{_score(sample)}, and steadily takes class {examples}, so its outputs are in "
            "another order than the labels. List them in its order with ,classes=FILE."
        )


def _near_chance(sample: Sample) -> Iterator[str]:
    chance = 1 / sample.model.outputs
    could_be_good = wilson_interval(sample.right, len(sample))[1] > chance + (1 - chance) / 4
    if not sample.beats_chance and not could_be_good:
        yield (
            f"{_score(sample)}, which is near chance. Likely causes: normalisation missing or "
            "applied twice, labels numbered in another order than the "
            "outputs, weights that were not loaded, or outputs that are not class scores, such as "
            "features or a regression's values (output= picks among several)."
        )


def _doubts(sample: Sample) -> Iterator[str]:
    model = sample.model.model
    if len(sample) >= 8 and len(set(sample.predictions)) == 1 != len(set(sample.truths)):
        yield (
            f"{model.name} predicts class {sample.predictions[0]} for all of {len(sample)} images. "
            "Unless they are all of that class, check its weights and its normalisation."
        )
    if sample.labelled and sample.accuracy < 0.5 and not sample.beats_chance:
        yield f"{_score(sample)}, which may be chance. Check its labels, weights and normalisation."
    package = type(model.network).__module__.partition(".")[0]
    usually_normalised = package in ("timm", "torchvision", "transformers")
    if usually_normalised and not sample.labelled and model.preprocessing.std == (1, 1, 1):
        yield (
            f"{model.name} gets RGB in 0..1, though {package}'s networks usually expect a mean and "
            "std, and without labels that cannot be tested. State them if it was trained with them."
        )


def _score(sample: Sample) -> str:
    return f"{sample.model.name} is right on {sample.right} of {len(sample)} clean images"
