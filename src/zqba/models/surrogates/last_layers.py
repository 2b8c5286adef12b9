"""Looking behind a network's scores, for the logits and the linear layer that they came from."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.core.tensors import Logits
from zqba.models.rewrites import Function, Rewrite


class SoftmaxInputs:
    """Keeps what goes into each softmax or sigmoid of one pass. Their gradients would saturate."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Tensor, int, Tensor]] = {}

    @property
    def rewrites(self) -> dict[str, Rewrite]:
        return dict.fromkeys(("softmax", "log_softmax", "sigmoid"), self._remember)

    def behind(self, scores: Tensor) -> Tensor | None:
        """Returns the logits of `scores`, if those came straight out of such a call."""
        if scores.data_ptr() not in self._seen:
            return None
        output, version, logits = self._seen[scores.data_ptr()]
        unedited = output._version == version and output.numel() == scores.numel()
        return logits.reshape(scores.shape) if unedited else None

    def _remember(self, softmax: Function, *args: Any, **kwargs: Any) -> Any:
        logits = args[0] if args else kwargs["input"]
        # Attention has a softmax too, but over tensors of more axes than scores have.
        if not logits.requires_grad or logits.squeeze().ndim > 2:
            return softmax(*args, **kwargs)
        logits = logits.clone()  # The call may work in place.
        output = softmax(*args, **kwargs)
        self._seen[output.data_ptr()] = output, output._version, logits
        return output


@torch.no_grad()
def source_of(logits: Logits, candidates: Sequence[Tensor]) -> int | None:
    """Returns which layer's output became the logits, up to a softmax or a temperature.

    The last is not always the one: a network may also run an auxiliary classifier. They are
    counted from the end, because an abandoned pass on folded layers may have left some in front.
    """

    def centred(scores: Tensor) -> Tensor:
        return (scores - scores.mean(dim=1, keepdim=True)).flatten()

    likeness = {
        call: F.cosine_similarity(centred(output), centred(logits), dim=0).item()
        for call, output in enumerate(candidates, start=-len(candidates))
        if len(output) == len(logits)
    }
    best = max(reversed(likeness), key=likeness.__getitem__, default=0)
    return best if likeness.get(best, 0) > 0.9 else None
