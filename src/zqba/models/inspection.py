"""Finding out, from a few passes on one image, what a model takes and what it returns."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.core.tensors import Inputs
from zqba.models.eval_mode import eval_mode
from zqba.models.forward import forward, scores_of
from zqba.models.identity import Identity, identify, weights_of
from zqba.models.model import Model
from zqba.models.outputs.class_subset import with_output_subset
from zqba.models.outputs.classes import outputs_needed
from zqba.models.outputs.output_choice import Hints, choose_output
from zqba.models.outputs.scores import (
    ForwardError,
    ScoreFormat,
    ScoresError,
    look_like_probabilities,
    read_scores,
)
from zqba.models.outputs.tasks import NonClassifierSigns, non_classifier_signs, with_declared_task
from zqba.models.trace import Trace


@dataclass(frozen=True)
class Inspection:
    model: Model  # With the channels, output and subset of classes that were found.
    modules: list[nn.Module]  # All that it calls, also from inside a plain function.
    scores: ScoreFormat
    task: NonClassifierSigns
    identity: Identity
    values_per_pixel: float  # In its largest activation.


@torch.no_grad()
def inspect_model(model: Model, inputs: Inputs, labels: Collection[Label]) -> Inspection:
    """Inspects a model on one framed image. The data's `labels` help to pick out its scores."""
    with eval_mode(model.network) as called:
        first_pass = partial(_first_pass, inputs=inputs, labels=labels, called=called)
        try:
            model, scores, trace = first_pass(model)
        except ForwardError as in_colour:
            if model.channels or model.remote:
                raise
            try:  # A network is grey if it takes one channel and not three.
                model, scores, trace = first_pass(replace(model, channels="grey"))
            except InputError as in_grey:
                error = in_grey if _starts_with_one_channel(called) else in_colour
                raise error from error.__cause__
        modules = list(called)
    model = with_declared_task(model, scores, trace)
    probabilities = _are_probabilities(model, scores, inputs)
    form = ScoreFormat(
        model.name,
        max(scores.shape[1], 2),
        probabilities,
        model.is_multilabel,
        is_single=scores.shape[1] == 1,
    )
    task = non_classifier_signs(model, scores, trace, adds_up_to_one=bool(probabilities))
    identity = identify(model, modules, inputs, trace, form)
    if task.why_features is None:
        model = with_output_subset(model, form.outputs)
    values_per_pixel = max(trace.largest_tensor / inputs[0, 0].numel(), 3)
    return Inspection(model, modules, form, task, identity, values_per_pixel)


def _first_pass(
    model: Model, inputs: Inputs, labels: Collection[Label], called: Collection[nn.Module]
) -> tuple[Model, Tensor, Trace]:
    """Traces a pass, and finds which output holds the scores. `called` fills as the pass runs."""
    trace = Trace()
    output = forward(model, inputs, trace.recording())
    if model.output is None:
        counts = [len(names) for names in (model.classes, model.own_classes) if names]
        hints = Hints(
            named_classes=[n + extra for n in counts for extra in (0, max(model.offset, 0))],
            labelled_classes=outputs_needed(labels, model),
            features=trace.linear_inputs,
            is_opaque=any(isinstance(module, torch.jit.ScriptModule) for module in called),
        )
        model = replace(model, output=choose_output(output, len(inputs), model.name, hints))
    return model, read_scores(output, len(inputs), model.name, model.output), trace


def _starts_with_one_channel(modules: Collection[nn.Module]) -> bool:
    first = next((weight for weight in weights_of(modules) if weight.ndim > 1), None)
    return first is not None and first.ndim == 4 and first.shape[1] == 1


def _are_probabilities(model: Model, scores: Tensor, inputs: Inputs) -> bool | None:
    """Tries very different images too, since a lone logit may fall in 0..1 on one by chance."""
    independent = model.is_multilabel
    if (
        model.remote and scores.shape[1] > 1
    ):  # A server is sent no other images if it can be helped.
        return look_like_probabilities(scores, independent) if independent else None
    if not look_like_probabilities(scores, independent):
        return False
    for other in (1 - inputs, inputs.round(), inputs * 0, inputs**0, inputs * 97 % 1):
        with suppress(ScoresError):  # A model that standardises each image gives NaN for black.
            if not look_like_probabilities(scores_of(model, other), independent):
                return False
    return True
