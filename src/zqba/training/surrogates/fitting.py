"""Giving a surrogate the user's classes, and measuring how well it tells them apart."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from statistics import fmean

import torch

from zqba.core.criterion import MISCLASSIFICATION
from zqba.core.images import Label
from zqba.core.tensors import Features, Marks, PerImage
from zqba.data import first_picture, readable_pictures, usual_side
from zqba.models.outputs.classes import LabelError, OutputsByLabel
from zqba.models.outputs.label_matching import match_task
from zqba.models.runtime import Runtime
from zqba.models.surrogates.fit import SurrogateFit
from zqba.models.surrogates.heads import Head, fit_head, fit_multilabel_head
from zqba.models.surrogates.objectives import FittedClasses, Objective, OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.training.examples import validation_split
from zqba.training.job import train_network
from zqba.training.surrogates.sample import LEAST_PER_CLASS, FitSample

FOLDS = 5
MOST_TESTED_LABELS = 32  # Each takes a fit for every fold.
EPOCHS, BATCH_SIZE, LEAST_IMAGES, LEAST_SIDE = 12, 64, 100, 16  # For training from scratch.


def fit_objective(surrogate: Surrogate, sample: FitSample) -> Objective:
    """Keeps the surrogate's own outputs if they are the user's classes, or else fits a head."""
    outputs, own = _own_outputs(surrogate, sample)
    # With many more outputs than classes, it could settle on an answer that the target lacks.
    if own.is_good and 2 * sample.class_count >= surrogate.outputs:
        return OwnClasses(outputs, own)
    features, fit = sample.features(surrogate), SurrogateFit(surrogate.name, "unlabelled")
    if sample.marks is not None:
        fit = _cross_validate_labels(surrogate.name, features, sample.marks, sample.chosen)
    elif sample.class_of:
        fit = cross_validate(surrogate.name, features, sample.classes, sample.chosen)
    if (own.accuracy or 0) > (fit.accuracy or 0):
        return OwnClasses(outputs, own)
    head: Head | None = None
    if sample.marks is not None:
        head = fit_multilabel_head(features, sample.marks)
    elif sample.class_count > 1:
        head = fit_head(features, sample.classes)
    # The target may have more classes than the head: any, without labels, or the surrogate's own.
    with_classifier = surrogate.classifies and (own.is_good or not (head and sample.class_of))
    return FittedClasses(head, sample.class_of, fit, with_classifier, sample.seen[surrogate])


def cross_validate(
    name: str, features: Features, classes: PerImage, chosen: Sequence[int] = ()
) -> SurrogateFit:
    """Scores each image with a head that was fitted without it, in stratified folds."""
    # A class with a single image cannot be both learned and tested.
    testable = classes.bincount()[classes] > 1
    if (count := len((tested := classes[testable]).unique())) < 2:
        return SurrogateFit(name, "head")
    folds = classes.argsort(stable=True).argsort() % FOLDS
    logits = torch.full((len(classes), int(classes.max()) + 1), -torch.inf)
    for fold in folds.unique():
        held_out = folds == fold
        known, renumbered = classes[~held_out].unique(return_inverse=True)
        head = fit_head(features[~held_out], renumbered)
        logits[held_out.nonzero(), known] = head(features[held_out])
    correct = MISCLASSIFICATION.is_correct(logits[testable], tested)
    return _measured(SurrogateFit(name, "head", classes=count), correct, tested, chosen)


def _cross_validate_labels(
    name: str, features: Features, marks: Marks, chosen: Sequence[int]
) -> SurrogateFit:
    def accuracy_on(label: int) -> float | None:
        return cross_validate(name, features, marks[:, label].long()).accuracy

    return _mean_over_labels(SurrogateFit(name, "head"), accuracy_on, marks, chosen)


def _mean_over_labels(
    fit: SurrogateFit,
    accuracy_on: Callable[[int], float | None],
    marks: Marks,
    chosen: Sequence[int],
) -> SurrogateFit:
    """Averages the labels that enough images have and enough lack, each a choice between two."""
    fewer = torch.minimum(marks.sum(dim=0), (~marks).sum(dim=0))
    testable = (fewer >= LEAST_PER_CLASS).nonzero().flatten().tolist()
    if not testable:
        return fit
    tested = {
        *testable[:: math.ceil(len(testable) / MOST_TESTED_LABELS)],
        *set(chosen) & set(testable),
    }
    by_label = {label: accuracy_on(label) or 0.0 for label in sorted(tested)}
    lowest = min((by_label.get(label, 0.0) for label in chosen), default=None)
    accuracy = fmean(by_label.values())
    return replace(fit, accuracy=accuracy, images=len(marks), classes=2, chosen_accuracy=lowest)


def can_train(sample: FitSample) -> bool:
    if sample.marks is not None and sample.chosen:  # It gives one class, so it cannot aim at these.
        return False
    enough = max(LEAST_IMAGES, LEAST_PER_CLASS * sample.class_count)
    return sample.class_count > 1 and len(sample.classes) >= enough


def train_surrogate(
    sample: FitSample, runtime: Runtime, seed: int, progress: bool
) -> dict[Surrogate, Objective]:
    """Trains a ResNet-9 on the sample, as one more surrogate for thumbnails.

    Models for tiny images are often trained from scratch too. They then rely on single pixels, in
    ways that no backbone pretrained on photos shares, but any small network trained alike does.
    """
    pairs = zip(sample.entries.values(), sample.classes.tolist(), strict=True)
    entries = [entry._replace(label=Label(index=number)) for entry, number in pairs]
    images = replace(sample.images, entries=sorted(entries, key=lambda entry: entry.position))
    checkpoint = train_network(
        images,
        "resnet9",
        side=max(usual_side(images), LEAST_SIDE),
        epochs=EPOCHS,
        seed=seed,
        runtime=replace(runtime, batch_size=min(len(images) // 12, BATCH_SIZE)),
        progress=progress,
    )
    model = replace(checkpoint.model(), name="ResNet-9")
    surrogate = Surrogate(model, first_picture(images).raster, runtime)
    if not sample.class_of or sample.marks is not None:
        return {surrogate: OwnClasses({}, SurrogateFit(model.name, "unlabelled"))}

    split = validation_split(sample.classes.tolist(), list(sample.entries))
    held_out = sorted(compress(entries, split), key=lambda entry: entry.position)
    pictures = list(readable_pictures(replace(images, entries=held_out)))
    labels = torch.tensor([picture.label and picture.label.index for picture in pictures])
    fit = SurrogateFit(model.name, "trained", classes=len(labels.unique()))
    fit = _measured(fit, surrogate.score(pictures, labels).correct, labels, sample.chosen)
    return {surrogate: OwnClasses(sample.class_of, fit)}


def _own_outputs(surrogate: Surrogate, sample: FitSample) -> tuple[OutputsByLabel, SurrogateFit]:
    """Returns the surrogate's output for each label, if it has them all, and how well they fit.

    A numbered label matches any large enough classifier, so only the accuracy can confirm it.
    """
    labels = {entry.label for entry in sample.images.entries if entry.label}
    if not (labels and surrogate.classifies):
        return {}, SurrogateFit(surrogate.name, "own")
    try:
        outputs = match_task(labels, surrogate.model, surrogate.outputs)
    except LabelError:
        return {}, SurrogateFit(surrogate.name, "own")
    answers = torch.tensor([surrogate.decision.answer(label, outputs) for label in sample.labels])
    fit = SurrogateFit(surrogate.name, "own", classes=surrogate.outputs)
    agrees = sample.predictions(surrogate) == answers
    if sample.marks is not None:
        columns = {number: outputs.get(label) for label, number in sample.class_of.items()}

        def accuracy_on(label: int) -> float | None:
            if (column := columns[label]) is None:
                return None
            return _measured(fit, agrees[:, column], answers[:, column], ()).accuracy

        return outputs, _mean_over_labels(fit, accuracy_on, sample.marks, sample.chosen)
    correct = agrees.view(len(agrees), -1).all(dim=1)
    return outputs, _measured(fit, correct, sample.classes, sample.chosen)


def _measured(
    fit: SurrogateFit, correct: PerImage, classes: PerImage, chosen: Sequence[int]
) -> SurrogateFit:
    """Averages the accuracy of each class, so that always naming the largest earns no credit."""
    numbers, groups, sizes = classes.unique(return_inverse=True, return_counts=True)
    by_class = groups.bincount(correct.double()) / sizes
    trusted = dict(
        zip(numbers.tolist(), (by_class * (sizes >= LEAST_PER_CLASS)).tolist(), strict=True)
    )
    lowest = min((trusted.get(number, 0.0) for number in chosen), default=None)
    return replace(
        fit, accuracy=float(by_class.mean()), images=len(correct), chosen_accuracy=lowest
    )
