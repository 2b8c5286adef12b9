"""From whatever a network returns to one logit a class."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from zqba.errors import InputError
from zqba.models.rewrites import Function, Rewrite
from zqba.tensors import Logits

SQUASHING_OPERATIONS = ("softmax", "log_softmax", "sigmoid")


class ScoreReader:
    """Reads the output of one forward pass, from before its closing softmax or sigmoid."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._unsquashed: dict[int, tuple[Tensor, Tensor]] = {}

    @property
    def rewrites(self) -> dict[str, Rewrite]:
        return dict.fromkeys(SQUASHING_OPERATIONS, self._remember)

    def logits(self, output: Any, count: int) -> Logits:
        scores = self._scores(output)
        if scores.data_ptr() in self._unsquashed:
            squashed, logits = self._unsquashed[scores.data_ptr()]
            scores = logits if squashed.numel() == scores.numel() else scores
        if count == 1 and scores.ndim < 2:  # The network squeezed its batch axis away.
            scores = scores[None]
        if scores.shape[:1] != (count,) or sum(side > 1 for side in scores.shape[1:]) > 1:
            raise InputError(
                f"{self._model_name} returned shape {tuple(scores.shape)} for a batch of {count}. "
                "A classifier returns (images, classes); is its last layer missing?"
            )
        logits = scores.reshape(count, -1).float()
        if logits.isnan().any():
            raise InputError(f"{self._model_name} returned NaN. Check its weights and precision.")
        if logits.shape[1] == 1:  # A binary classifier: the log-odds of class 1.
            return torch.cat([-logits, logits], dim=1) / 2
        return logits

    def _remember(self, squash: Function, *args: Any, **kwargs: Any) -> Any:
        logits = args[0] if args else kwargs["input"]
        # Attention and gates squash too, but in tensors of more axes than scores have.
        if logits.squeeze().ndim > 2:
            return squash(*args, **kwargs)
        logits = logits.clone()  # The squashing may be in place.
        squashed = squash(*args, **kwargs)
        self._unsquashed[squashed.data_ptr()] = squashed, logits
        return squashed

    def _scores(self, output: Any) -> Tensor:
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
                f"Cannot find scores in what {self._model_name} returned. Return a float for each "
                "class: alone, first in a tuple, or under the name 'logits'."
            )
        return scores
