"""From whatever a network returns to one logit a class."""

from typing import Any

import torch
from torch import Tensor

from zqba.core.errors import InputError
from zqba.core.tensors import Logits
from zqba.models.model import ForwardError
from zqba.models.outputs.output_choice import (
    Hints,
    as_floats,
    choose_output,
    has_a_row_for_each,
    select_output,
)
from zqba.models.rewrites import Function, Rewrite

RULED_OUT_GAP = 20  # Below an image's lowest logit. It leaves a class a probability of 2e-9.


def read_scores(output: Any, count: int, model_name: str, key: int | str | None = None) -> Tensor:
    """The finite scores in a network's output for `count` images, shaped (count, outputs).

    `key` is their position or name among several outputs.
    """
    output = select_output(output, key, model_name)
    output = select_output(output, choose_output(output, count, model_name, Hints()), model_name)
    if (scores := as_floats(output)) is None:
        raise InputError(
            f"Cannot find scores in what {model_name} returned. Return a float for each class: "
            "alone, or in a tuple or dict, from which output= can pick."
        )
    if not has_a_row_for_each(scores, count):
        # A grey model that flattens its input takes the three colours for three images.
        error = ForwardError if scores.shape[:1] == (3 * count,) else InputError
        raise error(
            f"{model_name} returned shape {tuple(scores.shape)} for a batch of {count}. "
            "A classifier returns (images, classes); is its last layer missing?"
        )
    return _finite(scores.reshape(count, -1), model_name)


def _finite(scores: Tensor, model_name: str) -> Tensor:
    """Minus infinity, from a mask or the logarithm of 0, only rules a class out."""
    finite = scores.float().isfinite()
    if finite.all():
        return scores
    if scores.isnan().any():
        raise InputError(f"{model_name} returned NaN. Check its weights and precision.")
    if (scores[~finite] > 0).any() or not finite.any(dim=1).all():
        raise InputError(
            f"{model_name} returned infinite scores, which cannot be ranked. Check its weights, "
            "normalisation and precision, or return the logits from before any exp or log."
        )
    lowest = scores.detach().float().where(finite, torch.inf).amin(dim=1, keepdim=True)
    # The share of its size keeps the gap from being rounded away beside a huge logit.
    return scores.float().where(finite, lowest - RULED_OUT_GAP - lowest.abs() / 1000)


def look_like_probabilities(scores: Tensor) -> bool:
    in_range = bool(((scores >= 0) & (scores <= 1)).all())
    return in_range and (scores.shape[1] == 1 or bool(((scores.sum(1) - 1).abs() < 0.01).all()))


def as_logits(scores: Tensor, *, probabilities: bool) -> Logits:
    """A single output is a binary classifier's opinion of class 1, and becomes two logits."""
    scores = scores.float()
    if scores.shape[1] > 1:
        return scores.clamp(min=1e-30).log() if probabilities else scores
    log_odds = scores.logit(eps=1e-7) if probabilities else scores
    return torch.cat([-log_odds, log_odds], dim=1) / 2


class Unsquashing:
    """Finds the logits behind a closing softmax or sigmoid, whose gradient would saturate."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Tensor, int, Tensor]] = {}

    @property
    def rewrites(self) -> dict[str, Rewrite]:
        return dict.fromkeys(("softmax", "log_softmax", "sigmoid"), self._remember)

    def behind(self, scores: Tensor) -> Tensor | None:
        if scores.data_ptr() not in self._seen:
            return None
        squashed, version, logits = self._seen[scores.data_ptr()]
        unedited = squashed._version == version and squashed.numel() == scores.numel()
        return logits.reshape(scores.shape) if unedited else None

    def _remember(self, squash: Function, *args: Any, **kwargs: Any) -> Any:
        logits = args[0] if args else kwargs["input"]
        # Attention squashes too, but in tensors of more axes than scores have.
        if not logits.requires_grad or logits.squeeze().ndim > 2:
            return squash(*args, **kwargs)
        logits = logits.clone()  # The squashing may be in place.
        squashed = squash(*args, **kwargs)
        self._seen[squashed.data_ptr()] = squashed, squashed._version, logits
        return squashed
