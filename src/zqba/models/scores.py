"""From whatever a network returns to one logit a class."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from zqba.errors import InputError
from zqba.models.rewrites import Function, Rewrite
from zqba.tensors import Logits


def read_scores(output: Any, count: int, model_name: str) -> Tensor:
    """The scores in a network's output for `count` images, shaped (count, outputs)."""
    if isinstance(output, Mapping):
        only_value = next(iter(output.values())) if len(output) == 1 else None
        output = output.get("logits", only_value)
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list) and output and isinstance(output[0], Tensor):
        output = output[0]
    try:
        scores = torch.as_tensor(output)
    except (TypeError, ValueError, RuntimeError):
        scores = None
    if scores is None or not scores.is_floating_point():
        raise InputError(
            f"Cannot find scores in what {model_name} returned. Return a float for each class: "
            "alone, first in a tuple, or under the name 'logits'."
        )
    if count == 1 and scores.ndim < 2:  # The network squeezed its batch axis away.
        scores = scores[None]
    if scores.shape[:1] != (count,) or sum(side > 1 for side in scores.shape[1:]) > 1:
        raise InputError(
            f"{model_name} returned shape {tuple(scores.shape)} for a batch of {count}. "
            "A classifier returns (images, classes); is its last layer missing?"
        )
    if scores.isnan().any():
        raise InputError(f"{model_name} returned NaN. Check its weights and precision.")
    return scores.reshape(count, -1)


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
