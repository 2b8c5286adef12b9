"""Learning a network's structure by watching one forward pass."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from zqba.models.rewrites import Function, operation


@dataclass(frozen=True, eq=False)
class Convolution:
    """The arguments of `F.conv2d` after its input, as `nn.Conv2d` passes them."""

    weight: Tensor
    bias: Tensor | None
    stride: tuple[int, ...]
    padding: Any  # A tuple, or "same" or "valid".
    dilation: tuple[int, ...]
    groups: int


def convolution_key(arguments: Sequence[Any]) -> Hashable:
    """Tells one call of `F.conv2d` from another, whatever its input."""
    return *map(id, arguments[1:3]), repr(arguments[3:])


@dataclass(frozen=True, eq=False)
class BatchNorm:
    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    @classmethod
    def of_call(
        cls,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        *,
        eps: float = 1e-5,
        **_: Any,
    ) -> "BatchNorm | None":
        """From the arguments of `F.batch_norm` after its input. None with a batch's statistics."""
        if running_mean is None or running_var is None or training:
            return None
        return cls(running_mean, running_var, weight, bias, eps)

    @property
    def key(self) -> Hashable:
        """Tells one call of `F.batch_norm` from another, whatever its input."""
        return *map(id, (self.mean, self.variance, self.weight, self.bias)), self.eps


class Trace(TorchFunctionMode):
    """Records the convolutions that run, and what reads their outputs."""

    def __init__(self) -> None:
        self.convolutions: dict[Hashable, Convolution] = {}
        self._norms: dict[Hashable, BatchNorm] = {}
        self._producers: Any = WeakTensorKeyDictionary()
        self._calls: Counter[Convolution | BatchNorm] = Counter()
        self._reads: Counter[Convolution] = Counter()
        self._pairs: Counter[tuple[Convolution, BatchNorm]] = Counter()

    def foldable(self) -> dict[Convolution, BatchNorm]:
        """Pairs in which the convolution feeds only that batch norm, which is fed by no other."""
        return {
            convolution: norm
            for (convolution, norm), count in self._pairs.items()
            if count == self._calls[convolution] == self._reads[convolution] == self._calls[norm]
        }

    def __torch_function__(
        self, function: Function, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        # A call that returns no tensor, such as `.shape`, does not read the values.
        if outputs or operation(function) == "setitem":
            for argument in tree_leaves((args, kwargs)):
                if isinstance(argument, Tensor) and argument in self._producers:
                    self._reads[self._producers[argument]] += 1
        if function is F.conv2d and len(args) == 7:
            self._note_convolution(result, args)
        elif function is F.batch_norm:
            self._note_batch_norm(*args, **(kwargs or {}))
        return result

    def _note_convolution(self, output: Tensor, arguments: Sequence[Any]) -> None:
        seen = Convolution(*arguments[1:])
        # Weights that are computed anew in each pass cannot be prepared ahead.
        if isinstance(seen.weight, nn.Parameter) and isinstance(seen.bias, nn.Parameter | None):
            convolution = self.convolutions.setdefault(convolution_key(arguments), seen)
            self._calls[convolution] += 1
            self._producers[output] = convolution

    def _note_batch_norm(self, features: Tensor, *args: Any, **kwargs: Any) -> None:
        if (seen := BatchNorm.of_call(*args, **kwargs)) is None:
            return
        norm = self._norms.setdefault(seen.key, seen)
        self._calls[norm] += 1
        if features in self._producers:
            self._pairs[self._producers[features], norm] += 1
