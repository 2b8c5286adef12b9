"""Giving one surrogate the user's classes, and measuring how well it has them."""

from contextlib import suppress

import torch

from zqba.errors import InputError
from zqba.fitting.classes import Classes
from zqba.fitting.examples import Examples
from zqba.models.classes import match_labels
from zqba.models.heads import fit_head, held_out_predictions
from zqba.models.objectives import FittedClasses, Objective, OwnClasses
from zqba.models.surrogate import Surrogate
from zqba.results.surrogate_fit import SurrogateFit
from zqba.tensors import PerImage


def fit_objective(surrogate: Surrogate, examples: Examples, classes: Classes) -> Objective:
    """Keeps the surrogate's own outputs if they are the user's classes, or else fits a head."""
    features = examples.features(surrogate)
    fit = SurrogateFit(surrogate.name, "head" if classes.by_label else "unlabelled")
    # A class with a single image cannot be both learned and tested.
    testable = classes.numbers.bincount()[classes.numbers] > 1
    if classes.by_label and len(classes.numbers[testable].unique()) > 1:
        right = held_out_predictions(features, classes.numbers) == classes.numbers
        fit = _measured(fit, right[testable], classes.numbers[testable])

    if own := _own_classes(surrogate, examples, classes):
        assert own.fit is not None
        # With more outputs than classes, it would be content with an answer that the target lacks.
        same_classes = surrogate.outputs == classes.count and own.fit.is_good
        if same_classes or (own.fit.accuracy or 0) > (fit.accuracy or 0):
            return own
    head = fit_head(features, classes.numbers) if classes.count > 1 else None
    return FittedClasses(head, classes.by_label, fit, examples.seen[surrogate])


def _own_classes(surrogate: Surrogate, examples: Examples, classes: Classes) -> OwnClasses | None:
    """None where the labels name no outputs of the surrogate. Numbers match almost any model."""
    labels = [entry.label for entry in examples.listed.entries if entry.label]
    if labels and surrogate.model.classifies:
        with suppress(InputError):
            outputs = match_labels(set(labels), surrogate.model, surrogate.outputs)
            truths = torch.tensor([outputs[label] for label in examples.labels])
            right = examples.predictions(surrogate) == truths
            fit = _measured(SurrogateFit(surrogate.name, "own"), right, classes.numbers)
            return OwnClasses(outputs, fit)
    return None


def _measured(fit: SurrogateFit, right: PerImage, classes: PerImage) -> SurrogateFit:
    """The mean over the classes, so that always naming the largest one does not look good."""
    _, groups, sizes = classes.unique(return_inverse=True, return_counts=True)
    accuracy = (groups.bincount(right.double()) / sizes).mean().item()
    return SurrogateFit(fit.surrogate, fit.method, accuracy, len(right), len(sizes))
