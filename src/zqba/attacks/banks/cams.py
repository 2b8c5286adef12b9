"""Heat maps from the grad-cam library, each repeated over the three channels."""

import copy
from collections import Counter
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from zqba.core.errors import InputError
from zqba.core.extras import import_extra
from zqba.core.library_errors import as_input_error
from zqba.core.tensors import Inputs, Logits, Maps
from zqba.models.eval_mode import eval_mode
from zqba.models.outputs.scores import as_logits, read_scores
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.torch_flags import uncompiled

# FullGrad enlarges every channel of a layer to the image's size.
PIXELS_PER_CALL = 2**15

# The library switches modes, adds hooks and clears gradients, so it is given a copy.
_copies: WeakKeyDictionary[Surrogate, _Classifier] = WeakKeyDictionary()


def _heat_maps(method: str, surrogate: Surrogate, inputs: Inputs) -> Maps:
    library = import_extra("pytorch_grad_cam", "cam", "This kind of map")
    if surrogate not in _copies:
        _copies[surrogate] = _Classifier(surrogate)
    classifier = _copies[surrogate]
    normalised = surrogate.model.normalise(inputs)
    stage = classifier.last_stage(normalised[:1])
    with getattr(library, method)(classifier, [] if method == "FullGrad" else [stage]) as cam:
        groups = normalised.split(max(PIXELS_PER_CALL // inputs[0, 0].numel(), 1))
        fix = "It needs a plain convolutional network that gives gradients; or use --maps gradient."
        with as_input_error(f"{method} cannot follow the layers of {surrogate.name}", fix):
            heat = np.concatenate([cam(few.detach().requires_grad_(), None) for few in groups])
    return torch.from_numpy(heat)[:, None].expand(-1, 3, -1, -1)


gradcam_maps = partial(_heat_maps, "GradCAM")
eigengradcam_maps = partial(_heat_maps, "EigenGradCAM")
fullgrad_maps = partial(_heat_maps, "FullGrad")


class _Classifier(nn.Module):
    """A copy of a surrogate's network that returns plain logits, as the library expects."""

    def __init__(self, surrogate: Surrogate) -> None:
        super().__init__()
        network, self._name = surrogate.model.network, surrogate.name
        # A transformer's only convolution cuts the image into patches, and knows no classes.
        if not isinstance(network, nn.Module) or _count_convolutions(network) < 2:
            raise InputError(
                f"Heat maps need a convolutional torch module, and {self._name} is not one. "
                "Use --maps guided or gradient."
            )
        self._output, self._subset = surrogate.model.output, surrogate.model.output_subset
        self.network = copy.deepcopy(network).float().eval().requires_grad_(False)

    def forward(self, normalised: Tensor) -> Logits:
        # Eval mode also keeps quantisation observers from learning from one image for the next.
        with eval_mode(self.network), uncompiled():
            output = self.network(normalised)
        scores = read_scores(output, len(normalised), self._name, self._output)
        scores = scores[:, list(self._subset)] if self._subset else scores
        return as_logits(scores, probabilities=False)

    @torch.no_grad()
    def last_stage(self, normalised: Tensor) -> nn.Module:
        """Finds the last convolutional part whose output has more than one pixel to tell apart."""
        calls: Counter[nn.Module] = Counter()

        def note(module: nn.Module, _inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim == 4 and output[0, 0].numel() > 1:
                calls[module] += 1

        parts = filter(_count_convolutions, self.network.modules())
        hooks = [part.register_forward_hook(note) for part in parts]
        self(normalised)
        for hook in hooks:
            hook.remove()
        return next((part for part in reversed(calls) if calls[part] == 1), self.network)


def _count_convolutions(module: nn.Module) -> int:
    return sum(isinstance(layer, nn.Conv2d) for layer in module.modules())
