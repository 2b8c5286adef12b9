"""Giving one surrogate the user's classes, and measuring how well it has them."""

from contextlib import suppress

import torch

from zqba.core.errors import InputError
from zqba.core.tensors import Features, PerImage
from zqba.models.outputs.classes import OutputsByLabel, match_labels
from zqba.models.surrogates.fit import SurrogateFit
from zqba.models.surrogates.heads import fit_head, held_out_predictions
from zqba.models.surrogates.objectives import FittedClasses, Objective, OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.training.surrogates.grouping import Grouping
from zqba.training.surrogates.sample import FitSample


def fit_objective(surrogate: Surrogate, sample: FitSample, classes: Grouping) -> Objective:
    """Keeps the surrogate's own outputs if they are the user's classes, or else fits a head."""
    outputs, own = _own_outputs(surrogate, sample, classes)
    # With many more outputs than classes, it could settle on an answer that the target lacks.
    if own.is_good and 2 * classes.count >= surrogate.outputs:
        return OwnClasses(outputs, own)
    features = sample.features(surrogate)
    fit = _cross_validated(surrogate.name, features, classes)
    if (own.accuracy or 0) > (fit.accuracy or 0):
        return OwnClasses(outputs, own)
    head = fit_head(features, classes.numbers) if classes.count > 1 else None
    # The target may have more classes than the head: any, without labels, or the surrogate's own.
    with_classifier = surrogate.classifies and (own.is_good or not (head and classes.by_label))
    return FittedClasses(head, classes.by_label, fit, with_classifier, sample.seen[surrogate])


def mean_class_accuracy(right: PerImage, classes: PerImage) -> float:
    """Unlike plain accuracy, it gives no credit for always naming the largest class."""
    _, groups, sizes = classes.unique(return_inverse=True, return_counts=True)
    return float((groups.bincount(right.double()) / sizes).mean())


def _cross_validated(name: str, features: Features, classes: Grouping) -> SurrogateFit:
    if not classes.by_label:
        return SurrogateFit(name, "unlabelled")
    # A class with a single image cannot be both learned and tested.
    testable = classes.numbers.bincount()[classes.numbers] > 1
    if (count := len((tested := classes.numbers[testable]).unique())) < 2:
        return SurrogateFit(name, "head")
    right = held_out_predictions(features, classes.numbers)[testable] == tested
    return SurrogateFit(name, "head", mean_class_accuracy(right, tested), len(tested), count)


def _own_outputs(
    surrogate: Surrogate, sample: FitSample, classes: Grouping
) -> tuple[OutputsByLabel, SurrogateFit]:
    """The output that each label names, if all do. Only accuracy shows that a number is meant."""
    labels = {entry.label for entry in sample.listed.entries if entry.label}
    if labels and surrogate.classifies:
        with suppress(InputError):
            outputs = match_labels(labels, surrogate.model, surrogate.outputs)
            truths = torch.tensor([outputs[label] for label in sample.labels])
            accuracy = mean_class_accuracy(sample.predictions(surrogate) == truths, classes.numbers)
            fit = SurrogateFit(surrogate.name, "own", accuracy, len(truths), surrogate.outputs)
            return outputs, fit
    return {}, SurrogateFit(surrogate.name, "own")
