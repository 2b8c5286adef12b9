"""From whatever a network returns to one logit a class."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from zqba.core.errors import InputError
from zqba.core.tensors import Logits, PerImage
from zqba.models.outputs.output_choice import (
    Hints,
    as_floats,
    choose_output,
    has_a_row_for_each,
    select_output,
)

RULED_OUT_GAP = 20  # Below an image's lowest logit. It leaves a class a probability of 2e-9.


class ScoresError(InputError):
    """The model gave no usable scores for one batch. It may still do so for another."""


class ForwardError(ScoresError):
    """The network could not take a batch of that shape."""


@dataclass(frozen=True)
class ScoreFormat:
    """How many scores a model gave for its first image, and whether they were probabilities."""

    model_name: str
    outputs: int  # A single score counts as two.
    are_probabilities: bool | None  # None for a server, where each reply must show it.
    are_independent: bool = False  # As a multi-label model's are.
    is_single: bool = False

    def as_logits(self, scores: Tensor) -> Logits:
        """Converts later scores to logits, and refuses any that are in another format."""
        if max(scores.shape[1], 2) != self.outputs:
            raise ScoresError(
                f"{self.model_name} gave {self.outputs} scores for one image and {scores.shape[1]} "
                "for another. Check that it is a classifier, and that it did not change."
            )
        if self.are_probabilities is None:
            is_plain = _are_probabilities(scores, independent=False)[:, None]
            return as_logits(scores, probabilities=True).where(is_plain, scores.float())
        if self.are_probabilities and not look_like_probabilities(scores, self.are_independent):
            raise ScoresError(
                f"Cannot tell whether {self.model_name} returns logits or probabilities. Make it "
                "return a logit for each class, with two for a binary classifier."
            )
        if self.are_probabilities and self.are_independent:
            return _log_odds(scores.float())
        return as_logits(scores, probabilities=self.are_probabilities)


def read_scores(output: Any, count: int, model_name: str, key: int | str | None = None) -> Tensor:
    """Returns the finite scores in a network's output for `count` images, shaped (count, outputs).

    `key` is their position or name among several outputs.
    """
    output = select_output(output, key, model_name)
    output = select_output(output, choose_output(output, count, model_name, Hints()), model_name)
    if (scores := as_floats(output)) is None:
        raise ScoresError(
            f"Cannot find scores in what {model_name} returned. Return a float for each class: "
            "alone, or in a tuple or dict, from which output= can pick."
        )
    if not has_a_row_for_each(scores, count):
        # A grey model that flattens its input takes the three colours for three images.
        error = ForwardError if scores.shape[:1] == (3 * count,) else ScoresError
        raise error(
            f"{model_name} returned shape {tuple(scores.shape)} for a batch of {count}. "
            "A classifier returns (images, classes); is its last layer missing?"
        )
    return _finite(scores.reshape(count, -1), model_name)


def _finite(scores: Tensor, model_name: str) -> Tensor:
    """Refuses scores that are not finite, except minus infinity, which only rules a class out."""
    finite = scores.float().isfinite()
    if finite.all():
        return scores
    if scores.isnan().any():
        raise ScoresError(f"{model_name} returned NaN. Check its weights and precision.")
    if (scores[~finite] > 0).any() or not finite.any(dim=1).all():
        raise ScoresError(
            f"{model_name} returned infinite scores, which cannot be ranked. Check its weights, "
            "normalisation and precision, or return the logits from before any exp or log."
        )
    lowest = scores.detach().float().where(finite, torch.inf).amin(dim=1, keepdim=True)
    # The share of its size keeps the gap from being rounded away beside a huge logit.
    return scores.float().where(finite, lowest - RULED_OUT_GAP - lowest.abs() / 1000)


def look_like_probabilities(scores: Tensor, independent: bool = False) -> bool:
    """Whether all are in 0..1 and, unless they are `independent`, add up to 1 for each image."""
    return bool(_are_probabilities(scores, independent).all())


def _are_probabilities(scores: Tensor, independent: bool) -> PerImage:
    in_range = ((scores >= 0) & (scores <= 1)).all(dim=1)
    if independent or scores.shape[1] == 1:
        return in_range
    return in_range & ((scores.sum(1) - 1).abs() < 0.01)


def _log_odds(probabilities: Tensor) -> Tensor:
    """Stays finite at 0 and 1, and keeps the order of all the probabilities in between."""
    return probabilities.clamp(min=1e-30).log() - (1 - probabilities).clamp(min=1e-8).log()


def as_logits(scores: Tensor, *, probabilities: bool) -> Logits:
    """Returns a logit for each class. A single score is for class 1 of two, and gives two."""
    scores = scores.float()
    if scores.shape[1] > 1:
        return scores.clamp(min=1e-30).log() if probabilities else scores
    log_odds = _log_odds(scores) if probabilities else scores
    return torch.cat([-log_odds, log_odds], dim=1) / 2
