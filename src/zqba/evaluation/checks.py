"""Catching a wrong setup before it turns into a plausible wrong number."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from zqba.evaluation.sampling import SURE, Sample
from zqba.models.preprocessing import IMAGENET, Preprocessing
from zqba.results import sign_test, wilson_interval

PLAINLY_RIGHT = 0.9  # A share of the first few images. No slip leaves that many right.
# How far logits may move, as shares of their spread. Quantised models move a little with a batch.
REPEAT_TOLERANCE, BATCH_TOLERANCE = 0.02, 0.2
LEAST_SPREAD = 0.5  # Near a decision boundary, logits have next to none.
NORMALISATIONS = {
    "mean=imagenet,std=imagenet": IMAGENET,
    "mean=0.5,std=0.5": Preprocessing(mean=[0.5] * 3, std=[0.5] * 3),
    "mean=0,std=1": Preprocessing(),
    "mean=0,std=1,range=255": Preprocessing(std=[1 / 255] * 3),
    "one ImageNet normalisation taken out of the model": Preprocessing(
        mean=[-mean / std for mean, std in zip(IMAGENET.mean, IMAGENET.std, strict=True)],
        std=[1 / std for std in IMAGENET.std],
    ),
}
LEAST_TO_JUDGE_A_CLASS = 4


@dataclass(frozen=True)
class Findings:
    """Each is a sentence or two with its cause and its fix."""

    problems: Sequence[str]  # What would make every later figure meaningless.
    warnings: Sequence[str]


def examine(sample: Sample) -> Findings:
    problems = list(_unsteady(sample))
    if sample.labelled and not problems and sample.accuracy < PLAINLY_RIGHT:
        sample.enlarge()
        # The first that applies is the cause of whatever else would be found.
        causes = (_offset, _renumbered, _normalisation, _near_chance)
        problems = next((found for cause in causes if (found := list(cause(sample)))), [])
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


def _normalisation(sample: Sample) -> Iterator[str]:
    if sample.model.model.remote:  # A server is sent only the images that it is scored on.
        return
    own = sample.model.model.preprocessing
    trials = {
        name: sample.gains_with(other)
        for name, other in NORMALISATIONS.items()
        if (other.mean, other.std) != (own.mean, own.std)
    }
    name, (gained, lost) = max(trials.items(), key=lambda trial: trial[1][0] - trial[1][1])
    if gained > lost and sign_test(gained, lost) < 2 * (1 - SURE):
        yield (
            f"{_score(sample)}, but on {sample.right + gained - lost} with {name}, so its "
            "normalisation is missing or applied twice. Change that after the model's name, or "
            "in its zqba.Preprocessing."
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
            "applied twice (zqba supplies RGB in 0..1), labels numbered in another order than the "
            "outputs, or weights that were not loaded."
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
