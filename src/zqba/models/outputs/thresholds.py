"""From a model's `task`, `threshold` and `positive` to the way that it decides."""

import math

import numpy as np

from zqba.core.decisions import Decision, MultilabelDecision
from zqba.core.errors import InputError
from zqba.core.thresholds import EVEN_ODDS
from zqba.models.model import Model
from zqba.models.outputs.classes import ClassIndex, output_names
from zqba.models.outputs.tasks import STATE_THE_TASK


def decision_of(model: Model, outputs: int) -> Decision:
    """Returns how a model with so many scored outputs decides, and refuses settings that misfit."""
    given = np.ravel(EVEN_ODDS if model.threshold is None else model.threshold).tolist()
    is_binary = outputs == 2 and not model.is_multilabel
    if model.positive is not None and not is_binary:
        raise InputError(f"positive= is for binary models, and {model.name} is not one. Remove it.")
    if not (is_binary or model.is_multilabel):
        if model.threshold is not None:
            raise InputError(
                f"{model.name} chooses one of {outputs:,} classes, so it has no threshold. If each "
                f"output is its own yes or no, {STATE_THE_TASK}."
            )
        return Decision(outputs)
    if len(given) not in (1, outputs):
        raise InputError(
            f"{model.name} has {outputs:,} outputs but {len(given):,} thresholds. Give one for all "
            "the outputs, or one for each."
        )
    thresholds = np.broadcast_to(given, outputs).tolist()
    if not is_binary:
        return MultilabelDecision(outputs, dict(enumerate(thresholds)))
    if len(given) == 2 and not math.isclose(sum(given), 1, abs_tol=1e-6):
        raise InputError(
            f"{model.name} is binary, so two thresholds must add up to 1. Give only that of its "
            f"positive class or, if each output is its own yes or no, {STATE_THE_TASK}."
        )
    positive = _positive_output(model)
    return Decision(outputs, {positive: thresholds[positive]})


def _positive_output(model: Model) -> int:
    if model.positive is None:
        return 1
    names = output_names(model, 2) or ()
    given = str(model.positive)
    found = ClassIndex(names).outputs_named(given) or ClassIndex("01").outputs_named(given)
    if len(found) != 1:
        choices = ", ".join([*names, "0", "1"])
        raise InputError(
            f"{model.name} has no class {model.positive!r} for positive=. Choose from {choices}."
        )
    return found[0]
